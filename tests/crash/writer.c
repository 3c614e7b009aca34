/* Usage: crash_writer URL RULE KEY COST NOW
 * Makes one request, by the real clock if NOW is 0. It stops for its tracer before opening the
 * store, before the request, and after it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include <tidegate.h>

static int64_t read_instant(void *context) {
  return *(int64_t *)context;
}

int main(int argc, char **argv) {
  if (argc != 6)
    return 2;
  int64_t cost = strtoll(argv[4], NULL, 10);
  int64_t now = strtoll(argv[5], NULL, 10);
  tidegate_store_options options = {
      .size = sizeof options, .clock = now ? read_instant : NULL, .context = &now};
  raise(SIGSTOP);
  tidegate_store *store = tidegate_store_open_with(argv[1], &options, NULL);
  tidegate_limiter *limiter = tidegate_limiter_open(store, argv[2], NULL, NULL);
  raise(SIGSTOP);
  tidegate_result result;
  if (tidegate_acquire(limiter, argv[3], strlen(argv[3]), cost, &result) != TIDEGATE_OK)
    return 1;
  return raise(SIGSTOP);
}
