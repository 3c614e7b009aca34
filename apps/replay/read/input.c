#include "replay/read/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/message.h"
#include "replay/format.h"
#include "replay/notes.h"
#include "replay/read/csv.h"
#include "replay/read/lines.h"
#include "replay/read/request.h"

#define NAMED_LINES 5

typedef struct file {
  replay_input *input;
  const char *name;
  size_t first_note;
  uint64_t requests, keyless, unreadable, named;
  int64_t tick, last_time;
  bool has_forwarded;
  replay_cause failure; /* empty unless the whole file has to be given up */

  char *first_lines[2]; /* for a refusal */

  replay_maker maker;
  replay_log log;
  replay_record table; /* has a separator once there is a header */
  replay_cause fields; /* the names that the first request has */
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

static bool add_request(file *in, replay_record *record, replay_cause *cause) {
  replay_entry entry = REPLAY_BLANK_ENTRY;
  if (!replay_make_request(&in->maker, record, &entry, cause))
    return false;
  if (!in->requests)
    in->fields = replay_list_fields(record, false);
  if (in->input->requests + in->requests == REPLAY_MOST_REQUESTS)
    replay_refuse(&in->failure, "a replay can hold 2,000,000,000 requests");
  if (!in->input->add(in->input->context, &entry, cause))
    return false;
  in->requests++;
  in->has_forwarded |= entry.forwarded_for.length > 0;
  in->keyless += !entry.client.length && !entry.has_no_key;
  while (entry.time != in->last_time && entry.time % in->tick)
    in->tick = in->tick == MINUTE ? TIDEGATE_SECOND : in->tick / 10;
  in->last_time = entry.time;
  return true;
}

/* Where the header has spaces around its names, the rows have them only for their looks too. */
static bool is_padded(const replay_line *line, char separator) {
  return strstr(line->text, (char[]){separator, ' ', '\0'}) ||
         strstr(line->text, (char[]){' ', separator, '\0'}) || *line->text == ' ' ||
         line->text[line->length - 1] == ' ';
}

/* A header may come again further down, where files were joined. */
static bool take_header(file *in, const replay_line *line) {
  bool first = !in->requests;
  if (!replay_table_read_header(&in->table, (replay_bytes){line->text, line->length}))
    return false;
  const char *repeated = replay_table_repeated(&in->table);
  if (repeated)
    snprintf(in->failure.text, sizeof in->failure.text,
             "the header on line %" PRIu64 " has two columns named %.100s", line->number, repeated);
  replay_row_keep_spaces(&in->row, !is_padded(line, in->table.separator));
  if (first)
    replay_notes_cut(in->input->notes, in->first_note);
  if (first && in->unreadable) {
    replay_note(in->input->notes, "%s: took %s above the header for a title", in->name,
                replay_counted(in->unreadable, "line").text);
    in->unreadable = in->named = 0;
  }
  replay_cause unused = replay_list_fields(&in->table, true);
  if (first && *unused.text && !in->table.preset->name)
    replay_note(in->input->notes,
                "%s: columns are read by their usual names or by --key and --cost, and not %s",
                in->name, unused.text);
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
  if (!replay_row_feed(&in->row, in->table.separator, line->text, line->length) ||
      (in->row.open && in->row_length > REPLAY_LONGEST_LINE)) {
    drop_open_row(in, line->number);
    return;
  }
  if (in->row.open || replay_row_is_blank(&in->row))
    return;
  replay_cause cause;
  if (replay_table_read_row(&in->table, &in->row, &cause) && add_request(in, &in->table, &cause))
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
  /* Most logs have no X-Forwarded-For, and the way to it is half of a line's time. */
  in->log.record.is_brief = !in->input->http && !in->input->follows_proxies && !in->has_forwarded &&
                            in->requests > 1000 && in->requests % 61;
  replay_cause cause;
  const char *named = in->input->choices->preset;
  bool had_sshd = in->log.sshd.is_met, is_csv = named && !strcasecmp(named, "csv");
  if (is_csv)
    replay_refuse(&cause, "it is no header with a column for the time, which --format csv needs");
  replay_record *record =
      is_csv ? NULL : replay_log_read(&in->log, (replay_bytes){line->text, line->length}, &cause);
  if (in->log.sshd.is_met && !had_sshd) { /* so the lines above were other programs' */
    replay_notes_cut(in->input->notes, in->first_note);
    in->unreadable = in->named = 0;
  }
  bool is_read = record || (!in->requests && !in->input->choices->pattern && *start != '{' &&
                            take_header(in, line));
  for (unsigned i = 0; is_read && record && record->count && i <= record->repeats; i++)
    is_read = add_request(in, record, &cause);
  if (!is_read)
    skip_lines(in, line->number, line->number, cause.text);
}

/* Unless the year is given, the file began within a year before it was last written. */
static replay_timing start_timing(const replay_input *input, time_t written) {
  int year = input->choices->year;
  int64_t from =
      !year ? (int64_t)written * TIDEGATE_SECOND - 363 * DAY
      : input->last_dated
          ? input->last_dated - 182 * DAY
          : (int64_t)timegm(&(struct tm){.tm_year = year - 1900, .tm_mday = 1}) * TIDEGATE_SECOND;
  return (replay_timing){.format = input->choices->time_format, .year_from = from, .digits = -1};
}

static void read_lines(file *in, int descriptor) {
  struct stat status;
  bool sized = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  in->maker.timing = start_timing(in->input, sized ? status.st_mtime : time(NULL));
  replay_lines *lines = replay_lines_open(descriptor);
  replay_line line = {0};
  while (!*in->failure.text && replay_lines_next(lines, &line)) {
    if (!in->first_lines[1] && line.length && *line.text != '#')
      in->first_lines[in->first_lines[0] != NULL] =
          memcpy(replay_array(line.length + 1 + REPLAY_SLACK, 1), line.text, line.length);
    if (line.too_long) {
      if (in->row.open)
        drop_open_row(in, line.number - 1);
      skip_lines(in, line.number, line.number, "the line is longer than " REPLAY_LONGEST_LINE_TEXT);
    } else if (in->table.separator) {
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

/* A misspelt field would otherwise leave its default in place. */
static bool has_chosen_fields(const file *in) {
  static const char *const options[] = {"time", "time", "key", "duration", "cost"};
  for (int i = 0; i < REPLAY_MOST_CHOSEN; i++) {
    const char *name = in->input->choices->fields[i];
    if (name && !(in->maker.chosen >> i & 1)) {
      app_say("%s has no field \"%s\" for --%s. Its fields are %s", in->name, name,
              options[i < REPLAY_CHOSEN_COST ? i : REPLAY_CHOSEN_COST], in->fields.text);
      return false;
    }
  }
  return true;
}

/* The report says these too, but they could change all its figures. */
static void note_choices(const file *in) {
  const replay_input *input = in->input;
  if (!in->requests)
    return;
  const replay_source *source =
      (const replay_source *)replay_set_get(&input->sources, input->sources.count - 1).data;
  bool is_a_traces = in->table.separator && !strcasecmp(source->time, "time"); /* so in seconds */
  if (in->maker.timing.digits == 0 && in->last_time < YEAR_1980 && !is_a_traces)
    replay_note(input->notes,
                "%s: the times are small numbers, and were taken as seconds: give --time %s:ms, or "
                ":s, :us or :ns",
                in->name, source->time);
  if (!in->maker.has_keys && !in->table.separator && !input->choices->is_global)
    replay_note(input->notes,
                "%s: all requests count as one client. To name the client, give --key one of %s",
                in->name, in->fields.text);
}

static bool account(file *in) {
  replay_input *input = in->input;
  const char *name = in->name;
  if (*in->failure.text) {
    app_say("cannot read %s: %s", name, in->failure.text);
    return false;
  }
  if (in->keyless)
    replay_note(input->notes, "%s: the key is empty in %s, and all such count as one client", name,
                replay_counted(in->keyless, "row").text);
  note_choices(in);
  if (in->maker.without_units)
    replay_note(input->notes,
                "%s: durations are whole numbers, which may be in any unit, so they were not used "
                "and times are those at which requests ended: give --duration FIELD:ms, or :s, :us "
                "or :ns",
                name);
  if (in->unreadable)
    replay_note(input->notes, "%s: left out %s that could not be read", name,
                replay_counted(in->unreadable, "line").text);
  if (!in->requests) {
    replay_notes_print(input->notes);
    app_say("%s has no %s", name, in->unreadable ? "readable request" : "requests");
    if (in->unreadable && in->first_lines[0] && !in->table.separator)
      replay_advise(input->choices, in->first_lines[0],
                    in->first_lines[1] ? in->first_lines[1] : "");
    return false;
  }
  input->requests += in->requests;
  input->last_dated = in->maker.timing.last_dated;
  input->unreadable += in->unreadable;
  /* A handful of times can all fall on the minute by chance. */
  if (in->tick == MINUTE && in->requests < 10)
    in->tick = TIDEGATE_SECOND;
  if (in->tick > input->tick)
    input->tick = in->tick;
  return has_chosen_fields(in);
}

bool replay_input_read(replay_input *input, int descriptor, const char *name) {
  file in = {.input = input,
             .name = name,
             .first_note = input->notes->count,
             .tick = MINUTE,
             .maker = {.follows_proxies = input->follows_proxies,
                       .http = input->http,
                       .sources = &input->sources},
             .log.record.choices = input->choices,
             .table.choices = input->choices};
  replay_row_init(&in.row);
  read_lines(&in, descriptor);
  bool is_read = account(&in);
  replay_row_free(&in.row);
  replay_log_free(&in.log);
  replay_record_free(&in.table);
  replay_maker_free(&in.maker);
  free(in.first_lines[0]);
  free(in.first_lines[1]);
  return is_read;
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
