#include "replay/progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <tidegate.h>
#include <unistd.h>

#include "common/text.h"
#include "replay/format.h"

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
