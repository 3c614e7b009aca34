/* Guards a login in an HTTP server. Only wrong passwords count, a client who keeps guessing is
 * banned, and an operator's blocks apply. */
#include <stdio.h>
#include <string.h>
#include <tidegate.h>

typedef struct site {
  tidegate_store *store;
  tidegate_limiter *logins;
  tidegate_statuses failures;
} site;

/* Stands for the server's own code, which writes the status, the headers and the body. */
static void send_response(const char *client, int status, const tidegate_answer *limits) {
  printf("%d for %s", status, client);
  for (size_t i = 0; i < limits->header_count; i++)
    if (strcmp(limits->headers[i].name, "Retry-After") == 0)
      printf(", Retry-After: %s", limits->headers[i].value);
  printf("\n");
}

static tidegate_status log_in(const site *self, const char *peer, const char *forwarded_for,
                              const char *password, tidegate_error *error) {
  tidegate_client client;
  if (tidegate_client_find(peer, forwarded_for, NULL, &client, error) != TIDEGATE_OK)
    return error->status;
  tidegate_admission *admission =
      tidegate_admission_open(self->store, &client, 30 * TIDEGATE_SECOND, error);
  if (!admission)
    return error->status;

  /* With no key, the limit counts each client's address. */
  tidegate_charge_options options = {.size = sizeof options, .failures = &self->failures};
  tidegate_status status =
      tidegate_admission_add(admission, self->logins, NULL, 0, 1, &options, error);
  if (status == TIDEGATE_OK)
    status = tidegate_admission_run(admission, error);
  if (status == TIDEGATE_OK) {
    tidegate_answer answer;
    tidegate_admission_answer(admission, &answer);
    tidegate_response response = {.size = sizeof response, .status = answer.status};
    if (answer.status == 200)
      response.status = strcmp(password, "right") == 0 ? 200 : 401;
    tidegate_admission_respond(admission, &response);
    send_response(client.key, response.status, &answer);
    tidegate_admission_end(admission);
    status = tidegate_admission_run(admission, error);
  }
  tidegate_admission_close(admission);
  return status;
}

/* An operator would run `tidegate block 198.51.100.0/24 1h` on a shared store. */
static tidegate_status block(tidegate_store *store, const char *range, tidegate_error *error) {
  tidegate_query query = {.size = sizeof query,
                          .kind = TIDEGATE_BLOCK,
                          .store = store,
                          .address = range,
                          .duration = 3600 * TIDEGATE_SECOND};
  return tidegate_ask(&query, &(tidegate_result){0}, error);
}

int main(void) {
  static const char *const passwords[] = {"right", "right", "right", "guess", "guess", "right"};
  tidegate_error error;
  tidegate_limiter_options named = {.size = sizeof named, .name = "login"};
  site self = {.store = tidegate_store_open("memory://", &error)};
  if (self.store)
    self.logins =
        tidegate_limiter_open(self.store, "2/15min rolling_window; ban 1h", &named, &error);
  bool failed = !self.logins || tidegate_statuses_add(&self.failures, "401", &error) ||
                block(self.store, "198.51.100.0/24", &error) ||
                log_in(&self, "127.0.0.1", "198.51.100.9", "right", &error);
  for (size_t i = 0; i < sizeof passwords / sizeof *passwords && !failed; i++)
    failed = log_in(&self, "127.0.0.1", "203.0.113.7", passwords[i], &error);
  if (failed)
    fprintf(stderr, "%s\n", error.message);
  tidegate_limiter_close(self.logins);
  tidegate_store_close(self.store);
  return failed;
}
