/* Guards a login form: a few tries for each client, and a ceiling for all of them together. */
#include <stdio.h>
#include <string.h>
#include <tidegate.h>

/* A real server leaves the clock to the store. This one stands still, so the output is fixed. */
static int64_t noon(void *context) {
  (void)context;
  return 1767268800 * TIDEGATE_SECOND;
}

static tidegate_status log_in(tidegate_limiter *each, tidegate_limiter *all, const char *peer,
                              const char *forwarded_for, tidegate_error *error) {
  tidegate_client client;
  if (tidegate_client_find(peer, forwarded_for, NULL, &client, error) != TIDEGATE_OK)
    return error->status;

  tidegate_item items[] = {{each, client.key, strlen(client.key), 1}, {all, "", 0, 1}};
  tidegate_figures figures[2]; /* one for each limit */
  tidegate_call call = {.size = sizeof call, .items = items, .count = 2, .figures = figures};
  tidegate_result result;
  if (tidegate_perform(&call, &result, error) != TIDEGATE_OK)
    return error->status;

  tidegate_answer answer;
  tidegate_answer_format(items, 2, &result, figures, &answer);
  printf("%d for %s\n", answer.status, client.key);
  for (size_t i = 0; !result.allowed && i < answer.header_count; i++)
    printf("  %s: %s\n", answer.headers[i].name, answer.headers[i].value);
  return TIDEGATE_OK;
}

static tidegate_limiter *open_named(tidegate_store *store, const char *name, const char *rule,
                                    tidegate_error *error) {
  tidegate_limiter_options options = {.size = sizeof options, .name = name};
  return tidegate_limiter_open(store, rule, &options, error);
}

int main(void) {
  tidegate_error error;
  tidegate_store_options options = {.size = sizeof options, .clock = noon};
  tidegate_store *store = tidegate_store_open_with("memory://", &options, &error);
  tidegate_limiter *each =
      store ? open_named(store, "login", "2/minute rolling_window", &error) : NULL;
  tidegate_limiter *all = each ? open_named(store, "site", "100/second", &error) : NULL;
  bool failed = !all;
  for (int attempt = 0; attempt < 3 && !failed; attempt++)
    failed = log_in(each, all, "127.0.0.1", "203.0.113.7", &error) != TIDEGATE_OK;
  if (failed)
    fprintf(stderr, "%s\n", error.message);
  tidegate_limiter_close(all);
  tidegate_limiter_close(each);
  tidegate_store_close(store);
  return failed;
}
