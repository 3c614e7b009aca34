/* Opens a limiter for each of a policy's rules, overrides and plans. */
#include "policy/matching.h"

#include <stdio.h>
#include <stdlib.h>

/* For the calls that name a rule, and for the blocks under its name. */
#define UNLIMITED "1000000000000/1ms"

tidegate_status policy_fail(tidegate_error *error, tidegate_status status, const char *message) {
  if (error) {
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s",
             message ? message : tidegate_status_message(status));
  }
  return status;
}

static size_t limiter_count(const config_rule *rule) {
  return 1 + rule->override_count + rule->plan_count;
}

/* NULL for the first, which is the rule's own. */
static const config_tier *tier_at(const config_rule *rule, size_t index) {
  return !index                          ? NULL
         : index <= rule->override_count ? &rule->overrides[index - 1]
                                         : &rule->plans[index - 1 - rule->override_count];
}

tidegate_limiter *policy_limiter(const policy *rules, const config_rule *rule,
                                 const config_tier *tier) {
  return rules
      ->limiters[rules->first_limiter[rule - rules->settings->rules] + (tier ? tier->index : 0)];
}

static bool open_rule(policy *rules, const config_rule *rule, tidegate_error *error) {
  char key_kind[CONFIG_KEY_KIND_SIZE];
  config_key_kind(rule, key_kind);
  tidegate_limiter_options options = {.size = sizeof options,
                                      .name = rule->name,
                                      .name_is_generic = rule->name_is_generic,
                                      .title = rule->title,
                                      .key_kind = key_kind,
                                      .showing = rule->showing,
                                      .ipv6_prefix = rules->settings->proxies.ipv6_prefix,
                                      .is_shadow = rule->shadow || rules->as_shadow,
                                      .on_failure = rule->on_failure};
  for (size_t i = 0; i < limiter_count(rule); i++) {
    const config_tier *tier = tier_at(rule, i);
    tidegate_limiter *limiter =
        tier ? tidegate_limiter_open(rules->store, tier->limit ? tier->limit : UNLIMITED, &options,
                                     error)
             : tidegate_limiter_open_rule(rules->store, &rule->limit, &options, error);
    if (!limiter)
      return false;
    rules->limiters[rules->limiter_count++] = limiter;
  }
  return true;
}

policy *policy_open(const config *settings, tidegate_store *store, bool as_shadow,
                    tidegate_error *error) {
  size_t limiters = 1;
  for (size_t i = 0; i < settings->rule_count; i++)
    limiters += limiter_count(&settings->rules[i]);
  policy *rules = calloc(1, sizeof *rules + settings->rule_count * sizeof(size_t));
  if (!rules || !(rules->limiters = calloc(limiters, sizeof(tidegate_limiter *))) ||
      !(rules->index = index_open(settings))) {
    policy_close(rules);
    policy_fail(error, TIDEGATE_ERR_MEMORY, NULL);
    return NULL;
  }
  rules->settings = settings;
  rules->store = store;
  rules->as_shadow = as_shadow;
  for (size_t i = 0; i < settings->rule_count; i++) {
    rules->first_limiter[i] = rules->limiter_count;
    if (!open_rule(rules, &settings->rules[i], error)) {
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
  free(rules->index);
  free(rules);
}

void policy_announce(const policy *rules, bool is_in_use) {
  const config *settings = rules->settings;
  for (const config_rule *rule = settings->rules; rule < settings->rules + settings->rule_count;
       rule++)
    for (size_t i = 0; i < limiter_count(rule); i++) {
      const config_tier *tier = tier_at(rule, i);
      if (!tier || tier->limit)
        tidegate_limiter_announce(policy_limiter(rules, rule, tier), is_in_use);
    }
}
