/* The rules that a request meets, each with its key and that key's own limit. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/keys.h"
#include "key.h"
#include "keys_file.h"
#include "limiters.h"
#include "match.h"

static const char *find_header(const policy_request *request, const char *name) {
  for (size_t i = 0; i < request->header_count; i++)
    if (strcasecmp(request->headers[i].name, name) == 0 && *request->headers[i].value)
      return request->headers[i].value;
  return NULL;
}

/* Whether a browser asks on its own if a page may send the real request. */
static bool is_preflight(const policy_request *request) {
  if (!request->method || strcmp(request->method, "OPTIONS") != 0)
    return false;
  const char *length = find_header(request, "Content-Length");
  return find_header(request, "Origin") && find_header(request, "Access-Control-Request-Method") &&
         (!length || strcmp(length, "0") == 0) && !find_header(request, "Transfer-Encoding") &&
         !find_header(request, "Cookie") && !find_header(request, "Authorization");
}

static void reset(policy_match *match, tidegate_store *store) {
  match->store = store;
  match->address = match->origin = NULL;
  match->is_denied = match->exempt = match->is_preflight = match->is_known = false;
  match->status = TIDEGATE_OK;
  match->enforced = match->count = match->total = match->text_length = 0;
  match->text_size = match->text ? match->text_size : 0;
}

void policy_match_begin(policy_match *match, tidegate_store *store, const policy_request *request) {
  reset(match, store);
  match->address = request->client->address;
  match->is_preflight = is_preflight(request);
}

void policy_match_address(const policy *rules, const char *address, policy_match *match) {
  match->address = address;
  match->is_denied |=
      !rules->as_shadow && tidegate_networks_contain(rules->settings->deny, address);
}

static void move_item(policy_match *match, size_t to, size_t from) {
  match->items[to] = match->items[from];
  match->rules[to] = match->rules[from];
  match->tiers[to] = match->tiers[from];
  match->labels[to] = match->labels[from];
  match->key_starts[to] = match->key_starts[from];
}

typedef enum standing { ENFORCED, SHADOW, UNLIMITED } standing;

/* A key's own limit, and how it is shown. */
typedef struct choice {
  const config_tier *tier;
  const char *label;
} choice;

/* The key is the end of the text, from the match's `text_length`. */
static void add_item(policy_match *match, const key_text *text, const policy *rules,
                     const config_rule *rule, choice chosen, standing as) {
  size_t start = match->text_length, length = text->length - start;
  match->text = text->bytes;
  match->text_length = text->length;
  match->text_size = text->size;
  match->status = text->failed                               ? TIDEGATE_ERR_MEMORY
                  : length > TIDEGATE_MAX_KEY                ? TIDEGATE_ERR_KEY
                  : match->total == TIDEGATE_MAX_CALL_LIMITS ? TIDEGATE_ERR_RULE
                                                             : match->status;
  if (match->status != TIDEGATE_OK)
    return;
  size_t at = as == ENFORCED ? match->enforced : as == SHADOW ? match->count : match->total;
  for (size_t i = match->total++; i > at; i--)
    move_item(match, i, i - 1);
  match->enforced += as == ENFORCED;
  match->count += as != UNLIMITED;
  match->items[at] = (tidegate_item){policy_limiter(rules, rule, chosen.tier), NULL, length, 1};
  match->rules[at] = rule;
  match->tiers[at] = chosen.tier;
  match->labels[at] = chosen.label;
  match->key_starts[at] = start;
}

static int compare_override(const void *key, const void *entry) {
  return strcmp(key, ((const config_tier *)entry)->name);
}

/* `value` is the key as the client sent it. */
static choice choose(const config_rule *rule, const key_text *text, size_t start, span value) {
  choice chosen = {0};
  if (rule->keys && value.length)
    chosen.tier = keys_find(rule, value.start, value.length, &chosen.label);
  const config_tier *override =
      rule->override_count && !text->failed && strlen(text->bytes + start) == text->length - start
          ? bsearch(text->bytes + start, rule->overrides, rule->override_count,
                    sizeof *rule->overrides, compare_override)
          : NULL;
  chosen.tier = override ? override : chosen.tier;
  return chosen;
}

static key_text text_of(const policy_match *match) {
  return (key_text){match->text, match->text_length, match->text_size, false};
}

static void add_rule(policy_match *match, const policy *rules, const config_rule *rule,
                     const policy_request *request, const char *path) {
  key_text text = text_of(match);
  choice chosen = {0};
  if (match->is_preflight) {
    key_of_address(KEY_OF_PREFLIGHT, request, &text);
  } else {
    key_text value = {0};
    key_of_request(rule, request, path, &text, rule->keys ? &value : NULL);
    chosen = choose(rule, &text, match->text_length, (span){value.bytes, value.length});
    text.failed |= value.failed;
    free(value.bytes);
  }
  if (rule->keys && !chosen.tier && !match->is_preflight) {
    text.length = match->text_length;
    key_of_address(KEY_STAND_IN, request, &text);
  }
  bool is_shadow = rule->shadow || rules->as_shadow,
       is_unlimited = chosen.tier && !chosen.tier->limit;
  match->text = text.bytes;
  match->text_size = text.size;
  if (!(is_shadow && is_unlimited))
    add_item(match, &text, rules, rule, chosen,
             is_unlimited ? UNLIMITED
             : is_shadow  ? SHADOW
                          : ENFORCED);
}

static const char *find_origin(const config *settings, const policy_request *request) {
  const config_list *origins = &settings->cors_origins;
  const char *origin = origins->count ? find_header(request, "Origin") : NULL;
  for (size_t i = 0; origin && i < origins->count; i++)
    if (!strcmp(origins->items[i], "*") || !strcasecmp(origins->items[i], origin))
      return origins->items[i];
  return NULL;
}

void policy_match_add(policy_match *match, const policy *rules, const policy_request *request) {
  const config *settings = rules->settings;
  policy_match_address(rules, request->client->address, match);
  match->origin = match->origin ? match->origin : find_origin(settings, request);
  match->exempt |= settings->exempt && tidegate_networks_contain(settings->exempt, match->address);
  if (match->exempt)
    return;

  char usual[PATH_SPACE(512)], *large = NULL;
  path_forms forms, *path = NULL;
  if (settings->reads_paths && request->target) {
    size_t needed = PATH_SPACE(strlen(request->target));
    if (needed > sizeof usual && !(large = malloc(needed))) {
      match->status = TIDEGATE_ERR_MEMORY;
      return;
    }
    forms = path_read(request->target, large ? large : usual);
    path = &forms;
  }
  for (size_t i = 0; i < settings->rule_count && match->status == TIDEGATE_OK; i++)
    if (match_rule(&settings->rules[i], request, path))
      add_rule(match, rules, &settings->rules[i], request, path ? path->resolved : NULL);
  free(large);
}

static bool is_keyed_by_address(const config_rule *rule) {
  for (size_t i = 0; i < rule->part_count; i++)
    if (rule->parts[i].source == CONFIG_KEY_IP)
      return true;
  return false;
}

/* Rules by address are for strangers, which the holder of an unlimited key is not. */
static void spare_the_unlimited(policy_match *match) {
  for (size_t i = match->count; i < match->total; i++)
    match->is_known |= match->rules[i]->parts->source >= CONFIG_KEY_HEADER &&
                       !is_keyed_by_address(match->rules[i]);
  for (size_t i = match->count; match->is_known && i-- > 0;) {
    if (!is_keyed_by_address(match->rules[i]))
      continue;
    match->enforced -= i < match->enforced;
    match->count--;
    match->total--;
    for (size_t at = i; at < match->total; at++)
      move_item(match, at, at + 1);
  }
}

void policy_match_follow(policy_match *match, const policy_match *earlier) {
  if (!earlier)
    return;
  match->origin = match->origin ? match->origin : earlier->origin;
  match->exempt |= earlier->exempt;
  match->is_known |= earlier->is_known;
}

tidegate_status policy_match_end(policy_match *match, tidegate_error *error) {
  spare_the_unlimited(match);
  size_t limits = 0;
  for (size_t i = 0; i < match->total; i++) {
    match->items[i].key = match->text + match->key_starts[i];
    limits += tidegate_limiter_rule(match->items[i].limiter)->count;
  }
  if (match->status == TIDEGATE_OK && limits > TIDEGATE_MAX_CALL_LIMITS)
    match->status = TIDEGATE_ERR_RULE;
  if (match->exempt || match->status != TIDEGATE_OK)
    match->enforced = match->count = match->total = 0;
  if (match->exempt || match->status == TIDEGATE_OK)
    return TIDEGATE_OK;
  return policy_fail(error, match->status,
                     match->status == TIDEGATE_ERR_RULE
                         ? "the request meets rules with more than 64 limits"
                         : NULL);
}

tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error) {
  policy_match_begin(match, rules->store, request);
  policy_match_add(match, rules, request);
  return policy_match_end(match, error);
}

tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error) {
  reset(match, rules->store);
  key_text text = text_of(match);
  bool is_whole = key_of_name(rule, key, key_length, rules->settings->proxies.ipv6_prefix, &text);
  add_item(match, &text, rules, rule, choose(rule, &text, 0, (span){key, key_length}), ENFORCED);
  return is_whole ? policy_match_end(match, error)
                  : policy_fail(error, TIDEGATE_ERR_KEY, KEY_LACKS_PARTS);
}

const char *policy_key_fault(const policy *rules, const config_rule *rule, const char *key) {
  char key_kind[CONFIG_KEY_KIND_SIZE];
  config_key_kind(rule, key_kind);
  return app_key_fault(key_kind, rules->settings->proxies.ipv6_prefix, match_is_empty(&rule->match),
                       key);
}

void policy_match_release(policy_match *match) {
  free(match->text);
  match->text = NULL;
  reset(match, NULL);
}
