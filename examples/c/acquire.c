#include <stdio.h>
#include <tidegate.h>

int main(void) {
  tidegate_error error;
  tidegate_store *store = tidegate_store_open("memory://", &error);
  tidegate_limiter *api = store ? tidegate_limiter_open(store, "100/minute", NULL, &error) : NULL;
  if (!api) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  tidegate_result result;
  if (tidegate_acquire(api, "user123", 7, 1, &result) == TIDEGATE_OK) /* key, its length, cost */
    printf("allowed=%d remaining=%lld\n", (int)result.allowed, (long long)result.remaining);
  tidegate_limiter_close(api);
  tidegate_store_close(store);
}
