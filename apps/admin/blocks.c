/* Blocking and unblocking. */
#include <string.h>

#include "admin/keys.h"
#include "common/keys.h"

/* A block needs only the name of its limiter. */
#define ANY_RULE "1/second"

static tidegate_query query_for(const admin_request *request, tidegate_query_kind kind) {
  return (tidegate_query){.size = sizeof(tidegate_query),
                          .kind = kind,
                          .store = request->store,
                          .duration = request->duration};
}

static json_t *blocked(const tidegate_result *result, tidegate_error *error) {
  int64_t until =
      result->retry_after == TIDEGATE_NEVER ? TIDEGATE_NEVER : result->now + result->retry_after;
  return admin_answer(json_pack("{sb so so}", "blocked", result->blocked, "now",
                                admin_seconds(result->now), "until",
                                result->blocked ? admin_seconds(until) : json_null()),
                      error);
}

static bool ask_about_address(const admin_request *request, tidegate_query_kind kind,
                              tidegate_result *result, tidegate_error *error) {
  if (!request->key || request->id) {
    admin_fail(error, TIDEGATE_ERR_ARGUMENT,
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

/* The first that has used anything, or else the likeliest, if any request could have it. */
static const admin_key *choose(const admin_case *self, const tidegate_note *rule,
                               const admin_key *keys, size_t count) {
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
    admin_fail(self->error, TIDEGATE_ERR_KEY, "%s", fault);
  return fault ? NULL : keys;
}

static json_t *block_key(const admin_case *self) {
  const admin_request *request = self->request;
  const tidegate_note *rule = self->rules.items;
  while (!admin_is_named(rule, request->name))
    rule++;
  if (rule->is_shadow || !strcmp(rule->key_kind, "global"))
    return admin_fail(self->error, TIDEGATE_ERR_ARGUMENT, "the rule '%.60s' %s", request->name,
                      rule->is_shadow ? "is a shadow, and denies nobody"
                                      : "has one key for everyone");
  admin_key keys[ADMIN_MOST_KEYS];
  const admin_key *key = choose(self, rule, keys, admin_find_keys(self, rule, keys));
  tidegate_limiter *limiter = key ? admin_open(request->store, rule, ANY_RULE, self->error) : NULL;
  if (!limiter)
    return NULL;
  tidegate_query query = query_for(request, TIDEGATE_BLOCK);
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
  return status == TIDEGATE_OK ? blocked(&result, self->error) : NULL;
}

json_t *admin_block(const admin_request *request, tidegate_error *error) {
  tidegate_result result;
  if (!request->name)
    return ask_about_address(request, TIDEGATE_BLOCK, &result, error) ? blocked(&result, error)
                                                                      : NULL;
  admin_case self = {.request = request, .error = error};
  json_t *answer = admin_open_case(&self, false) ? block_key(&self) : NULL;
  admin_close_case(&self);
  return answer;
}

/* It goes by the blocks' own notes, which may outlast their rules'. */
static json_t *unblock_key(const admin_case *self) {
  const admin_request *request = self->request;
  tidegate_result result = {0};
  admin_key keys[ADMIN_MOST_KEYS];
  bool has_keys = false;
  size_t count = 0;
  for (size_t i = 0; i < self->blocks.count; i++) {
    const tidegate_note *block = &self->blocks.items[i];
    if (!admin_is_named(block, request->name))
      continue;
    count = has_keys ? count : admin_find_keys(self, block, keys);
    has_keys = true;
    for (size_t k = 0; k < count; k++) {
      const admin_key *key = &keys[k];
      if (memcmp(key->digest, block->digest, sizeof key->digest) != 0)
        continue;
      tidegate_limiter *limiter = admin_open(request->store, block, ANY_RULE, self->error);
      tidegate_query query = query_for(request, TIDEGATE_UNBLOCK);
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
  if (!result.blocked)
    return admin_fail(self->error, TIDEGATE_ERR_MISSING,
                      "there is no such block under the rule '%.60s'", request->name);
  return blocked(&(tidegate_result){.now = result.now}, self->error);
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
    return admin_fail(
        error, TIDEGATE_ERR_MISSING, "there is no block on %.80s%s", request->key,
        rest.blocked ? " itself, but one on another range covers it: see the list of blocks" : "");
  return blocked(&rest, error);
}

json_t *admin_unblock(const admin_request *request, tidegate_error *error) {
  if (!request->name)
    return unblock_address(request, error);
  admin_case self = {.request = request, .error = error};
  json_t *answer = admin_open_case(&self, true) ? unblock_key(&self) : NULL;
  admin_close_case(&self);
  return answer;
}
