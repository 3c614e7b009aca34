/* Reads a line by a pattern in the syntax of nginx's log_format. Presets have three things more:
 * $_ is a field with no name, ${name shape} says what a field looks like, and what follows $? may
 * be missing or different. Text after the pattern's end is ignored. */
#ifndef TIDEGATE_REPLAY_READ_PATTERN_H
#define TIDEGATE_REPLAY_READ_PATTERN_H

#include "replay/read/entry.h"
#include "replay/read/record.h"

typedef struct replay_pattern replay_pattern;

/* For that record, whose preset must be set. With `of_words`, a field that is not in quotes or
 * brackets has no space. NULL, with the cause, if no line could be read by it. */
replay_pattern *replay_pattern_open(const char *text, bool of_words, replay_record *record,
                                    replay_cause *cause);

/* Replaces the record's fields, which then point into the line. REPLAY_SLACK bytes after the line
 * must be readable. */
bool replay_pattern_match(const replay_pattern *pattern, replay_bytes line, replay_record *record);

void replay_pattern_close(replay_pattern *pattern);

/* ---- directive.c ---- */

/* Makes a pattern of nginx's log_format or Apache's LogFormat, as a configuration has it. */

/* `text` is the whole directive, its quoted strings, or their content. Sets `time_format` as in
 * replay_choices, if the format has one of its own. The caller frees both. */
char *replay_directive_read(const char *text, char **time_format);

#endif
