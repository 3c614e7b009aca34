/* Says how a file that could not be read might be. */
#include "replay/read/input.h"

#include <stdio.h>
#include <string.h>

#include "common/message.h"
#include "replay/read/csv.h"
#include "replay/read/values.h"

#define LONGEST_QUOTE 300

replay_cause replay_list_fields(replay_record *record, bool unused_only) {
  replay_cause list = {0};
  for (const replay_field *field = record->fields; field < record->fields + record->count;
       field++) {
    const replay_meaning *meaning = replay_record_meaning(record, field->name);
    const char *name = replay_record_spelling(record, field->name);
    size_t used = strlen(list.text);
    if (*name && !(unused_only && (meaning->role || meaning->chosen)))
      snprintf(list.text + used, sizeof list.text - used, "%s\"%s\"", used ? ", " : "", name);
  }
  return list;
}

static void advise_fields(replay_record *record) {
  const char *time = "FIELD";
  for (size_t i = record->count; i-- > 0;) {
    int64_t value;
    if (replay_read_time(record->fields[i].value, -1, &(replay_timing){0}, 0, &value,
                         &(replay_cause){0}) &&
        value > YEAR_1980)
      time = replay_record_spelling(record, record->fields[i].name);
  }
  const char *named = record->choices->fields[REPLAY_CHOSEN_TIME];
  if (named && strchr(named, ':'))
    app_say("--time %s was taken for a field's name, since a unit is s, ms, us or ns", named);
  const char *quote = strchr(time, ' ') ? "'" : "";
  app_say("name the time and the client with --time %s%s%s --key FIELD. The fields are %s", quote,
          time, quote, replay_list_fields(record, false).text);
}

/* Takes the first line for a header, if the second has as many cells. */
static bool advise_columns(const replay_choices *choices, const char *first, const char *second) {
  replay_record table = {.choices = choices, .preset = REPLAY_USUAL};
  replay_row names, values;
  replay_row_init(&names);
  replay_row_init(&values);
  for (const char *separator = REPLAY_SEPARATORS; *separator && !table.count; separator++) {
    replay_row_drop(&names);
    replay_row_drop(&values);
    replay_row_feed(&names, *separator, first, strlen(first));
    replay_row_feed(&values, *separator, second, strlen(second));
    for (size_t i = 0; names.count > 1 && names.count == values.count && i < names.count; i++) {
      replay_bytes name = replay_row_cell(&names, i);
      replay_record_add(&table, replay_record_name(&table, name.data, name.length),
                        replay_row_cell(&values, i));
    }
  }
  bool is_table = table.count && !strpbrk(first, "[:");
  if (is_table)
    advise_fields(&table);
  replay_row_free(&names);
  replay_row_free(&values);
  replay_record_free(&table);
  return is_table;
}

void replay_advise(const replay_choices *choices, const char *first, const char *second) {
  app_say("its first line is: %.*s%s", LONGEST_QUOTE, first,
          strlen(first) > LONGEST_QUOTE ? "..." : "");
  replay_log log = {.record.choices = choices};
  replay_record *record =
      replay_log_read(&log, (replay_bytes){first, strlen(first)}, &(replay_cause){0});
  if (record && record->count)
    advise_fields(record);
  else if (!strcmp(first, "[") || !strncmp(first, "[{", 2))
    app_say("it is one JSON array: pipe it through jq -c '.[]' for an object on each line");
  else if (choices->pattern)
    app_say("--format was read as: %s", choices->pattern);
  else if (!advise_columns(choices, first, second))
    app_say("give --format the log_format or LogFormat that wrote it, or a pattern in that style, "
            "such as --format '$time_iso8601 $remote_addr $request_uri'");
  replay_log_free(&log);
}
