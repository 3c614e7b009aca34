/* The rules that a request meets, each with its key and that key's own limit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/keys.h"
#include "policy/config/rules.h"
#include "policy/key.h"
#include "policy/matching.h"

static void reset(policy_match *match) {
  match->standing = (policy_standing){0};
  match->is_denied = match->is_preflight = false;
  match->status = TIDEGATE_OK;
  match->repeated = NULL;
  match->count = match->text_length = 0;
  match->text_size = match->text ? match->text_size : 0;
}

void policy_match_begin(policy_match *match, const policy_request *request,
                        const policy_standing *earlier) {
  reset(match);
  if (earlier)
    match->standing = *earlier;
  match->is_preflight =
      tidegate_is_preflight(request->method, request->headers, request->header_count);
}

/* A request's several values may come to one key, such as its address. */
static bool has_item(const policy_match *match, const policy_item *item) {
  for (const policy_item *other = match->items + match->count;
       other > match->items && (--other)->rule == item->rule;)
    if (other->item.key_length == item->item.key_length &&
        !memcmp(match->text + other->key_start, match->text + item->key_start,
                item->item.key_length))
      return true;
  return false;
}

/* The key is the end of the text, from the match's `text_length`. */
static void add_item(policy_match *match, const key_text *text, const policy *rules,
                     policy_item *item) {
  item->key_start = match->text_length;
  item->item = (tidegate_item){policy_limiter(rules, item->rule, item->tier), NULL,
                               text->length - item->key_start, 1};
  match->text = text->bytes;
  match->text_length = text->length;
  match->text_size = text->size;
  match->status = text->failed                               ? TIDEGATE_ERR_MEMORY
                  : item->item.key_length > TIDEGATE_MAX_KEY ? TIDEGATE_ERR_KEY
                  : match->count == TIDEGATE_MAX_CHARGES     ? TIDEGATE_ERR_RULE
                                                             : match->status;
  if (match->status == TIDEGATE_OK && !has_item(match, item))
    match->items[match->count++] = *item;
}

static int compare_override(const void *key, const void *entry) {
  return strcmp(key, ((const config_tier *)entry)->name);
}

/* What follows the scheme, or the whole if there is none. */
static span bare_token(span value) {
  size_t scheme = 0;
  while (scheme < value.length && value.start[scheme] != ' ' && value.start[scheme] != '\t')
    scheme++;
  return scheme < value.length ? span_trim(value.start + scheme, value.start + value.length)
                               : value;
}

static const config_tier *find_override(const config_rule *rule, span key) {
  return rule->override_count && strlen(key.start) == key.length
             ? bsearch(key.start, rule->overrides, rule->override_count, sizeof *rule->overrides,
                       compare_override)
             : NULL;
}

/* Finds the key's own limit. `value` is the key as the client sent it. A file of keys lists a
 * bearer token without its scheme, whichever header carries it. */
static void choose_tier(const key_text *text, size_t start, span value, policy_item *item) {
  const config_rule *rule = item->rule;
  item->is_authorization = key_is_authorization(rule);
  if (text->failed || !(rule->keys || rule->override_count))
    return;
  bool is_bearer = value.length > strlen("Bearer ") && !strncasecmp(value.start, "Bearer ", 7);
  if (rule->keys && value.length && !is_bearer)
    item->tier = keys_find(rule, value.start, value.length, &item->label);
  if (rule->keys && value.length && !item->tier && (is_bearer || item->is_authorization))
    item->tier = keys_find(rule, bare_token(value).start, bare_token(value).length, &item->label);
  span key = {text->bytes + start, text->length - start};
  const config_tier *override = find_override(rule, key);
  if (!override && item->is_authorization)
    override = find_override(rule, bare_token(key));
  item->tier = override ? override : item->tier;
  item->is_unlimited = item->tier && !item->tier->limit;
}

static key_text text_of(const policy_match *match) {
  return (key_text){match->text, match->text_length, match->text_size, false};
}

/* Returns how many keys the request has under the rule. */
static size_t add_key(policy_match *match, const policy *rules, const config_rule *rule,
                      const policy_request *request, const char *path, size_t number) {
  key_text text = text_of(match), value = {0};
  policy_item item = {.rule = rule, .is_shadow = rule->shadow || rules->as_shadow};
  key_facts facts = {.count = 1, .is_by_address = true};
  if (match->is_preflight) {
    key_of_address(KEY_OF_PREFLIGHT, request, &text);
  } else {
    facts = key_of_request(rule, request, path, number, &text, rule->keys ? &value : NULL);
    text.failed |= value.failed;
    choose_tier(&text, match->text_length, (span){value.bytes, value.length}, &item);
    free(value.bytes);
  }
  if (rule->keys && !item.tier && !match->is_preflight) {
    /* It stays in the text, since a block on it still counts. */
    span sent = {text.bytes + match->text_length, text.length - match->text_length};
    if (!facts.is_by_address && !text.failed && sent.length <= TIDEGATE_MAX_KEY)
      item.unlisted_length = (item.is_authorization ? bare_token(sent) : sent).length;
    match->text_length = text.length;
    key_of_address(KEY_BY_ADDRESS, request, &text);
    facts.is_by_address = true;
  }
  item.is_by_address = facts.is_by_address;
  match->text = text.bytes;
  match->text_size = text.size;
  /* A shadow stops nothing, so there the address has stood in for the value. */
  if (facts.repeated && !item.is_shadow) {
    match->repeated = facts.repeated;
    match->status = TIDEGATE_ERR_KEY;
  } else if (!(item.is_shadow && item.is_unlimited)) {
    add_item(match, &text, rules, &item);
  }
  return facts.count;
}

static const char *find_origin(const config *settings, const policy_request *request) {
  const config_list *origins = &settings->cors_origins;
  for (size_t at = 0; origins->count && at < request->header_count; at++) {
    const tidegate_header *header = &request->headers[at];
    for (size_t i = 0; *header->value && !strcasecmp(header->name, "Origin") && i < origins->count;
         i++)
      if (!strcmp(origins->items[i], "*") || !strcasecmp(origins->items[i], header->value))
        return origins->items[i];
  }
  return NULL;
}

void policy_match_add(policy_match *match, const policy *rules, const policy_request *request) {
  const config *settings = rules->settings;
  const char *address = request->client->address;
  policy_standing *standing = &match->standing;
  match->is_denied |=
      settings->deny && !rules->as_shadow && tidegate_networks_contain(settings->deny, address);
  standing->origin = standing->origin ? standing->origin : find_origin(settings, request);
  standing->is_exempt |= settings->exempt && tidegate_networks_contain(settings->exempt, address);
  if (standing->is_exempt)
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
  rule_set found = index_find(rules->index, request->host, path);
  for (size_t first = 0; first < settings->rule_count; first += 64)
    for (uint64_t left = found.words[first / 64]; left; left &= left - 1) {
      const config_rule *rule = settings->rules + first + __builtin_ctzll(left);
      for (size_t number = 0, keys = match_rule(rule, request, path);
           number < keys && match->status == TIDEGATE_OK; number++)
        keys = add_key(match, rules, rule, request, path ? path->resolved : NULL, number);
    }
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
  for (const policy_item *item = match->items; item < match->items + match->count; item++)
    match->standing.is_known |= item->is_unlimited &&
                                item->rule->parts->source >= CONFIG_KEY_HEADER &&
                                !is_keyed_by_address(item->rule);
  if (!match->standing.is_known)
    return;
  size_t kept = 0;
  for (size_t i = 0; i < match->count; i++)
    if (match->items[i].is_unlimited || !is_keyed_by_address(match->items[i].rule))
      match->items[kept++] = match->items[i];
  match->count = kept;
}

static tidegate_status explain(const policy_match *match, tidegate_error *error) {
  const config_key_part *part = match->repeated;
  char message[200] = "the request meets rules with more than 64 limits";
  if (part && part->source == CONFIG_KEY_HEADER)
    snprintf(message, sizeof message, "the request gives the header %.80s twice, with two values",
             part->name);
  else if (part)
    snprintf(message, sizeof message, "the request gives %s%.80s too many different values",
             config_source_name(part->source), part->name);
  return policy_fail(error, match->status,
                     part || match->status == TIDEGATE_ERR_RULE ? message : NULL);
}

tidegate_status policy_match_end(policy_match *match, tidegate_error *error) {
  spare_the_unlimited(match);
  size_t limits = 0;
  for (policy_item *item = match->items; item < match->items + match->count; item++) {
    item->item.key = match->text + item->key_start;
    limits += tidegate_limiter_rule(item->item.limiter)->count;
  }
  if (match->status == TIDEGATE_OK && limits > TIDEGATE_MAX_CALL_LIMITS)
    match->status = TIDEGATE_ERR_RULE;
  if (match->standing.is_exempt || match->status != TIDEGATE_OK)
    match->count = 0;
  return match->standing.is_exempt || match->status == TIDEGATE_OK ? TIDEGATE_OK
                                                                   : explain(match, error);
}

tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error) {
  policy_match_begin(match, request, NULL);
  policy_match_add(match, rules, request);
  return policy_match_end(match, error);
}

tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error) {
  reset(match);
  key_text text = text_of(match);
  bool is_whole = key_of_name(rule, key, key_length, rules->settings->proxies.ipv6_prefix, &text);
  policy_item item = {.rule = rule, .is_shadow = rule->shadow};
  choose_tier(&text, 0, (span){key, key_length}, &item);
  add_item(match, &text, rules, &item);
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
  reset(match);
}

tidegate_status policy_admit(const policy_match *match, int64_t timeout,
                             tidegate_admission *admission, tidegate_error *error) {
  if (match->is_denied)
    tidegate_admission_block(admission);
  tidegate_status status = TIDEGATE_OK;
  for (const policy_item *each = match->items;
       each < match->items + match->count && status == TIDEGATE_OK; each++) {
    tidegate_charge_options options = {.size = sizeof options,
                                       .failures = each->rule->failures,
                                       .is_by_address = each->is_by_address,
                                       .is_authorization = each->is_authorization,
                                       .is_preflight = match->is_preflight,
                                       .is_unlimited = each->is_unlimited,
                                       .has_timeout = true,
                                       .timeout = timeout,
                                       .label = each->label,
                                       .context = (void *)each->rule};
    if ((options.alias_is_unproven = each->unlisted_length)) {
      options.alias = (const char *)each->item.key - each->unlisted_length;
      options.alias_length = each->unlisted_length;
    } else if (each->label) {
      options.alias_length = strlen(options.alias = each->label);
    }
    status = tidegate_admission_add(admission, each->item.limiter, each->item.key,
                                    each->item.key_length, each->item.cost, &options, error);
  }
  return status;
}

void policy_allow_origin(const char *origin, tidegate_answer *answer) {
  const tidegate_header headers[] = {
      {"Access-Control-Allow-Origin", origin},
      {"Access-Control-Expose-Headers",
       "Retry-After, RateLimit, RateLimit-Policy, "
       "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset"},
      {"Vary", "Origin"},
      {"Access-Control-Allow-Credentials", "true"}};
  for (size_t i = 0; origin && answer->status != 200 && i < (strcmp(origin, "*") ? 4 : 3); i++)
    answer->headers[answer->header_count++] = headers[i];
}
