#include "replay/read/record.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LONGEST_NAME 255

/* As in "latency_ms" or "time (us)". */
static int8_t unit_of(const char *name) {
  size_t length = strlen(name);
  length -= length && name[length - 1] == ')';
  static const char *const units[] = {"ms", "us", "ns"};
  for (int8_t i = 0; i < 3 && length > 3; i++)
    if (!isalpha((unsigned char)name[length - 3]) && !strncasecmp(name + length - 2, units[i], 2))
      return (int8_t)(3 * (i + 1));
  return -1;
}

uint32_t replay_record_name(replay_record *record, const char *name, size_t length) {
  char text[LONGEST_NAME + 1];
  length = length < LONGEST_NAME ? length : LONGEST_NAME;
  memcpy(text, name, length);
  text[length] = '\0';
  uint32_t known = record->names.count, id = replay_set_add(&record->names, text, length + 1);
  if (id < known)
    return id;
  uint8_t preset = 0;
  while (preset < REPLAY_PRESETS - 1 && !replay_find_name(replay_presets[preset].signs, text))
    preset++;
  record->meanings = replay_reserve(record->meanings, &record->meaning_room, (size_t)id + 1,
                                    sizeof *record->meanings);
  record->meanings[id] = (replay_meaning){.sign_of = preset, .digits = unit_of(text)};
  return id;
}

const char *replay_record_spelling(const replay_record *record, uint32_t name) {
  return replay_set_get(&record->names, name).data;
}

void replay_record_recognise(replay_record *record) {
  size_t first = REPLAY_PRESETS - 1;
  for (size_t i = 0; i < record->count; i++)
    if (record->meanings[record->fields[i].name].sign_of < first)
      first = record->meanings[record->fields[i].name].sign_of;
  record->preset = &replay_presets[first];
  for (size_t i = 0; record->choices->preset && i < REPLAY_PRESETS; i++)
    if (!record->preset->is_wrapper && replay_presets[i].signs &&
        replay_find_name(replay_presets[i].name, record->choices->preset))
      record->preset = &replay_presets[i];
}

bool replay_record_is_wanted(const replay_record *record) {
  const char *named = record->choices->preset;
  return !named || !strcasecmp(named, record->kind) ||
         replay_find_name(record->preset->name, named);
}

/* Empty unless the field is a request's header. */
static replay_bytes header_in(const replay_preset *preset, const char *name) {
  const char *prefix = preset->header_prefix ? preset->header_prefix : REPLAY_USUAL->header_prefix;
  if (!strncasecmp(name, prefix, strlen(prefix)))
    return (replay_bytes){name + strlen(prefix), strlen(name) - strlen(prefix)};
  return strncasecmp(name, "cs(", 3) ? (replay_bytes){name, 0}
                                     : (replay_bytes){name + 3, strcspn(name + 3, ")")};
}

static bool find_role(const replay_preset *preset, const char *name, replay_meaning *meaning) {
  for (int role = 1; role < REPLAY_ROLES; role++) {
    int place = replay_find_name(preset->fields[role], name);
    if (place) {
      meaning->role = (uint8_t)role;
      meaning->rank = (uint8_t)(place + (preset == REPLAY_USUAL ? 100 : 0));
      return true;
    }
  }
  return false;
}

/* A field that the user chose takes its role from all others. */
static void obey(const replay_choices *choices, replay_meaning *meaning) {
  bool is_time = meaning->role >= REPLAY_TIME && meaning->role <= REPLAY_END;
  if (meaning->chosen & 1 << REPLAY_CHOSEN_TIME)
    meaning->role = is_time ? meaning->role : REPLAY_TIME;
  else if (meaning->chosen & 1 << REPLAY_CHOSEN_DATE)
    meaning->role = REPLAY_DATE;
  else if (meaning->chosen & 1 << REPLAY_CHOSEN_DURATION)
    meaning->role = REPLAY_DURATION;
  else if ((is_time && choices->fields[REPLAY_CHOSEN_TIME]) ||
           (meaning->role == REPLAY_DATE && choices->fields[REPLAY_CHOSEN_DATE]) ||
           (meaning->role == REPLAY_DURATION && choices->fields[REPLAY_CHOSEN_DURATION]) ||
           (meaning->role == REPLAY_KEY && choices->fields[REPLAY_CHOSEN_KEY]) ||
           (meaning->role == REPLAY_COST && choices->fields[REPLAY_CHOSEN_COST]))
    meaning->role = REPLAY_UNUSED;
}

void replay_record_define(replay_record *record, uint32_t id) {
  const char *name = replay_record_spelling(record, id);
  replay_meaning *meaning = &record->meanings[id];
  *meaning = (replay_meaning){
      .under = record->preset, .sign_of = meaning->sign_of, .digits = meaning->digits};
  if (!find_role(record->preset, name, meaning))
    find_role(REPLAY_USUAL, name, meaning);

  replay_bytes header = header_in(record->preset, name);
  if (meaning->role == REPLAY_AGENT || meaning->role == REPLAY_REFERER)
    header = meaning->role == REPLAY_AGENT ? (replay_bytes){"User-Agent", 10}
                                           : (replay_bytes){"Referer", 7};
  if (replay_is_name(header, "X-Forwarded-For"))
    meaning->role = REPLAY_FORWARDED;
  if (header.length) {
    char *text = replay_need(strndup(header.data, header.length));
    meaning->header = 1 + replay_set_add(&record->headers, text, strlen(text) + 1);
    free(text);
  }
  for (int i = 0; i < REPLAY_MOST_CHOSEN; i++) {
    const char *chosen = record->choices->fields[i];
    if (chosen && (replay_is_name((replay_bytes){name, strlen(name)}, chosen) ||
                   (header.length && replay_is_name(header, chosen))))
      meaning->chosen |= (uint16_t)(1 << i);
  }
  obey(record->choices, meaning);
}

void replay_record_free(replay_record *record) {
  free(record->fields);
  free(record->meanings);
  replay_set_free(&record->names);
  replay_set_free(&record->headers);
}
