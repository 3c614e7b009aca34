/* A store's notes in memory, and as JSON. */
#ifndef ADMIN_NOTES_H
#define ADMIN_NOTES_H

#include "admin/admin.h"
#include "common/message.h"

/* All zeros is none. Rules are in order of name, and then the last in use comes first. */
typedef struct admin_notes {
  size_t count, capacity;
  tidegate_note *items;
  int64_t now;
  bool out_of_memory;
} admin_notes;

/* Call admin_notes_free even if it fails. */
bool admin_notes_read(tidegate_store *store, tidegate_query_kind kind, admin_notes *notes,
                      tidegate_error *error);
void admin_notes_free(admin_notes *notes);

/* What people call the note's rule. */
const char *admin_title(const tidegate_note *note);
bool admin_is_named(const tidegate_note *note, const char *name);

/* How many notes from this one on are of its rule. */
size_t admin_text_count(const admin_notes *rules, const tidegate_note *first);

tidegate_limiter *admin_open(tidegate_store *store, const tidegate_note *rule, const char *text,
                             tidegate_error *error);

/* One of those who want an address blocked: a list, or with the name "", an operator. */
typedef struct admin_owner {
  char name[48];
  int64_t until;
} admin_owner;

/* Gives each owner of a block in turn. `at` starts as NULL. */
bool admin_next_owner(const tidegate_note *block, const char **at, admin_owner *owner);

/* Bytes that are not UTF-8 become \xNN. */
json_t *admin_text(const char *text, size_t length);
/* Null for TIDEGATE_NEVER. */
json_t *admin_seconds(int64_t microseconds);
/* An object with the note's rule and client. */
json_t *admin_row(const tidegate_note *note);

/* Passes an answer on, or fails if memory ran out. */
json_t *admin_answer(json_t *answer, tidegate_error *error);

#endif
