/* Who is limited, by which rules, who is blocked, and who has an override. */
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

static bool add_denial(json_t *rows, json_t *lists, const tidegate_note *note, int64_t now) {
  (void)lists;
  return !json_array_append_new(
      rows,
      joined(admin_row(note),
             json_pack("{sI so so sb sb}", "denials", (json_int_t)note->count, "last_denied_at",
                       admin_seconds(note->at), "until", admin_seconds(note->until), "limited",
                       note->until > now && !note->is_shadow, "shadow", note->is_shadow)));
}

/* A list has one row, which counts its entries. `lists` has those rows by name. */
static bool add_block(json_t *rows, json_t *lists, const tidegate_note *note, int64_t now) {
  bool is_whole = true;
  admin_owner owner;
  for (const char *at = NULL; is_whole && admin_next_owner(note, &at, &owner);) {
    json_t *row = json_object_get(lists, owner.name), *entries = json_object_get(row, "entries");
    if (owner.until <= now || (row && !json_integer_set(entries, json_integer_value(entries) + 1)))
      continue;
    row = joined(*owner.name ? json_pack("{sn ss ss sn si}", "rule", "client", owner.name,
                                         "shown_by", "list", "id", "entries", 1)
                             : admin_row(note),
                 json_pack("{so so}", "blocked_at", admin_seconds(note->at), "until",
                           admin_seconds(owner.until)));
    is_whole = !json_array_append_new(rows, row) &&
               (!*owner.name || !json_object_set(lists, owner.name, row));
  }
  return is_whole;
}

static bool add_override(json_t *rows, json_t *lists, const tidegate_note *note, int64_t now) {
  (void)lists, (void)now;
  return !json_array_append_new(
      rows,
      joined(admin_row(note),
             json_pack("{so so so}", "limit", admin_text(note->detail, strlen(note->detail)),
                       "made_at", admin_seconds(note->at), "until", admin_seconds(note->until))));
}

/* The most denied come first, or the latest. */
static json_t *list(const admin_request *request, tidegate_query_kind kind, const char *member,
                    bool (*add)(json_t *rows, json_t *lists, const tidegate_note *, int64_t now),
                    tidegate_error *error) {
  admin_notes notes = {0};
  json_t *answer = NULL;
  if (admin_notes_read(request->store, kind, &notes, error)) {
    json_t *rows = json_array(), *lists = json_object();
    bool is_whole = true;
    if (notes.count)
      qsort(notes.items, notes.count, sizeof *notes.items, compare_rows);
    for (size_t i = 0; i < notes.count; i++)
      if (admin_is_named(&notes.items[i], request->name))
        is_whole &= add(rows, lists, &notes.items[i], notes.now);
    answer = admin_answer(
        is_whole ? json_pack("{so sO}", "now", admin_seconds(notes.now), member, rows) : NULL,
        error);
    json_decref(rows);
    json_decref(lists);
  }
  admin_notes_free(&notes);
  return answer;
}

json_t *admin_top(const admin_request *request, tidegate_error *error) {
  return list(request, TIDEGATE_LIST_DENIALS, "limited", add_denial, error);
}

json_t *admin_blocks(const admin_request *request, tidegate_error *error) {
  return list(request, TIDEGATE_LIST_BLOCKS, "blocks", add_block, error);
}

json_t *admin_overrides(const admin_request *request, tidegate_error *error) {
  return list(request, TIDEGATE_LIST_OVERRIDES, "overrides", add_override, error);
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
