#include "replay/read/csv_row.h"

#include <stdlib.h>
#include <string.h>

#include "replay/memory.h"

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
