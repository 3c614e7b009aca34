#include "admin/notes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A note's strings are copied to one block, which starts with its name. */
static void add(void *context, const tidegate_note *note) {
  admin_notes *notes = context;
  if (notes->count == notes->capacity) {
    tidegate_note *grown = realloc(notes->items, (2 * notes->count + 16) * sizeof *grown);
    notes->items = grown ? grown : notes->items;
    notes->capacity = grown ? 2 * notes->count + 16 : notes->capacity;
  }
  char *name = notes->count < notes->capacity
                   ? malloc(strlen(note->name) + strlen(note->title) + strlen(note->key_kind) +
                            note->text_length + strlen(note->detail) + 5)
                   : NULL;
  if (!name) {
    notes->out_of_memory = true;
    return;
  }
  char *title = stpcpy(name, note->name) + 1, *key_kind = stpcpy(title, note->title) + 1;
  tidegate_note *copy = &notes->items[notes->count++];
  *copy = *note;
  copy->name = name;
  copy->title = title;
  copy->key_kind = key_kind;
  char *detail = stpcpy(key_kind, note->key_kind) + 1;
  copy->detail = detail;
  copy->text = memcpy(stpcpy(detail, note->detail) + 1, note->text, note->text_length + 1);
}

static int compare_notes(const void *one, const void *other) {
  const tidegate_note *a = one, *b = other;
  int order = strcmp(a->name, b->name);
  return order ? order : (a->at < b->at) - (a->at > b->at);
}

bool admin_notes_read(tidegate_store *store, tidegate_query_kind kind, admin_notes *notes,
                      tidegate_error *error) {
  tidegate_query query = {
      .size = sizeof query, .kind = kind, .store = store, .each = add, .context = notes};
  tidegate_result result;
  if (tidegate_ask(&query, &result, error) != TIDEGATE_OK)
    return false;
  notes->now = result.now;
  if (notes->count)
    qsort(notes->items, notes->count, sizeof *notes->items, compare_notes);
  return !notes->out_of_memory || admin_answer(NULL, error);
}

void admin_notes_free(admin_notes *notes) {
  while (notes->count)
    free((char *)notes->items[--notes->count].name);
  free(notes->items);
}

const char *admin_title(const tidegate_note *note) {
  return *note->title ? note->title : note->name;
}

bool admin_is_named(const tidegate_note *note, const char *name) {
  return !name || (*note->name && (!strcmp(note->name, name) || !strcmp(admin_title(note), name)));
}

size_t admin_text_count(const admin_notes *rules, const tidegate_note *first) {
  const tidegate_note *end = first;
  while (end < rules->items + rules->count && !strcmp(end->name, first->name))
    end++;
  return (size_t)(end - first);
}

tidegate_limiter *admin_open(tidegate_store *store, const tidegate_note *rule, const char *text,
                             tidegate_error *error) {
  tidegate_limiter_options options = {.size = sizeof options,
                                      .name = rule->name,
                                      .name_is_generic = rule->name_is_generic,
                                      .title = rule->title,
                                      .key_kind = rule->key_kind,
                                      .showing = rule->showing,
                                      .is_shadow = rule->is_shadow};
  return tidegate_limiter_open(store, text, &options, error);
}

json_t *admin_text(const char *text, size_t length) {
  json_t *string = json_stringn(text, length);
  char *escaped = string ? NULL : malloc(4 * length + 1), *end = escaped;
  for (size_t i = 0; escaped && i < length; i++)
    end += snprintf(end, 5, text[i] & 0x80 ? "\\x%02x" : "%c", (unsigned char)text[i]);
  if (escaped)
    string = json_stringn(escaped, (size_t)(end - escaped));
  free(escaped);
  return string;
}

json_t *admin_seconds(int64_t microseconds) {
  return microseconds == TIDEGATE_NEVER ? json_null()
                                        : json_real((double)microseconds / TIDEGATE_SECOND);
}

json_t *admin_row(const tidegate_note *note) {
  static const char *const ways[] = {[TIDEGATE_SHOWN_BY_ID] = "id",
                                     [TIDEGATE_SHOWN_BY_ADDRESS] = "address",
                                     [TIDEGATE_SHOWN_BY_LABEL] = "label",
                                     [TIDEGATE_SHOWN_BY_KEY] = "key"};
  const char *title = admin_title(note);
  return json_pack("{so so ss so}", "rule", *title ? admin_text(title, strlen(title)) : json_null(),
                   "client", note->shown ? admin_text(note->text, note->text_length) : json_null(),
                   "shown_by", ways[note->shown], "id",
                   *title ? json_sprintf("%016" PRIx64, note->id) : json_null());
}

json_t *admin_answer(json_t *answer, tidegate_error *error) {
  return answer ? answer : app_fail(error, TIDEGATE_ERR_MEMORY, "out of memory");
}
