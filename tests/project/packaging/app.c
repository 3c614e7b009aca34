/* A user's program, in the subset of C that is also C++. */
#include <stdio.h>
#include <tidegate.h>

int main(void) {
  tidegate_store *store = tidegate_store_open("memory://", NULL);
  tidegate_limiter *api = store ? tidegate_limiter_open(store, "100/minute", NULL, NULL) : NULL;
  tidegate_result result;
  if (!api || tidegate_acquire(api, "user123", 7, 1, &result) != TIDEGATE_OK)
    return 1;
  printf("%s remaining=%lld\n", tidegate_version(), (long long)result.remaining);
  tidegate_limiter_close(api);
  tidegate_store_close(store);
  return 0;
}
