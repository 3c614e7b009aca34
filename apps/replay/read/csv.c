#include "replay/read/csv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/containers.h"

static void add_cell(void *data, size_t length, void *context) {
  replay_row *row = context;
  size_t used = row->count ? row->ends[row->count - 1] : 0;
  row->text = replay_reserve(row->text, &row->text_room, used + length + 1, 1);
  if (length)
    memcpy(row->text + used, data, length);
  row->text[used + length] = '\0';
  row->ends = replay_reserve(row->ends, &row->end_room, row->count + 1, sizeof *row->ends);
  row->ends[row->count++] = used + length + 1;
}

static void end_row(int line_end, void *context) {
  (void)line_end;
  replay_row *row = context;
  row->open = false;
}

static void *reallocate(void *data, size_t size) {
  return replay_need(realloc(data, size));
}

static int is_never(unsigned char byte) {
  (void)byte;
  return 0;
}

void replay_row_init(replay_row *row) {
  *row = (replay_row){0};
  csv_init(&row->parser, 0);
  csv_set_realloc_func(&row->parser, reallocate);
  csv_set_blk_size(&row->parser, 1 << 16);
}

void replay_row_keep_spaces(replay_row *row, bool keeps) {
  csv_set_space_func(&row->parser, keeps ? is_never : NULL);
}

bool replay_row_feed(replay_row *row, char separator, const char *line, size_t length) {
  if (!row->open)
    row->count = 0;
  /* A stray quote within a line is only a character. But one that was never closed would swallow
   * the rows up to the next, so a row of several lines has to be well formed. */
  csv_set_opts(&row->parser, CSV_REPALL_NL | (row->open ? CSV_STRICT : 0));
  csv_set_delim(&row->parser, (unsigned char)separator);
  csv_set_term_func(&row->parser, is_never); /* lines are already split */
  row->open = true;
  if (csv_parse(&row->parser, line, length, add_cell, end_row, row) != length) {
    replay_row_drop(row);
    return false;
  }
  csv_set_term_func(&row->parser, NULL);
  csv_parse(&row->parser, "\n", 1, add_cell, end_row, row);
  return true;
}

void replay_row_drop(replay_row *row) {
  csv_fini(&row->parser, NULL, NULL, NULL);
  row->open = false;
  row->count = 0;
}

replay_bytes replay_row_cell(const replay_row *row, size_t index) {
  if (index >= row->count)
    return (replay_bytes){"", 0};
  size_t start = index ? row->ends[index - 1] : 0;
  return (replay_bytes){row->text + start, row->ends[index] - start - 1};
}

void replay_row_free(replay_row *row) {
  csv_free(&row->parser);
  free(row->ends);
  free(row->text);
}

/* ---- Rows, by the names in the header ---- */

static void name_columns(replay_record *table, const replay_row *row) {
  for (size_t i = 0; i < row->count; i++) {
    const char *name = replay_row_cell(row, i).data;
    name += strspn(name, " ");
    size_t length = strlen(name);
    while (length && name[length - 1] == ' ')
      length--;
    replay_record_add(table, replay_record_name(table, name, length), (replay_bytes){"", 0});
  }
  replay_record_recognise(table);
  table->preset = table->preset->is_wrapper ? REPLAY_USUAL : table->preset;
}

static bool is_time(replay_record *table, size_t column) {
  replay_role role = replay_record_meaning(table, table->fields[column].name)->role;
  return role >= REPLAY_TIME && role <= REPLAY_DATE;
}

bool replay_table_read_header(replay_record *table, replay_bytes line) {
  replay_row row;
  replay_row_init(&row);
  size_t widest = 0;
  for (const char *separator = REPLAY_SEPARATORS; *separator; separator++) {
    replay_record read = {.choices = table->choices, .kind = "csv", .separator = *separator};
    if (replay_row_feed(&row, *separator, line.data, line.length) && !row.open &&
        row.count > widest)
      name_columns(&read, &row);
    replay_row_drop(&row);
    size_t column = 0;
    while (column < read.count && !is_time(&read, column))
      column++;
    if (column < read.count && replay_record_is_wanted(&read)) {
      widest = read.count;
      replay_record earlier = *table;
      *table = read;
      read = earlier;
    }
    replay_record_free(&read);
  }
  replay_row_free(&row);
  return widest > 0;
}

const char *replay_table_repeated(replay_record *table) {
  bool is_taken[REPLAY_ROLES][256] = {0};
  unsigned chosen = 0;
  for (const replay_field *field = table->fields; field < table->fields + table->count; field++) {
    const replay_meaning *meaning = replay_record_meaning(table, field->name);
    bool *place = &is_taken[meaning->role][meaning->rank];
    if ((*place && meaning->role && meaning->role <= REPLAY_DURATION) || chosen & meaning->chosen)
      return replay_record_spelling(table, field->name);
    *place = true;
    chosen |= meaning->chosen;
  }
  return NULL;
}

static replay_bytes without_spaces(replay_bytes cell) {
  while (cell.length && strchr(" \t", cell.data[cell.length - 1]) && cell.data[cell.length - 1])
    cell.length--;
  size_t blanks = cell.length ? strspn(cell.data, " \t") : 0;
  return (replay_bytes){cell.data + blanks, cell.length - blanks};
}

static bool is_blank_from(const replay_row *row, size_t first) {
  for (size_t i = first; i < row->count; i++)
    if (without_spaces(replay_row_cell(row, i)).length)
      return false;
  return true;
}

bool replay_row_is_blank(const replay_row *row) {
  return is_blank_from(row, 0);
}

bool replay_table_read_row(replay_record *table, const replay_row *row, replay_cause *cause) {
  bool fits = is_blank_from(row, table->count);
  for (size_t i = 0; i < table->count; i++) {
    const replay_meaning *meaning = replay_record_meaning(table, table->fields[i].name);
    bool is_key =
        meaning->role == REPLAY_KEY || (!meaning->role && meaning->chosen & 1 << REPLAY_CHOSEN_KEY);
    table->fields[i].value =
        is_key ? replay_row_cell(row, i) : without_spaces(replay_row_cell(row, i));
    fits &= i < row->count ||
            !(meaning->chosen || meaning->role == REPLAY_TIME || meaning->role == REPLAY_KEY);
  }
  if (!fits)
    snprintf(cause->text, sizeof cause->text, "the header has %zu cells, but this row has %zu",
             table->count, row->count);
  return fits;
}
