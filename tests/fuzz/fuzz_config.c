/* A file is refused with a message that names it, or else its rules open and match. */
#include <stdlib.h>
#include <string.h>

#include "policy/policy.h"

static void require(bool condition) {
  if (!condition)
    abort();
}

static void try_rules(const config *settings) {
  static tidegate_store *store;
  if (!store)
    store = tidegate_store_open("memory://?max_memory=1MiB", NULL);
  policy *rules = policy_open(settings, store, false, NULL);
  require(rules != NULL);
  tidegate_client client = {"203.0.113.7", "203.0.113.7"};
  tidegate_header headers[] = {{"X-Api-Key", "partner-key"}, {"Cookie", "a=1; session=\"b\""}};
  policy_request request = {&client, "POST", "example.com", "/api/login", headers, 2, NULL, 0};
  policy_match match = {0};
  if (policy_match_request(rules, &request, &match, NULL) == TIDEGATE_OK) {
    tidegate_admission *admission = tidegate_admission_open(store, &client, 0, NULL);
    require(policy_admit(&match, settings->timeout, admission, NULL) == TIDEGATE_OK);
    require(tidegate_admission_perform(admission, &(int64_t){0}, NULL) == TIDEGATE_OK);
    tidegate_admission_refund(admission);
    require(tidegate_admission_run(admission, NULL) == TIDEGATE_OK);
    tidegate_admission_close(admission);
  }
  policy_match_release(&match);
  policy_close(rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  config_error error = {""};
  config *settings = config_parse((const char *)data, size, "file", &error);
  if (settings)
    try_rules(settings);
  else
    require(strncmp(error.message, "file:", 5) == 0);
  config_free(settings);
  return 0;
}
