#include "replay/read/trace.h"

#include <ctype.h>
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
  static const char *const names[REPLAY_COLUMNS] = {"time", "key", "cost", "timeout", "duration"};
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

/* A file whose separator is ";" has it because its decimal mark is the comma. */
static bool check_comma(const replay_header *header, const char *name, replay_bytes cell,
                        replay_cause *cause) {
  return header->separator == ';' || !may_have_thousands(cell, ',') ||
         replay_refuse_value(cause, name, cell,
                             "is ambiguous: write a decimal point, and no thousands separator");
}

#define MOST_DIGITS 32

typedef struct plain_number {
  char text[3 * MOST_DIGITS];
  bool padded; /* it has zeros that the cell did not spell out */
} plain_number;

/* Spells out a number such as "1.25e+03" by moving its point, so that nothing is rounded. Any other
 * cell is returned as it is. */
static replay_bytes without_exponent(replay_bytes cell, plain_number *plain) {
  plain->padded = false;
  const char *at = cell.data;
  if (cell.length < 3 || !isdigit((unsigned char)at[0]) || isdigit((unsigned char)at[1]))
    return cell;
  const char *fraction = at + 1 + (at[1] == '.' || at[1] == ',');
  size_t count = strspn(fraction, digits);
  if (count >= MOST_DIGITS || (fraction[count] != 'e' && fraction[count] != 'E'))
    return cell;
  char *end;
  long exponent = strtol(fraction + count + 1, &end, 10);
  if (end != cell.data + cell.length || !isdigit((unsigned char)end[-1]) ||
      exponent <= -MOST_DIGITS || exponent >= MOST_DIGITS)
    return cell;

  char *text = memset(plain->text, '0', sizeof plain->text), *first = text + MOST_DIGITS;
  *first = *at;
  memcpy(first + 1, fraction, count);
  char *point = first + 1 + exponent;
  memmove(text, text + 1, (size_t)(point - text - 1));
  point[-1] = '.';
  text[sizeof plain->text - 1] = '\0';
  plain->padded = exponent > (long)count;
  return (replay_bytes){text, sizeof plain->text - 1};
}

static bool read_time(replay_bytes cell, int64_t *time, replay_cause *cause) {
  if (!cell.length)
    return replay_refuse(cause, "the time is empty");
  plain_number plain;
  bool is_number = replay_read_seconds(without_exponent(cell, &plain), time);
  if (plain.padded && *time >= 1000000 * TIDEGATE_SECOND)
    return replay_refuse_value(cause, "the time", cell,
                               "has lost its last digits: save the column as plain numbers");
  if (!is_number && !replay_read_iso_time(cell, time))
    return replay_refuse_value(cause, "the time", cell,
                               "is neither Unix seconds, such as 1738155900.25, nor ISO 8601, "
                               "such as 2025-01-29T13:05:00Z");
  return replay_check_time(*time, cell, cause);
}

static bool read_cost(replay_bytes cell, int64_t *cost, replay_cause *cause) {
  if (!cell.length)
    return true;
  plain_number plain;
  replay_bytes number = without_exponent(cell, &plain);
  size_t whole = strspn(number.data, digits), end = whole;
  if (number.data[end] == '.' || number.data[end] == ',') {
    if (may_have_thousands(number, number.data[end]))
      return replay_refuse_value(cause, "the cost", cell,
                                 "is ambiguous: write it with no thousands separator or fraction");
    end += 1 + strspn(number.data + end + 1, "0");
  }
  if (!whole || end != number.length)
    return replay_refuse_value(cause, "the cost", cell, "is not a whole number of 0 or more");
  errno = 0;
  *cost = strtoll(number.data, NULL, 10);
  return !errno || replay_refuse_value(cause, "the cost", cell, "is too large");
}

static bool read_length(const char *name, replay_bytes cell, int64_t *timeout,
                        replay_cause *cause) {
  plain_number plain;
  if (!cell.length || replay_read_seconds(without_exponent(cell, &plain), timeout))
    return true;
  if (is_word(cell, "inf") || is_word(cell, "forever")) {
    *timeout = TIDEGATE_FOREVER;
    return true;
  }
  return (!memchr(cell.data, '\0', cell.length) &&
          tidegate_duration_parse(cell.data, timeout, NULL) == TIDEGATE_OK) ||
         replay_refuse_value(cause, name, cell, "is not a duration such as 2.5, 250ms or forever");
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
  replay_bytes duration = trimmed(replay_row_cell(row, columns[REPLAY_DURATION]));
  return check_comma(header, "the time", time, cause) && read_time(time, &entry->time, cause) &&
         read_cost(cost, &entry->cost, cause) &&
         check_comma(header, "the timeout", timeout, cause) &&
         read_length("the timeout", timeout, &entry->timeout, cause) &&
         check_comma(header, "the duration", duration, cause) &&
         read_length("the duration", duration, &entry->duration, cause);
}
