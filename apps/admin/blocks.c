/* Making and lifting a block or an override. */
#include <string.h>

#include "admin/keys.h"
#include "common/keys.h"

/* A block needs only the name of its limiter. */
#define ANY_RULE "1/second"

static tidegate_query query_for(const admin_request *request, tidegate_query_kind kind) {
  return (tidegate_query){.size = sizeof(tidegate_query),
                          .kind = kind,
                          .store = request->store,
                          .duration = request->duration,
                          .rule = request->limit};
}

static json_t *describe(const tidegate_result *result, tidegate_query_kind kind,
                        tidegate_error *error) {
  bool stands = result->blocked || result->overridden;
  int64_t until =
      result->reset_after == TIDEGATE_NEVER ? TIDEGATE_NEVER : result->now + result->reset_after;
  return admin_answer(json_pack("{sb so so}", kind >= TIDEGATE_OVERRIDE ? "overridden" : "blocked",
                                stands, "now", admin_seconds(result->now), "until",
                                stands ? admin_seconds(until) : json_null()),
                      error);
}

static bool ask_about_address(const admin_request *request, tidegate_query_kind kind,
                              tidegate_result *result, tidegate_error *error) {
  if (!request->key || request->id) {
    app_fail(error, TIDEGATE_ERR_ARGUMENT,
             "a key or an id is blocked under one rule, so name that");
    return false;
  }
  tidegate_query query = query_for(request, kind);
  query.address = request->key;
  tidegate_status status = tidegate_ask(&query, result, error);
  if (status == TIDEGATE_ERR_ADDRESS && *error->message == '"')
    strncat(error->message, "; for another kind of key, name its rule",
            sizeof error->message - strlen(error->message) - 1);
  return status == TIDEGATE_OK;
}

/* The first that has used anything, or else the likeliest, if any request could have it. Sets
 * `is_known` if some request has had it. */
static const admin_key *choose(const admin_case *self, const tidegate_note *rule,
                               const admin_key *keys, size_t count, bool *is_known) {
  *is_known = true;
  const admin_request *request = self->request;
  for (const tidegate_note *text = rule; text < rule + admin_text_count(&self->rules, rule);
       text++) {
    tidegate_limiter *limiter = admin_open(request->store, text, text->text, self->error);
    const admin_key *used = NULL;
    tidegate_result result;
    for (const admin_key *key = keys; limiter && !used && key < keys + count; key++)
      if (*key->spelling != '\xfe' &&
          admin_perform(limiter, key, TIDEGATE_PEEK, &result, self->error) &&
          app_has_state(&result))
        used = key;
    tidegate_limiter_close(limiter);
    /* Under a header's name, an address stands only for the requests that lack the header. */
    if (used && (*used->spelling != 'i' || !strncmp(request->key, "ip:", 3)))
      return used;
  }
  const char *fault = !count ? "no client with that id was denied in the last hour"
                      : keys->note
                          ? NULL
                          : app_key_fault(rule->key_kind, rule->ipv6_prefix, false, request->key);
  if (fault)
    app_fail(self->error, TIDEGATE_ERR_KEY, "%s", fault);
  *is_known = count && keys->note;
  return fault ? NULL : keys;
}

/* The library refuses an override's cap unless the limiter has one, so it gets such a text if the
 * rule has any. */
static const char *text_for(const admin_case *self, const tidegate_note *rule) {
  for (size_t i = 0; i < admin_text_count(&self->rules, rule); i++)
    if (strstr(rule[i].text, " concurrent"))
      return rule[i].text;
  return ANY_RULE;
}

/* Makes a block or an override. Its answer says whether any request is known to have had the key.
 */
static json_t *set_on_key(const admin_case *self, tidegate_query_kind kind, admin_key *chosen) {
  const admin_request *request = self->request;
  const tidegate_note *rule = self->rules.items;
  while (!admin_is_named(rule, request->name))
    rule++;
  bool is_global = !strcmp(rule->key_kind, "global"), is_known;
  if (kind == TIDEGATE_BLOCK ? rule->is_shadow || is_global
                             : is_global && (!request->key || *request->key))
    return app_fail(self->error, TIDEGATE_ERR_ARGUMENT, "the rule '%.60s' %s", request->name,
                    is_global ? "has one key for everyone, which is ''"
                              : "is a shadow, and denies nobody");
  admin_key keys[ADMIN_MOST_KEYS];
  const admin_key *key = choose(self, rule, keys, admin_find_keys(self, rule, keys), &is_known);
  tidegate_limiter *limiter =
      key ? admin_open(request->store, rule, text_for(self, rule), self->error) : NULL;
  if (!limiter)
    return NULL;
  *chosen = *key;
  tidegate_query query = query_for(request, kind);
  query.limiter = limiter;
  query.key_is_digest = key->note || key->is_authorization;
  query.label = key->note ? key->note->text : NULL;
  query.key = query.key_is_digest ? (const char *)key->digest
              : *key->spelling    ? key->spelling
                                  : request->key;
  query.key_length = query.key_is_digest ? sizeof key->digest : strlen(query.key);
  tidegate_result result;
  tidegate_status status = tidegate_ask(&query, &result, self->error);
  tidegate_limiter_close(limiter);
  json_t *answer = status == TIDEGATE_OK ? describe(&result, kind, self->error) : NULL;
  json_object_set_new(answer, "key_is_known", json_boolean(is_known));
  return answer;
}

/* It goes by the blocks' or overrides' own notes, which may outlast their rules'. One on `spared`
 * stays. */
static json_t *lift_from_key(const admin_case *self, tidegate_query_kind kind,
                             const admin_key *spared) {
  const admin_request *request = self->request;
  tidegate_result result = {0};
  admin_key keys[ADMIN_MOST_KEYS];
  bool has_keys = false;
  size_t count = 0;
  for (size_t i = 0; i < self->blocks.count; i++) {
    const tidegate_note *block = &self->blocks.items[i];
    if (!admin_is_named(block, request->name) ||
        (spared && !memcmp(spared->digest, block->digest, sizeof block->digest)))
      continue;
    count = has_keys ? count : admin_find_keys(self, block, keys);
    has_keys = true;
    for (size_t k = 0; k < count; k++) {
      const admin_key *key = &keys[k];
      if (memcmp(key->digest, block->digest, sizeof key->digest) != 0)
        continue;
      tidegate_limiter *limiter = admin_open(request->store, block, ANY_RULE, self->error);
      tidegate_query query = query_for(request, kind);
      query.limiter = limiter;
      query.key = key->digest;
      query.key_length = sizeof key->digest;
      query.key_is_digest = true;
      bool is_done = limiter && tidegate_ask(&query, &result, self->error) == TIDEGATE_OK;
      tidegate_limiter_close(limiter);
      if (!is_done)
        return NULL;
    }
  }
  if (!result.blocked && !result.overridden && !spared)
    return app_fail(self->error, TIDEGATE_ERR_MISSING, "there is no such %s under the rule '%.60s'",
                    kind == TIDEGATE_UNBLOCK ? "block" : "override", request->name);
  return describe(&(tidegate_result){.now = result.now}, kind, self->error);
}

static json_t *lift(const admin_request *request, tidegate_query_kind kind, const admin_key *spared,
                    tidegate_error *error) {
  admin_case self = {.request = request, .error = error};
  json_t *answer = admin_open_case(&self, kind == TIDEGATE_UNBLOCK ? TIDEGATE_LIST_BLOCKS
                                                                   : TIDEGATE_LIST_OVERRIDES)
                       ? lift_from_key(&self, kind, spared)
                       : NULL;
  admin_close_case(&self);
  return answer;
}

static json_t *set(const admin_request *request, tidegate_query_kind kind, admin_key *chosen,
                   tidegate_error *error) {
  admin_case self = {.request = request, .error = error};
  json_t *answer =
      admin_open_case(&self, TIDEGATE_LIST_RULES) ? set_on_key(&self, kind, chosen) : NULL;
  admin_close_case(&self);
  return answer;
}

json_t *admin_block(const admin_request *request, tidegate_error *error) {
  tidegate_result result;
  if (request->name)
    return set(request, TIDEGATE_BLOCK, &(admin_key){0}, error);
  return ask_about_address(request, TIDEGATE_BLOCK, &result, error)
             ? describe(&result, TIDEGATE_BLOCK, error)
             : NULL;
}

/* An earlier one may be under another spelling of the key, such as its label. */
json_t *admin_override(const admin_request *request, tidegate_error *error) {
  if (!request->name || !request->limit)
    return app_fail(error, TIDEGATE_ERR_ARGUMENT,
                    "an override needs the name of a rule, and a limit");
  admin_key chosen;
  json_t *answer = set(request, TIDEGATE_OVERRIDE, &chosen, error);
  if (answer)
    json_decref(lift(request, TIDEGATE_REMOVE_OVERRIDE, &chosen, &(tidegate_error){0}));
  return answer;
}

json_t *admin_remove_override(const admin_request *request, tidegate_error *error) {
  return request->name ? lift(request, TIDEGATE_REMOVE_OVERRIDE, NULL, error)
                       : app_fail(error, TIDEGATE_ERR_ARGUMENT,
                                  "an override is under one rule, so name that");
}

static json_t *unblock_address(const admin_request *request, tidegate_error *error) {
  tidegate_result result, rest;
  if (!ask_about_address(request, TIDEGATE_UNBLOCK, &result, error))
    return NULL;
  char first[TIDEGATE_ADDRESS_SIZE];
  snprintf(first, sizeof first, "%.*s", (int)strcspn(request->key, "/"), request->key);
  tidegate_query query = query_for(request, TIDEGATE_SCREEN);
  query.address = first;
  if (tidegate_ask(&query, &rest, error) != TIDEGATE_OK)
    return NULL;
  if (!result.blocked)
    return app_fail(
        error, TIDEGATE_ERR_MISSING, "there is no block on %.80s%s", request->key,
        rest.blocked ? " itself, but one on another range covers it: see the list of blocks" : "");
  return describe(&rest, TIDEGATE_UNBLOCK, error);
}

json_t *admin_unblock(const admin_request *request, tidegate_error *error) {
  return request->name ? lift(request, TIDEGATE_UNBLOCK, NULL, error)
                       : unblock_address(request, error);
}
