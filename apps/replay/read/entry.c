#include "replay/read/entry.h"

#include <stdio.h>
#include <stdlib.h>

#include "replay/format.h"

#define LONGEST_QUOTE 40

bool replay_refuse(replay_cause *cause, const char *text) {
  snprintf(cause->text, sizeof cause->text, "%s", text);
  return false;
}

bool replay_refuse_value(replay_cause *cause, const char *name, replay_bytes value,
                         const char *complaint) {
  bool cut = value.length > LONGEST_QUOTE;
  char *quote = replay_printable(value.data, cut ? LONGEST_QUOTE : value.length);
  snprintf(cause->text, sizeof cause->text, "%s \"%s%s\" %s", name, quote, cut ? "..." : "",
           complaint);
  free(quote);
  return false;
}
