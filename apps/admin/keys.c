#include "admin/keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/keys.h"

#define ID_DIGITS 16

static bool check_rules(const admin_case *self) {
  const admin_request *request = self->request;
  char names[160] = "";
  for (size_t i = 0; i < self->rules.count;
       i += admin_text_count(&self->rules, &self->rules.items[i])) {
    if (admin_is_named(&self->rules.items[i], request->name))
      return true;
    size_t used = strlen(names);
    snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
             admin_title(&self->rules.items[i]));
  }
  if (*names)
    return app_fail(self->error, TIDEGATE_ERR_MISSING, "no rule is named '%.60s'; there are: %s",
                    request->name, names);
  return app_fail(self->error, TIDEGATE_ERR_MISSING, "no named rule has used %.200s",
                  tidegate_store_url(request->store));
}

bool admin_open_case(admin_case *self, tidegate_query_kind kind) {
  const admin_request *request = self->request;
  if (!request->key == !request->id)
    return app_fail(self->error, TIDEGATE_ERR_ARGUMENT, "give either a key or an id");
  if (request->id &&
      (strspn(request->id, "0123456789abcdefABCDEF") != ID_DIGITS || request->id[ID_DIGITS]))
    return app_fail(self->error, TIDEGATE_ERR_ARGUMENT,
                    "an id is the 16 hex digits that top shows");
  if (kind != TIDEGATE_LIST_RULES)
    return admin_notes_read(request->store, kind, &self->blocks, self->error);
  return admin_notes_read(request->store, TIDEGATE_LIST_RULES, &self->rules, self->error) &&
         check_rules(self) &&
         admin_notes_read(request->store, TIDEGATE_LIST_DENIALS, &self->denials, self->error);
}

void admin_close_case(admin_case *self) {
  admin_notes_free(&self->rules);
  admin_notes_free(&self->denials);
  admin_notes_free(&self->blocks);
}

static size_t add_key(admin_key *keys, size_t count, const admin_key *key) {
  for (size_t i = 0; i < count; i++)
    if (!memcmp(keys[i].digest, key->digest, sizeof key->digest))
      return count;
  if (count < ADMIN_MOST_KEYS)
    keys[count++] = *key;
  return count;
}

/* Those that were shown by this id, label or start of a key. */
static size_t add_noted(const admin_request *request, const admin_notes *notes, admin_key *keys,
                        size_t count) {
  uint64_t id = request->id ? strtoull(request->id, NULL, 16) : 0;
  for (size_t i = 0; i < notes->count; i++) {
    const tidegate_note *note = &notes->items[i];
    admin_key key = {.note = note};
    memcpy(key.digest, note->digest, sizeof key.digest);
    if (*note->name &&
        (request->id ? note->id == id
                     : note->shown >= TIDEGATE_SHOWN_BY_LABEL && !strcmp(note->text, request->key)))
      count = add_key(keys, count, &key);
  }
  return count;
}

static size_t add_spelled(const admin_request *request, const char *mark, const char *address,
                          admin_key *keys, size_t count) {
  admin_key key = {0};
  snprintf(key.spelling, sizeof key.spelling, "%s%s", mark, address);
  const char *text = *address ? key.spelling : request->key;
  tidegate_key_digest(request->store, text, strlen(text), key.digest);
  return add_key(keys, count, &key);
}

/* A token that is given bare, or under another spelling of its scheme, as requests' keys have it.
 */
static size_t add_authorization(const admin_request *request, admin_key *keys, size_t count) {
  char *value;
  if (asprintf(&value, "%s%s", strchr(request->key, ' ') ? "" : "Bearer ", request->key) < 0)
    return count;
  admin_key key = {.is_authorization = true};
  size_t length = tidegate_authorization_key(value, strlen(value), &(size_t){0});
  tidegate_key_digest(request->store, value, length, key.digest);
  free(value);
  return add_key(keys, count, &key);
}

size_t admin_find_keys(const admin_case *self, const tidegate_note *rule,
                       admin_key keys[ADMIN_MOST_KEYS]) {
  const admin_request *request = self->request;
  size_t count =
      add_noted(request, &self->blocks, keys, add_noted(request, &self->denials, keys, 0));
  if (request->id)
    return count;
  bool stands_in = !strncmp(request->key, "ip:", 3);
  char address[TIDEGATE_ADDRESS_SIZE];
  if (app_address_key(request->key + (stands_in ? 3 : 0), rule->ipv6_prefix, address)) {
    /* The server and Python mark an address that stands in for another key, and for a preflight. */
    const char *mark = strcmp(rule->key_kind, "key_func") ? "ip:" : "\xff";
    if (!stands_in)
      count = add_spelled(request, "", address, keys, count);
    count = add_spelled(request, "\xfe", address, keys,
                        add_spelled(request, mark, address, keys, count));
  }
  return add_authorization(request, keys, add_spelled(request, "", "", keys, count));
}

bool admin_perform(tidegate_limiter *limiter, const admin_key *key, tidegate_operation operation,
                   tidegate_result *result, tidegate_error *error) {
  tidegate_call call = {.size = sizeof call,
                        .operation = operation,
                        .items = &(tidegate_item){limiter, key->digest, sizeof key->digest, 1},
                        .count = 1,
                        .keys_are_digests = true};
  return tidegate_perform(&call, result, error) == TIDEGATE_OK;
}
