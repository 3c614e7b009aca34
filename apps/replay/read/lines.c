#include "replay/read/lines.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "replay/containers.h"
#include "replay/read/entry.h"

/* Small enough to be parsed while it is still in the processor's cache. */
#define BLOCK (128 << 10)

/* An overlong line is skipped, but only so far, since a device may never end. */
#define LONGEST_SKIP (64 << 20)

struct replay_lines {
  gzFile file;
  const char *failure;
  bool ended;
  bool after_cr;
  uint64_t number;
  size_t start, end; /* the bytes not yet returned */
  size_t next_lf;    /* none comes before this, so lines that end in CR need not each search */
  char buffer[REPLAY_LONGEST_LINE + BLOCK + 1 + REPLAY_SLACK];
};

replay_lines *replay_lines_open(int descriptor) {
  replay_lines *lines = replay_array(1, sizeof *lines);
  lines->file = replay_need(gzdopen(descriptor, "rb"));
  gzbuffer(lines->file, BLOCK / 4);
  return lines;
}

static const char *foreign_format(const char *data, size_t length) {
  static const char utf16[] = "it is in UTF-16: save it as UTF-8, or pipe it through "
                              "'iconv -f UTF-16 -t UTF-8'";
  static const char packed[] = "it is compressed, but not with gzip: unpack it into a pipe, "
                               "and give - as the file";
  static const struct {
    const char *start, *advice;
  } formats[] = {
      {"\xff\xfe", utf16},
      {"\xfe\xff", utf16},
      {"\x28\xb5\x2f\xfd", packed},
      {"\xfd\x37zXZ", packed},
      {"BZh91AY", packed},
      {"PK\3\4", "it is a zip archive or a workbook: unpack it, or save it as CSV"},
  };
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
    size_t size = strlen(formats[i].start);
    if (length >= size && memcmp(data, formats[i].start, size) == 0)
      return formats[i].advice;
  }
  return NULL;
}

static void fill(replay_lines *lines) {
  lines->end -= lines->start;
  memmove(lines->buffer, lines->buffer + lines->start, lines->end);
  lines->start = lines->next_lf = 0;

  char *block = lines->buffer + lines->end;
  int count = gzread(lines->file, block, BLOCK), code = Z_OK;
  gzerror(lines->file, &code);
  if (count < 0 || code != Z_OK) {
    lines->failure = code == Z_ERRNO       ? strerror(errno)
                     : code == Z_BUF_ERROR ? "the gzip data is cut short"
                     : code == Z_MEM_ERROR ? "out of memory"
                                           : "the gzip data is damaged";
    return;
  }
  size_t length = (size_t)count;
  lines->ended = length < BLOCK;
  lines->end += length;
  if (!lines->number && block == lines->buffer)
    lines->failure = foreign_format(block, length);
}

/* The CR or LF that ends the line at `start`, or NULL. */
static const char *find_line_end(replay_lines *lines) {
  const char *buffer = lines->buffer;
  if (lines->after_cr && lines->start < lines->end) {
    lines->start += buffer[lines->start] == '\n';
    lines->after_cr = false;
  }
  size_t from = lines->next_lf > lines->start ? lines->next_lf : lines->start;
  const char *lf = memchr(buffer + from, '\n', lines->end - from);
  lines->next_lf = lf ? (size_t)(lf - buffer) : lines->end;
  const char *cr = memchr(buffer + lines->start, '\r', lines->next_lf - lines->start);
  lines->after_cr |= cr != NULL;
  return cr ? cr : lf;
}

static void trim(replay_line *line) {
  line->text[line->length] = '\0';
  /* A log that was truncated under its writer starts with NULs, and joined files each bring a
   * BOM. */
  size_t skip = 0;
  while (skip < line->length && !line->text[skip])
    skip++;
  if (line->length - skip >= 3 && memcmp(line->text + skip, "\xef\xbb\xbf", 3) == 0)
    skip += 3;
  line->text += skip;
  line->length -= skip;
}

bool replay_lines_next(replay_lines *lines, replay_line *line) {
  for (size_t skipped = 0; !lines->failure; fill(lines)) {
    const char *stop = find_line_end(lines);
    char *text = lines->buffer + lines->start;
    size_t held = lines->end - lines->start;
    if (stop || lines->ended) {
      if (!held && !skipped)
        return false;
      *line = (replay_line){text, stop ? (size_t)(stop - text) : held, ++lines->number, false};
      lines->start += line->length + (stop != NULL);
      trim(line);
      line->too_long = skipped || line->length > REPLAY_LONGEST_LINE;
      if (line->too_long)
        line->text[line->length = 0] = '\0';
      return true;
    }
    if (held > REPLAY_LONGEST_LINE) {
      skipped += held;
      lines->start = lines->end;
    }
    if (skipped > LONGEST_SKIP) {
      lines->failure = "it has no line end in 64 MiB, and a line may be " REPLAY_LONGEST_LINE_TEXT;
      break;
    }
  }
  return false;
}

const char *replay_lines_failure(const replay_lines *lines) {
  return lines->failure;
}

uint64_t replay_lines_offset(const replay_lines *lines) {
  z_off_t offset = gzoffset(lines->file);
  return offset < 0 ? 0 : (uint64_t)offset;
}

void replay_lines_close(replay_lines *lines) {
  gzclose(lines->file);
  free(lines);
}
