/* CSV traces, with the columns time and key, and optionally cost, timeout and duration. */
#ifndef REPLAY_READ_TRACE_H
#define REPLAY_READ_TRACE_H

#include "replay/read/csv_row.h"
#include "replay/read/entry.h"

enum { REPLAY_TIME, REPLAY_KEY, REPLAY_COST, REPLAY_TIMEOUT, REPLAY_DURATION, REPLAY_COLUMNS };

typedef struct replay_header {
  char separator;                 /* 0 if there is no header */
  size_t width;                   /* in cells */
  size_t columns[REPLAY_COLUMNS]; /* each one's cell, or SIZE_MAX */
  const char *repeated;           /* the name of a column that is there twice, or NULL */
  char ignored[200];              /* the names of the other columns */
} replay_header;

/* Returns false, and leaves `header` alone, if the line is not a header. */
bool replay_header_read(replay_header *header, const char *line, size_t length);

/* Whether every cell is empty. */
bool replay_row_is_blank(const replay_row *row);

bool replay_trace_read(const replay_header *header, const replay_row *row, replay_entry *entry,
                       replay_cause *cause);

#endif
