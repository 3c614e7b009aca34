#include "policy.h"

#include "common/keys.h"
#include "key.h"
#include "match.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct policy {
  const config *settings;
  tidegate_store *store;
  size_t limiter_count;
  tidegate_limiter **limiters; /* each rule's own, followed by those of its overrides */
  size_t first_limiter[];      /* by rule */
};

static tidegate_status fail(tidegate_error *error, tidegate_status status, const char *message) {
  if (error) {
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s",
             message ? message : tidegate_status_message(status));
  }
  return status;
}

static bool open_rule(policy *rules, const config_rule *rule, tidegate_store *store,
                      tidegate_error *error) {
  char key_kind[CONFIG_KEY_KIND_SIZE];
  config_key_kind(rule, key_kind);
  tidegate_limiter_options options = {.size = sizeof options,
                                      .name = rule->name,
                                      .name_is_generic = rule->name_is_generic,
                                      .key_kind = key_kind,
                                      .showing = rule->showing,
                                      .ipv6_prefix = rules->settings->proxies.ipv6_prefix,
                                      .is_shadow = rule->shadow};
  for (size_t i = 0; i <= rule->override_count; i++) {
    tidegate_limiter *limiter =
        i == 0 ? tidegate_limiter_open_rule(store, &rule->limit, &options, error)
               : tidegate_limiter_open(store, rule->overrides[i - 1].limit, &options, error);
    if (!limiter)
      return false;
    rules->limiters[rules->limiter_count++] = limiter;
  }
  return true;
}

policy *policy_open(const config *settings, tidegate_store *store, tidegate_error *error) {
  size_t limiters = 1;
  for (size_t i = 0; i < settings->rule_count; i++)
    limiters += 1 + settings->rules[i].override_count;
  policy *rules = calloc(1, sizeof *rules + settings->rule_count * sizeof(size_t));
  if (!rules || !(rules->limiters = calloc(limiters, sizeof(tidegate_limiter *)))) {
    free(rules);
    fail(error, TIDEGATE_ERR_MEMORY, NULL);
    return NULL;
  }
  rules->settings = settings;
  rules->store = store;
  for (size_t i = 0; i < settings->rule_count; i++) {
    rules->first_limiter[i] = rules->limiter_count;
    if (!open_rule(rules, &settings->rules[i], store, error)) {
      policy_close(rules);
      return NULL;
    }
  }
  return rules;
}

void policy_close(policy *rules) {
  if (!rules)
    return;
  for (size_t i = 0; i < rules->limiter_count; i++)
    tidegate_limiter_close(rules->limiters[i]);
  free(rules->limiters);
  free(rules);
}

void policy_announce(const policy *rules, bool is_in_use) {
  for (size_t i = 0; i < rules->limiter_count; i++)
    tidegate_limiter_announce(rules->limiters[i], is_in_use);
}

void policy_match_address(const policy *rules, const char *address, policy_match *match) {
  match->address = address;
  match->is_denied = tidegate_networks_contain(rules->settings->deny, address);
}

const char *policy_key_fault(const policy *rules, const config_rule *rule, const char *key) {
  char key_kind[CONFIG_KEY_KIND_SIZE];
  config_key_kind(rule, key_kind);
  return app_key_fault(key_kind, rules->settings->proxies.ipv6_prefix, !config_has_match(rule),
                       key);
}

/* The items of a match, while their keys are written one after another into its text. */
typedef struct filling {
  const policy *rules;
  policy_match *match;
  key_text text;
  size_t limits;
} filling;

static filling start_filling(const policy *rules, policy_match *match) {
  match->store = rules->store;
  match->address = NULL;
  match->is_denied = match->exempt = false;
  match->count = match->enforced = 0;
  return (filling){rules, match, {.bytes = match->text, .size = match->text_size}, 0};
}

/* The rule's key is the end of the text, from `start`. */
static tidegate_status add_item(filling *fill, size_t index, size_t start) {
  if (fill->text.failed)
    return TIDEGATE_ERR_MEMORY;
  const config_rule *rule = &fill->rules->settings->rules[index];
  const char *key = fill->text.bytes + start;
  size_t length = fill->text.length - start, slot = fill->rules->first_limiter[index];
  if (length > TIDEGATE_MAX_KEY)
    return TIDEGATE_ERR_KEY;
  if (rule->override_count > 0 && strlen(key) == length) {
    const config_override *found = config_find_override(rule, key);
    slot += found ? 1 + (size_t)(found - rule->overrides) : 0;
  }
  tidegate_limiter *limiter = fill->rules->limiters[slot];
  fill->limits += tidegate_limiter_rule(limiter)->count;
  if (fill->limits > TIDEGATE_MAX_CALL_LIMITS)
    return TIDEGATE_ERR_RULE;
  policy_match *match = fill->match;
  match->rules[match->count] = index;
  match->items[match->count++] = (tidegate_item){limiter, NULL, length, 1};
  return TIDEGATE_OK;
}

/* Only now has the text stopped moving. */
static tidegate_status finish_filling(filling *fill, tidegate_status status,
                                      tidegate_error *error) {
  policy_match *match = fill->match;
  const char *key = match->text = fill->text.bytes;
  match->text_size = fill->text.size;
  for (size_t i = 0; i < match->count; key += match->items[i++].key_length)
    match->items[i].key = key;
  if (status == TIDEGATE_OK)
    return status;
  match->count = match->enforced = 0;
  return fail(error, status,
              status == TIDEGATE_ERR_RULE ? "the request meets rules with more than 64 limits"
                                          : NULL);
}

static tidegate_status add_rules(filling *fill, const policy_request *request,
                                 const path_forms *path, bool shadow) {
  const config *settings = fill->rules->settings;
  tidegate_status status = TIDEGATE_OK;
  for (size_t i = 0; i < settings->rule_count && status == TIDEGATE_OK; i++) {
    const config_rule *rule = &settings->rules[i];
    if (rule->shadow != shadow || !match_rule(rule, request, path))
      continue;
    size_t start = fill->text.length;
    key_of_request(rule, request, path ? path->resolved : NULL, &fill->text);
    status = add_item(fill, i, start);
  }
  return status;
}

tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error) {
  filling fill = start_filling(rules, match);
  policy_match_address(rules, request->client->address, match);
  const tidegate_networks *exempt = rules->settings->exempt;
  match->exempt = exempt && tidegate_networks_contain(exempt, request->client->address);
  if (match->exempt)
    return TIDEGATE_OK;

  char usual[PATH_SPACE(512)], *large = NULL;
  path_forms forms, *path = NULL;
  if (rules->settings->reads_paths && request->target) {
    size_t needed = PATH_SPACE(strlen(request->target));
    if (needed > sizeof usual && !(large = malloc(needed)))
      return fail(error, TIDEGATE_ERR_MEMORY, NULL);
    forms = path_read(request->target, large ? large : usual);
    path = &forms;
  }
  tidegate_status status = add_rules(&fill, request, path, false);
  match->enforced = match->count;
  if (status == TIDEGATE_OK)
    status = add_rules(&fill, request, path, true);
  free(large);
  return finish_filling(&fill, status, error);
}

tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error) {
  filling fill = start_filling(rules, match);
  if (!key_of_name(rule, key, key_length, rules->settings->proxies.ipv6_prefix, &fill.text)) {
    finish_filling(&fill, TIDEGATE_OK, error);
    return fail(error, TIDEGATE_ERR_KEY, KEY_LACKS_PARTS);
  }
  tidegate_status status = add_item(&fill, (size_t)(rule - rules->settings->rules), 0);
  match->enforced = match->count;
  return finish_filling(&fill, status, error);
}

void policy_match_release(policy_match *match) {
  free(match->text);
  match->text = NULL;
  match->text_size = match->count = match->enforced = 0;
}
