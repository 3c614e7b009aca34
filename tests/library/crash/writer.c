/* Usage: crash_writer URL RULE KEY COST NOW CHARGED_AT
 * Makes one request, or a refund if COST is negative, by the real clock if NOW is 0. It stops for
 * its tracer before opening the store, before the request, and after it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include <tidegate.h>

static int64_t read_instant(void *context) {
  return *(int64_t *)context;
}

int main(int argc, char **argv) {
  if (argc != 7)
    return 2;
  int64_t cost = strtoll(argv[4], NULL, 10);
  int64_t now = strtoll(argv[5], NULL, 10);
  int64_t charged_at = strtoll(argv[6], NULL, 10);
  tidegate_store_options options = {
      .size = sizeof options, .clock = now ? read_instant : NULL, .context = &now};
  raise(SIGSTOP);
  tidegate_store *store = tidegate_store_open_with(argv[1], &options, NULL);
  tidegate_limiter *limiter = tidegate_limiter_open(store, argv[2], NULL, NULL);
  raise(SIGSTOP);
  tidegate_result result;
  size_t length = strlen(argv[3]);
  if (cost < 0 ? tidegate_adjust(limiter, argv[3], length, cost, charged_at, &result)
               : tidegate_acquire(limiter, argv[3], length, cost, &result))
    return 1;
  return raise(SIGSTOP);
}
