/* A client under every rule: what it has used, and freeing it. */
#include <string.h>

#include "admin/keys.h"
#include "common/keys.h"

/* A rule that is in use says so every minute. */
#define IN_USE (120 * TIDEGATE_SECOND)

typedef struct visit {
  admin_case of;
  bool resets;
  json_t *rows, *incomplete;
  bool is_denied, has_keys;
} visit;

/* The texts of a name share state, but only one is the client's. A denial says which, unless that
 * text has gone out of use since. NULL if it is not known. */
static const tidegate_note *own_text(const visit *self, const tidegate_note *texts, size_t count,
                                     const admin_key *key) {
  const admin_notes *denials = &self->of.denials;
  for (size_t i = 0; i < denials->count; i++)
    for (size_t j = 0;
         j < count && !memcmp(denials->items[i].digest, key->digest, sizeof key->digest); j++)
      if (texts[j].rule_id == denials->items[i].rule_id && texts[j].at > texts->at - IN_USE)
        return &texts[j];
  return NULL;
}

static bool add_row(visit *self, const tidegate_note *rule, const tidegate_result *result) {
  const char *title = admin_title(rule);
  json_t *row = json_pack(
      "{so so sb sI so so sb sb sb sb}", "rule", admin_text(title, strlen(title)), "limit",
      admin_text(rule->text, rule->text_length), "allowed", result->allowed, "remaining",
      (json_int_t)result->remaining, "retry_after", admin_seconds(result->retry_after),
      "reset_after", admin_seconds(result->reset_after), "banned", result->banned, "blocked",
      result->blocked, "shadow", rule->is_shadow, "overridden", result->overridden);
  return json_array_append_new(self->rows, row) == 0 || admin_answer(NULL, self->of.error);
}

/* A global rule's state is everyone's, so it is shown only if it denies, and reset only by name. */
static bool visit_key(visit *self, const tidegate_note *texts, size_t count, const admin_key *key) {
  const admin_request *request = self->of.request;
  const tidegate_note *own = own_text(self, texts, count, key);
  bool is_everyones = !strcmp(texts->key_kind, "global") && !request->name;
  bool is_done = true, all_deny = true;
  for (size_t i = 0; is_done && i < count && !(is_everyones && self->resets); i++) {
    const tidegate_note *rule = &texts[own ? ((size_t)(own - texts) + i) % count : i];
    tidegate_limiter *limiter = admin_open(request->store, rule, rule->text, self->of.error);
    tidegate_result result, after;
    is_done = limiter && admin_perform(limiter, key, TIDEGATE_PEEK, &result, self->of.error);
    bool is_shown = is_done && (!own || rule == own || self->resets);
    if (is_shown)
      all_deny &= !result.allowed && !rule->is_shadow;
    if (is_shown &&
        (!result.allowed || (!is_everyones && (app_has_state(&result) || result.overridden))))
      is_done =
          add_row(self, rule, &result) &&
          (!self->resets || admin_perform(limiter, key, TIDEGATE_RESET, &after, self->of.error));
    tidegate_limiter_close(limiter);
  }
  self->is_denied |= all_deny && !self->resets;
  return is_done;
}

static bool visit_rules(visit *self) {
  const admin_request *request = self->of.request;
  const admin_notes *rules = &self->of.rules;
  for (size_t first = 0, count; first < rules->count; first += count) {
    const tidegate_note *texts = &rules->items[first];
    count = admin_text_count(rules, texts);
    if (!admin_is_named(texts, request->name))
      continue;
    if (count > TIDEGATE_MAX_TEXTS)
      json_array_append_new(self->incomplete,
                            admin_text(admin_title(texts), strlen(admin_title(texts))));
    admin_key keys[ADMIN_MOST_KEYS];
    size_t key_count = admin_find_keys(&self->of, texts, keys);
    self->has_keys |= key_count > 0;
    if (key_count && !strcmp(texts->key_kind, "global")) {
      tidegate_key_digest(request->store, "", 0, keys->digest);
      key_count = 1;
    }
    for (size_t i = 0; i < key_count; i++)
      if (!visit_key(self, texts, count, &keys[i]))
        return false;
  }
  return self->has_keys ||
         app_fail(self->of.error, TIDEGATE_ERR_MISSING,
                  "no client with the id %s was denied in the last hour", request->id);
}

static bool screen(const admin_request *request, tidegate_result *result, tidegate_error *error) {
  char address[TIDEGATE_ADDRESS_SIZE] = "";
  if (request->key)
    snprintf(address, sizeof address, "%.*s", (int)strcspn(request->key, "/"), request->key);
  tidegate_query query = {.size = sizeof query, .store = request->store, .address = address};
  tidegate_status status = tidegate_ask(&query, result, error);
  return status == TIDEGATE_OK || status == TIDEGATE_ERR_ADDRESS;
}

static json_t *visit_client(const admin_request *request, bool resets, tidegate_error *error) {
  visit self = {
      {.request = request, .error = error}, resets, json_array(), json_array(), false, false};
  json_t *answer = NULL;
  tidegate_result block;
  if (admin_open_case(&self.of, TIDEGATE_LIST_RULES) && visit_rules(&self) &&
      screen(request, &block, error))
    answer = admin_answer(json_pack("{sb sb so sO sO}", "allowed",
                                    !self.is_denied && !block.blocked, "address_blocked",
                                    block.blocked, "blocked_for", admin_seconds(block.retry_after),
                                    "rules", self.rows, "incomplete", self.incomplete),
                          error);
  if (answer && resets && !json_array_size(self.rows) && !json_array_size(self.incomplete)) {
    json_decref(answer);
    answer = app_fail(error, TIDEGATE_ERR_MISSING,
                      "nothing to reset: no rule holds anything against this client%s",
                      block.blocked ? ", but its address is blocked, which unblock undoes" : "");
  }
  json_decref(self.rows);
  json_decref(self.incomplete);
  admin_close_case(&self.of);
  return answer;
}

json_t *admin_peek(const admin_request *request, tidegate_error *error) {
  return visit_client(request, false, error);
}

json_t *admin_reset(const admin_request *request, tidegate_error *error) {
  return visit_client(request, true, error);
}
