/* The input is a request's target, and also its host, cookies and API key. */
#include <stdlib.h>
#include <string.h>

#include "policy/path.h"
#include "policy/policy.h"

static void require(bool condition) {
  if (!condition)
    abort();
}

static void check_path(const char *target) {
  char *space = malloc(PATH_SPACE(strlen(target)));
  path_forms path = path_read(target, space);
  require(!*path.resolved || *path.resolved == '/');
  require(!strstr(path.resolved, "//") && !strstr(path.resolved, "/./") &&
          !strstr(path.resolved, "/../"));
  require(path_matches(path.resolved, &path) && path_matches("/*", &path));
  free(space);
}

static const config *settings;
static const policy *rules;

static void open_rules(void) {
  static const char text[] =
      "rules:\n"
      "- {name: a, key: ['header:K', 'cookie:c', path, ip, 'query:q'], limit: 1/second}\n"
      "- {name: b, key: 'header:K', limit: 1/second, overrides: {x: 2/second}}\n"
      "- {name: c, match: {host: '*.example.com', path: /a/b/*}, limit: 1/second}\n";
  settings = config_parse(text, strlen(text), "file", NULL);
  rules =
      policy_open(settings, tidegate_store_open("memory://?max_memory=1MiB", NULL), false, NULL);
}

/* Naming a header's key as the server keeps it must reach the same state. */
static void check_keys(const char *text) {
  tidegate_client client = {"203.0.113.7", "203.0.113.7"};
  tidegate_header headers[] = {{"K", text}, {"Cookie", text}};
  policy_request request = {&client, "GET", text, text, headers, 2, NULL, 0};
  policy_match match = {0}, named = {0};
  policy_match_key(rules, &settings->rules[0], text, strlen(text), &named, NULL);
  if (policy_match_request(rules, &request, &match, NULL) == TIDEGATE_OK) {
    const policy_item *found = match.items;
    while (found->rule != &settings->rules[1])
      found++;
    const tidegate_item *item = &found->item;
    require(policy_match_key(rules, &settings->rules[1], item->key, item->key_length, &named,
                             NULL) == TIDEGATE_OK);
    require(named.items->item.limiter == item->limiter &&
            named.items->item.key_length == item->key_length &&
            memcmp(named.items->item.key, item->key, item->key_length) == 0);
  }
  policy_match_release(&match);
  policy_match_release(&named);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!rules)
    open_rules();
  char *text = calloc(1, size + 1);
  memcpy(text, data, size);
  check_path(text);
  check_keys(text);
  free(text);
  return 0;
}
