#include "replay/read/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "replay/format.h"
#include "replay/progress.h"
#include "replay/read/access_log.h"
#include "replay/read/json_log.h"
#include "replay/read/lines.h"
#include "replay/read/trace.h"

#define NAMED_LINES 5

typedef struct file {
  replay_input *input;
  const char *name;
  size_t first_note;
  uint64_t requests, keyless, unreadable, named;
  int64_t tick;
  replay_cause failure; /* empty unless the whole file has to be given up */

  replay_access_log access_log;
  replay_json_log json_log;
  replay_header header;
  replay_row row;
  uint64_t row_line; /* where the row began */
  size_t row_length;
} file;

static void skip_lines(file *in, uint64_t first, uint64_t last, const char *cause) {
  in->unreadable += last - first + 1;
  if (in->named++ >= NAMED_LINES)
    return;
  if (first == last)
    replay_note(in->input->notes, "%s:%" PRIu64 ": %s", in->name, first, cause);
  else
    replay_note(in->input->notes, "%s:%" PRIu64 "-%" PRIu64 ": %s", in->name, first, last, cause);
}

static bool add_request(file *in, const replay_entry *entry, replay_cause *cause) {
  if (in->input->requests + in->requests == REPLAY_MOST_REQUESTS)
    replay_refuse(&in->failure, "a replay can hold 2,000,000,000 requests");
  if (!in->input->add(in->input->context, entry, cause))
    return false;
  in->requests++;
  in->keyless += entry->client.length == 0;
  while (entry->time % in->tick)
    in->tick = in->tick == MINUTE ? TIDEGATE_SECOND : in->tick / 10;
  return true;
}

/* A header may come again further down, where files were joined. */
static bool take_header(file *in, const replay_line *line) {
  bool first = !in->header.separator;
  if (!replay_header_read(&in->header, line->text, line->length))
    return false;
  if (in->header.repeated)
    snprintf(in->failure.text, sizeof in->failure.text,
             "the header on line %" PRIu64 " has two columns named %s", line->number,
             in->header.repeated);
  if (first && in->unreadable) {
    replay_notes_cut(in->input->notes, in->first_note);
    replay_note(in->input->notes, "%s: took %s above the header for a title", in->name,
                replay_counted(in->unreadable, "line").text);
    in->unreadable = in->named = 0;
  }
  if (first && *in->header.ignored)
    replay_note(in->input->notes,
                "%s: only time, key, cost, timeout and duration are read, and not %s", in->name,
                in->header.ignored);
  return true;
}

static void drop_open_row(file *in, uint64_t last_line) {
  skip_lines(in, in->row_line, last_line, "a quote is not closed");
  replay_row_drop(&in->row);
}

static void read_trace_line(file *in, const replay_line *line) {
  if (!in->row.open) {
    in->row_line = line->number;
    in->row_length = 0;
  }
  in->row_length += line->length + 1;
  if (!replay_row_feed(&in->row, in->header.separator, line->text, line->length) ||
      (in->row.open && in->row_length > REPLAY_LONGEST_LINE)) {
    drop_open_row(in, line->number);
    return;
  }
  if (in->row.open || replay_row_is_blank(&in->row))
    return;
  replay_entry entry = REPLAY_BLANK_ENTRY;
  replay_cause cause;
  if (replay_trace_read(&in->header, &in->row, &entry, &cause) && add_request(in, &entry, &cause))
    return;
  if (in->row_line != line->number || !take_header(in, line))
    skip_lines(in, in->row_line, line->number, cause.text);
}

static void read_log_line(file *in, const replay_line *line) {
  const char *start = line->text;
  while (*start == ' ' || *start == '\t')
    start++;
  if (start == line->text + line->length)
    return;
  replay_entry entry = REPLAY_BLANK_ENTRY;
  replay_cause cause;
  bool http = in->input->http;
  bool read =
      *start == '{'
          ? replay_json_log_read(&in->json_log, line->text, line->length, http, &entry, &cause)
          : replay_access_log_read(&in->access_log, line->text, line->length, http, &entry, &cause);
  if (read ? !add_request(in, &entry, &cause) : in->requests || !take_header(in, line))
    skip_lines(in, line->number, line->number, cause.text);
}

static void read_lines(file *in, int descriptor) {
  struct stat status;
  bool sized = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  replay_lines *lines = replay_lines_open(descriptor);
  replay_line line = {0};
  while (!*in->failure.text && replay_lines_next(lines, &line)) {
    if (line.too_long) {
      if (in->row.open)
        drop_open_row(in, line.number - 1);
      skip_lines(in, line.number, line.number, "the line is longer than " REPLAY_LONGEST_LINE_TEXT);
    } else if (in->header.separator) {
      read_trace_line(in, &line);
    } else {
      read_log_line(in, &line);
    }
    if (line.number % 8192 == 0)
      replay_progress("reading", in->name, in->requests, replay_lines_offset(lines),
                      sized ? (uint64_t)status.st_size : 0);
  }
  if (in->row.open)
    drop_open_row(in, line.number);
  if (replay_lines_failure(lines))
    replay_refuse(&in->failure, replay_lines_failure(lines));
  replay_lines_close(lines);
  replay_progress_clear();
}

bool replay_input_read(replay_input *input, int descriptor, const char *name) {
  file in = {.input = input, .name = name, .first_note = input->notes->count, .tick = MINUTE};
  replay_row_init(&in.row);
  read_lines(&in, descriptor);
  replay_row_free(&in.row);
  replay_json_log_free(&in.json_log);

  if (*in.failure.text) {
    app_say("cannot read %s: %s", name, in.failure.text);
    return false;
  }
  if (in.keyless)
    replay_note(input->notes, "%s: the key is empty in %s, and all such count as one client", name,
                replay_counted(in.keyless, "row").text);
  if (in.unreadable)
    replay_note(input->notes, "%s: left out %s that could not be read", name,
                replay_counted(in.unreadable, "line").text);
  if (!in.requests) {
    replay_notes_print(input->notes);
    app_say("%s has no %s", name, in.unreadable ? "readable request" : "requests");
    return false;
  }
  input->requests += in.requests;
  input->unreadable += in.unreadable;
  /* A handful of times can all fall on the minute by chance. */
  if (in.tick == MINUTE && in.requests < 10)
    in.tick = TIDEGATE_SECOND;
  if (in.tick > input->tick)
    input->tick = in.tick;
  return true;
}

const char *replay_input_name(const char *path) {
  return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool replay_input_read_path(replay_input *input, const char *path) {
  int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    app_say("cannot open %s: %s", replay_input_name(path), strerror(errno));
    return false;
  }
  return replay_input_read(input, descriptor, replay_input_name(path));
}
