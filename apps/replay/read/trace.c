#include "replay/read/trace.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "replay/read/times.h"

static const char digits[] = "0123456789";

/* Spaces are part of a quoted key, but of no name or number. */
static replay_bytes trimmed(replay_bytes cell) {
  while (cell.length && cell.data[cell.length - 1] == ' ')
    cell.length--;
  while (cell.length && *cell.data == ' ')
    cell = (replay_bytes){cell.data + 1, cell.length - 1};
  return cell;
}

static bool is_word(replay_bytes cell, const char *word) {
  return cell.length == strlen(word) && strncasecmp(cell.data, word, cell.length) == 0;
}

static void find_columns(const replay_row *row, replay_header *header) {
  static const char *const names[REPLAY_COLUMNS] = {"time", "key", "cost", "timeout"};
  for (size_t column = 0; column < REPLAY_COLUMNS; column++)
    header->columns[column] = SIZE_MAX;
  for (size_t i = 0; i < row->count; i++) {
    replay_bytes name = trimmed(replay_row_cell(row, i));
    size_t column = 0;
    while (column < REPLAY_COLUMNS && !is_word(name, names[column]))
      column++;
    if (column < REPLAY_COLUMNS) {
      if (header->columns[column] != SIZE_MAX)
        header->repeated = names[column];
      header->columns[column] = i;
    } else if (name.length) {
      size_t used = strlen(header->ignored);
      snprintf(header->ignored + used, sizeof header->ignored - used, "%s\"%.*s\"",
               used ? ", " : "", (int)name.length, name.data);
    }
  }
}

bool replay_header_read(replay_header *header, const char *line, size_t length) {
  replay_row row;
  replay_row_init(&row);
  bool found = false;
  for (const char *separator = ",;\t|"; *separator && !found; separator++) {
    if (!memchr(line, *separator, length))
      continue;
    replay_row_feed(&row, *separator, line, length);
    replay_header read = {.separator = *separator, .width = row.count};
    find_columns(&row, &read);
    found =
        !row.open && read.columns[REPLAY_TIME] != SIZE_MAX && read.columns[REPLAY_KEY] != SIZE_MAX;
    if (found)
      *header = read;
    replay_row_drop(&row);
  }
  replay_row_free(&row);
  return found;
}

static bool is_blank_from(const replay_row *row, size_t first) {
  for (size_t i = first; i < row->count; i++)
    if (replay_row_cell(row, i).length)
      return false;
  return true;
}

bool replay_row_is_blank(const replay_row *row) {
  return is_blank_from(row, 0);
}

/* "1,500" and "1.500" are a thousand and a half to some, and one and a half to others. */
static bool may_have_thousands(replay_bytes cell, char mark) {
  size_t whole = strspn(cell.data, digits);
  return whole >= 1 && whole <= 3 && *cell.data != '0' && cell.length == whole + 4 &&
         cell.data[whole] == mark && strspn(cell.data + whole + 1, digits) == 3;
}

static const char ambiguous[] = "is ambiguous: write it without a thousands separator, or without "
                                "its trailing zeros";

/* A file whose separator is ";" has it because its decimal mark is the comma. */
static bool check_comma(const replay_header *header, const char *name, replay_bytes cell,
                        replay_cause *cause) {
  return header->separator == ';' || !may_have_thousands(cell, ',') ||
         replay_refuse_value(cause, name, cell,
                             "is ambiguous: write a decimal point, and no thousands separator");
}

static bool read_time(replay_bytes cell, int64_t *time, replay_cause *cause) {
  if (!cell.length)
    return replay_refuse(cause, "the time is empty");
  if (!replay_read_seconds(cell, time) && !replay_read_iso_time(cell, time))
    return replay_refuse_value(cause, "the time", cell,
                               "is neither Unix seconds, such as 1738155900.25, nor ISO 8601, "
                               "such as 2025-01-29T13:05:00Z");
  return replay_check_time(*time, cell, cause);
}

static bool read_cost(replay_bytes cell, int64_t *cost, replay_cause *cause) {
  if (!cell.length)
    return true;
  size_t whole = strspn(cell.data, digits), end = whole;
  if (cell.data[end] == '.' || cell.data[end] == ',') {
    if (may_have_thousands(cell, cell.data[end]))
      return replay_refuse_value(cause, "the cost", cell, ambiguous);
    end += 1 + strspn(cell.data + end + 1, "0");
  }
  if (!whole || end != cell.length)
    return replay_refuse_value(cause, "the cost", cell, "is not a whole number of 0 or more");
  errno = 0;
  *cost = strtoll(cell.data, NULL, 10);
  return !errno || replay_refuse_value(cause, "the cost", cell, "is too large");
}

static bool read_timeout(replay_bytes cell, int64_t *timeout, replay_cause *cause) {
  if (!cell.length || replay_read_seconds(cell, timeout))
    return true;
  if (is_word(cell, "inf") || is_word(cell, "forever")) {
    *timeout = TIDEGATE_FOREVER;
    return true;
  }
  return (!memchr(cell.data, '\0', cell.length) &&
          tidegate_duration_parse(cell.data, timeout, NULL) == TIDEGATE_OK) ||
         replay_refuse_value(cause, "the timeout", cell,
                             "is not a duration such as 2.5, 250ms or forever");
}

bool replay_trace_read(const replay_header *header, const replay_row *row, replay_entry *entry,
                       replay_cause *cause) {
  const size_t *columns = header->columns;
  if (columns[REPLAY_TIME] >= row->count || columns[REPLAY_KEY] >= row->count ||
      !is_blank_from(row, header->width)) {
    snprintf(cause->text, sizeof cause->text, "the header has %zu cells, but this row has %zu",
             header->width, row->count);
    return false;
  }
  entry->client = replay_row_cell(row, columns[REPLAY_KEY]);
  replay_bytes time = trimmed(replay_row_cell(row, columns[REPLAY_TIME]));
  replay_bytes cost = trimmed(replay_row_cell(row, columns[REPLAY_COST]));
  replay_bytes timeout = trimmed(replay_row_cell(row, columns[REPLAY_TIMEOUT]));
  return check_comma(header, "the time", time, cause) && read_time(time, &entry->time, cause) &&
         read_cost(cost, &entry->cost, cause) &&
         check_comma(header, "the timeout", timeout, cause) &&
         read_timeout(timeout, &entry->timeout, cause);
}
