#include "replay/notes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/message.h"
#include "replay/memory.h"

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
