#include "replay/notes.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tidegate.h>

#include "common/message.h"
#include "replay/containers.h"
#include "replay/format.h"

void replay_note(replay_notes *notes, const char *format, ...) {
  char note[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(note, sizeof note, format, arguments);
  va_end(arguments);
  notes->items = replay_reserve(notes->items, &notes->room, notes->count + 1, sizeof(char *));
  notes->items[notes->count++] = replay_need(strdup(note));
}

void replay_notes_cut(replay_notes *notes, size_t count) {
  while (notes->count > count)
    free(notes->items[--notes->count]);
}

void replay_notes_print(const replay_notes *notes) {
  for (size_t i = 0; i < notes->count; i++)
    app_say("%s", notes->items[i]);
}

void replay_notes_free(replay_notes *notes) {
  replay_notes_cut(notes, 0);
  free(notes->items);
}

/* ---- Progress ---- */

static int64_t due;
static size_t shown; /* columns */

void replay_progress(const char *verb, const char *subject, uint64_t requests, uint64_t done,
                     uint64_t total) {
  int64_t now = tidegate_steady_now();
  if (!due)
    due = isatty(STDERR_FILENO) ? now + TIDEGATE_SECOND / 2 : TIDEGATE_NEVER;
  if (now < due)
    return;
  due = now + TIDEGATE_SECOND / 10;

  char name[32], line[80], rest[64];
  size_t columns = app_safe_text(name, sizeof name, subject, strlen(subject));
  int used = snprintf(rest, sizeof rest, ": %s", replay_counted(requests, "request").text);
  if (total)
    snprintf(rest + used, sizeof rest - (size_t)used, " (%d%%)", (int)(100 * done / total));
  snprintf(line, sizeof line, "%s %s", verb, name);
  replay_progress_clear();
  fprintf(stderr, "%s%s", line, rest);
  shown = strlen(verb) + 1 + columns + strlen(rest);
}

void replay_progress_clear(void) {
  if (shown)
    fprintf(stderr, "\r%*s\r", (int)shown, "");
  shown = 0;
}
