#include "replay/show/show.h"

#include <csv.h>
#include <inttypes.h>
#include <stdlib.h>

#include "replay/format.h"

void replay_decisions_header(FILE *out, const replay_report *report) {
  fprintf(out, "time,key,cost,allowed,remaining,retry_after,reset_after,delay%s%s\n",
          report->traffic->settings ? ",denied_by" : "", report->run_count > 1 ? ",algorithm" : "");
}

/* A spreadsheet runs a cell that starts like a formula, even a quoted one. */
static void write_text(FILE *out, replay_bytes bytes) {
  char *text = replay_printable(bytes.data, bytes.length);
  size_t length = strlen(text);
  char first = text[strspn(text, " ")];
  if (first && strchr("=+-@", first)) {
    text = replay_need(realloc(text, ++length + 1));
    memmove(text + 1, text, length);
    *text = '\'';
  }
  if (strpbrk(text, ",;\" "))
    csv_fwrite(out, text, length);
  else
    fputs(text, out);
  free(text);
}

void replay_decisions_row(FILE *out, const replay_report *report, size_t run,
                          replay_request request, const replay_verdict *verdict) {
  const replay_traffic *traffic = report->traffic;
  const tidegate_result *result = verdict->result;
  fprintf(out, "%s,", app_seconds(request.time, "never").text);
  write_text(out, replay_set_get(&traffic->scopes->keys, request.key));
  fprintf(out, ",%" PRId64 ",%d,", replay_traffic_demand(traffic, request.demand).cost,
          result->allowed);
  if (verdict->limited)
    fprintf(out, "%" PRId64, result->remaining);
  fprintf(out, ",%s,%s,%s", app_seconds(result->retry_after, "never").text,
          app_seconds(result->reset_after, "never").text, app_seconds(result->delay, "never").text);
  if (traffic->settings) {
    fputc(',', out);
    for (size_t i = 0; i < verdict->denier_count; i++)
      fprintf(out, "%s%s", i ? " " : *verdict->deniers[i] == '-' ? "'" : "", verdict->deniers[i]);
  }
  if (report->run_count > 1)
    fprintf(out, ",%s", tidegate_algorithm_name((tidegate_algorithm)run));
  fputc('\n', out);
}
