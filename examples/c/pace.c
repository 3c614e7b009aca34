/* Paces calls to a provider that charges by the token, when only its reply tells how many. */
#include <stdio.h>
#include <tidegate.h>

enum { ESTIMATE = 400 };

static int64_t call_provider(int number) {
  int64_t used = 100 * number;
  printf("call %d used %lld tokens\n", number, (long long)used);
  return used;
}

static tidegate_status paced_call(tidegate_limiter *tokens, int number) {
  tidegate_result held;
  tidegate_status status = tidegate_wait(tokens, "acme", 4, ESTIMATE, 30 * TIDEGATE_SECOND, &held);
  if (status != TIDEGATE_OK)
    return status;
  if (!held.allowed) {
    printf("call %d would wait too long\n", number);
    return TIDEGATE_OK;
  }
  tidegate_result settled;
  return tidegate_adjust(tokens, "acme", 4, call_provider(number) - ESTIMATE, held.charged_at,
                         &settled);
}

int main(void) {
  tidegate_error error;
  tidegate_store *store = tidegate_store_open("memory://", &error);
  tidegate_limiter *tokens =
      store ? tidegate_limiter_open(store, "600,000/minute gcra", NULL, &error) : NULL;
  tidegate_store_close(store); /* the limiter keeps it open */
  if (!tokens) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  tidegate_status status = TIDEGATE_OK;
  for (int number = 1; number <= 3 && status == TIDEGATE_OK; number++)
    status = paced_call(tokens, number);
  if (status != TIDEGATE_OK)
    fprintf(stderr, "%s\n", tidegate_status_message(status));
  tidegate_limiter_close(tokens);
  return status != TIDEGATE_OK;
}
