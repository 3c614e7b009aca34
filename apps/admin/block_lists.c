/* Published lists of addresses, as blocks.
 *
 * Lists overlap, and an address has only one block. So that block lasts as long as any of its
 * owners wants, and its detail names them, each as "NAME=END ". A block with no detail is an
 * operator's. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "admin/notes.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
enum { MOST_NAME = 40 };

bool admin_next_owner(const tidegate_note *block, const char **at, admin_owner *owner) {
  size_t length = strspn(*at ? *at : block->detail, NAME_CHARACTERS);
  const char *start = *at ? *at : block->detail;
  bool is_plain = !*at && start[length] != '=';
  if (!is_plain && start[length] != '=')
    return false;
  char *end = "";
  *owner = (admin_owner){.until = is_plain ? block->until : strtoll(start + length + 1, &end, 10)};
  snprintf(owner->name, sizeof owner->name, "%.*s", is_plain ? 0 : (int)length, start);
  *at = end + (*end == ' ');
  return true;
}

typedef struct import {
  const admin_request *request;
  int64_t now, until;
  tidegate_block *changes;
  size_t count, dropped;
} import;

static int compare(const void *one, const void *other) {
  return strcmp(one, other);
}

/* Adds the change that leaves the address to its other owners, and to the list if it `is_listed`.
 * `found` is its block, or NULL. False if memory runs out. */
static bool add_change(import *self, const char *address, const tidegate_note *found,
                       bool is_listed) {
  char detail[2 * TIDEGATE_MAX_DETAIL] = "";
  int64_t until = is_listed ? self->until : self->now;
  int length = is_listed
                   ? snprintf(detail, sizeof detail, "%s=%" PRId64 " ", self->request->list, until)
                   : 0;
  bool was_listed = false;
  admin_owner owner;
  for (const char *at = NULL; found && admin_next_owner(found, &at, &owner);) {
    bool is_own = strcmp(owner.name, self->request->list) == 0;
    was_listed |= is_own;
    if (is_own || owner.until <= self->now || length > TIDEGATE_MAX_DETAIL)
      continue;
    until = owner.until > until ? owner.until : until;
    length += snprintf(detail + length, sizeof detail - (size_t)length, "%s=%" PRId64 " ",
                       owner.name, owner.until);
  }
  if (!is_listed && !was_listed)
    return true;
  self->dropped += !is_listed;
  self->changes[self->count] = (tidegate_block){
      address, until == TIDEGATE_NEVER ? TIDEGATE_FOREVER : until - self->now, strdup(detail)};
  return self->changes[self->count++].detail;
}

/* Blocks are lifted last, so an import that is cut short lets nobody in. */
static bool find_changes(import *self, const admin_notes *blocks, size_t *entries) {
  const admin_request *request = self->request;
  size_t size = sizeof *request->addresses, count = request->address_count;
  const tidegate_note **found = calloc(count + 1, sizeof(tidegate_note *));
  bool *is_listed = calloc(blocks->count + 1, sizeof *is_listed), is_whole = found && is_listed;
  if (count)
    qsort(request->addresses, count, size, compare);
  for (size_t i = *entries = 0; i < count; i++)
    if (!*entries || strcmp(request->addresses[*entries - 1], request->addresses[i]) != 0)
      memmove(request->addresses[(*entries)++], request->addresses[i], size);
  for (size_t i = 0; is_whole && count && i < blocks->count; i++) {
    const tidegate_note *block = &blocks->items[i];
    char(*match)[TIDEGATE_ADDRESS_SIZE] =
        *block->name ? NULL : bsearch(block->text, request->addresses, *entries, size, compare);
    if ((is_listed[i] = match))
      found[match - request->addresses] = block;
  }
  for (size_t i = 0; is_whole && i < *entries; i++)
    is_whole = add_change(self, request->addresses[i], found[i], true);
  for (size_t i = 0; is_whole && i < blocks->count; i++)
    if (!is_listed[i] && !*blocks->items[i].name)
      is_whole = add_change(self, blocks->items[i].text, &blocks->items[i], false);
  free(found);
  free(is_listed);
  return is_whole;
}

static json_t *apply(import *self, const admin_notes *blocks, tidegate_error *error) {
  const admin_request *request = self->request;
  size_t entries;
  self->now = blocks->now;
  self->until =
      request->duration == TIDEGATE_FOREVER ? TIDEGATE_NEVER : self->now + request->duration;
  self->changes = calloc(request->address_count + blocks->count + 1, sizeof *self->changes);
  if (!self->changes || !find_changes(self, blocks, &entries))
    return admin_answer(NULL, error);
  if (!self->count)
    return app_fail(error, TIDEGATE_ERR_MISSING, "there is no list named '%s'", request->list);
  tidegate_query query = {.size = sizeof query,
                          .kind = TIDEGATE_BLOCK,
                          .store = request->store,
                          .blocks = self->changes,
                          .block_count = self->count};
  if (tidegate_ask(&query, &(tidegate_result){0}, error) != TIDEGATE_OK)
    return NULL;
  return admin_answer(json_pack("{ss sI sI so so}", "list", request->list, "entries",
                                (json_int_t)entries, "dropped", (json_int_t)self->dropped, "now",
                                admin_seconds(self->now), "until",
                                entries ? admin_seconds(self->until) : json_null()),
                      error);
}

json_t *admin_set_list(const admin_request *request, tidegate_error *error) {
  size_t length = strspn(request->list, NAME_CHARACTERS);
  if (!length || length > MOST_NAME || request->list[length])
    return app_fail(error, TIDEGATE_ERR_ARGUMENT,
                    "a list's name is up to %d letters, digits, '.', '_' or '-'", MOST_NAME);
  if (request->address_count && request->duration <= 0)
    return app_fail(error, TIDEGATE_ERR_DURATION, "it must last more than 0 s");
import self = {.request = request };
  admin_notes blocks = {0};
  json_t *answer = admin_notes_read(request->store, TIDEGATE_LIST_BLOCKS, &blocks, error)
                       ? apply(&self, &blocks, error)
                       : NULL;
  while (self.count)
    free((char *)self.changes[--self.count].detail);
  free(self.changes);
  admin_notes_free(&blocks);
  return answer;
}
