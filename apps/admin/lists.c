/* Who is limited, by which rules, and who is blocked. */
#include <stdlib.h>
#include <string.h>

#include "admin/notes.h"

/* Takes over `row` and `more`. NULL if either is. */
static json_t *joined(json_t *row, json_t *more) {
  if (json_object_update(row, more) != 0) {
    json_decref(row);
    row = NULL;
  }
  json_decref(more);
  return row;
}

static int64_t sorted_at(const tidegate_note *note) {
  return note->count ? note->count : note->at;
}

static int compare_rows(const void *one, const void *other) {
  int64_t a = sorted_at(one), b = sorted_at(other);
  return (a < b) - (a > b);
}

static json_t *denial_row(const admin_notes *denials, const tidegate_note *note) {
  return joined(admin_row(note),
                json_pack("{sI so so sb sb}", "denials", (json_int_t)note->count, "last_denied_at",
                          admin_seconds(note->at), "until", admin_seconds(note->until), "limited",
                          note->until > denials->now && !note->is_shadow, "shadow",
                          note->is_shadow));
}

static json_t *block_row(const admin_notes *blocks, const tidegate_note *note) {
  (void)blocks;
  return joined(admin_row(note), json_pack("{so so}", "blocked_at", admin_seconds(note->at),
                                           "until", admin_seconds(note->until)));
}

/* The most denied come first, or the latest blocks. */
static json_t *list(const admin_request *request, tidegate_query_kind kind, const char *member,
                    json_t *(*row_of)(const admin_notes *, const tidegate_note *),
                    tidegate_error *error) {
  admin_notes notes = {0};
  json_t *answer = NULL;
  if (admin_notes_read(request->store, kind, &notes, error)) {
    json_t *rows = json_array();
    bool is_whole = true;
    if (notes.count)
      qsort(notes.items, notes.count, sizeof *notes.items, compare_rows);
    for (size_t i = 0; i < notes.count; i++)
      if (admin_is_named(&notes.items[i], request->name))
        is_whole &= json_array_append_new(rows, row_of(&notes, &notes.items[i])) == 0;
    answer = admin_answer(
        is_whole ? json_pack("{so sO}", "now", admin_seconds(notes.now), member, rows) : NULL,
        error);
    json_decref(rows);
  }
  admin_notes_free(&notes);
  return answer;
}

json_t *admin_top(const admin_request *request, tidegate_error *error) {
  return list(request, TIDEGATE_LIST_DENIALS, "limited", denial_row, error);
}

json_t *admin_blocks(const admin_request *request, tidegate_error *error) {
  return list(request, TIDEGATE_LIST_BLOCKS, "blocks", block_row, error);
}

static json_t *rule_row(const tidegate_note *rule, bool has_more, const admin_notes *denials) {
  json_int_t clients = 0, denied = 0;
  for (size_t i = 0; i < denials->count; i++)
    if (denials->items[i].rule_id == rule->rule_id) {
      clients++;
      denied += denials->items[i].count;
    }
  const char *title = admin_title(rule);
  return json_pack("{so so so sb sb so sI sI}", "rule", admin_text(title, strlen(title)), "key",
                   admin_text(rule->key_kind, strlen(rule->key_kind)), "limit",
                   admin_text(rule->text, rule->text_length), "has_more_texts", has_more, "shadow",
                   rule->is_shadow, "in_use_at", admin_seconds(rule->at), "clients_denied", clients,
                   "denials", denied);
}

json_t *admin_rules(const admin_request *request, tidegate_error *error) {
  admin_notes rules = {0}, denials = {0};
  json_t *answer = NULL;
  if (admin_notes_read(request->store, TIDEGATE_LIST_RULES, &rules, error) &&
      admin_notes_read(request->store, TIDEGATE_LIST_DENIALS, &denials, error)) {
    json_t *rows = json_array();
    bool is_whole = true;
    for (size_t first = 0, count; first < rules.count; first += count) {
      count = admin_text_count(&rules, &rules.items[first]);
      for (size_t i = first; i < first + count; i++)
        if (admin_is_named(&rules.items[i], request->name))
          is_whole &= !json_array_append_new(
              rows, rule_row(&rules.items[i], count > TIDEGATE_MAX_TEXTS, &denials));
    }
    answer = admin_answer(
        is_whole ? json_pack("{so sO}", "now", admin_seconds(rules.now), "rules", rows) : NULL,
        error);
    json_decref(rows);
  }
  admin_notes_free(&rules);
  admin_notes_free(&denials);
  return answer;
}
