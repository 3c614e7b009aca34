/* The page's charts. */
#include "replay/show/content.h"

#include <inttypes.h>

#include "replay/format.h"

#define MOST_TICKS 6

/* The plot's own units are bins across and requests down, from `top`. */
typedef struct plot {
  FILE *out;
  const replay_axis *axis;
  uint64_t top;
} plot;

static uint64_t round_step(uint64_t most) {
  for (uint64_t power = 1;; power *= 10)
    for (uint64_t step = power; step <= 5 * power; step = step == power ? 2 * power : 5 * step / 2)
      if (5 * step >= most)
        return step;
}

static void write_time_labels(const plot *area) {
  const replay_axis *axis = area->axis;
  int64_t span = axis->step * (int64_t)axis->count;
  int64_t step = replay_round_time(span / MOST_TICKS > axis->step ? span / MOST_TICKS : axis->step);
  for (int64_t at = (step - axis->start % step) % step; at <= span; at += step)
    fprintf(area->out, "<span class=x style=\"left:%.2f%%\">%s</span>",
            100 * (double)at / (double)span, replay_clock(axis->start + at, step, span).text);
}

static plot open_plot(FILE *out, const replay_axis *axis, uint64_t most, const char *description) {
  uint64_t step = round_step(most);
  plot area = {out, axis, most ? (most + step - 1) / step * step : 1};
  fputs("<div class=plot>", out);
  for (uint64_t level = 0; level <= area.top; level += step)
    fprintf(out, "<span class=y style=\"bottom:%.2f%%\"><span>%s</span></span>",
            100 * (double)level / (double)area.top, replay_number(level).text);
  write_time_labels(&area);
  fprintf(out,
          "\n<svg viewBox=\"0 0 %zu %" PRIu64
          "\" preserveAspectRatio=none role=img aria-label=\"%s\">\n",
          axis->count, area.top, description);
  return area;
}

static void close_plot(const plot *area) {
  fputs("</svg></div>\n", area->out);
}

/* Bars up to `heights`, less `less` if that is given. */
static void write_bars(const plot *area, const char *class, const replay_series *heights,
                       const replay_series *less) {
  fprintf(area->out, "<path class=%s d=\"", class);
  for (size_t i = 0; i < area->axis->count; i++) {
    uint32_t height = heights->bins[i] - (less ? less->bins[i] : 0);
    if (height)
      fprintf(area->out, "M%zu.08 %" PRIu64 "v-%" PRIu32 "h.84v%" PRIu32 "z", i, area->top, height,
              height);
  }
  fputs("\"/>\n", area->out);
}

static const char *run_name(size_t run, size_t run_count) {
  return run_count > 1 ? tidegate_algorithm_name((tidegate_algorithm)run) : "";
}

static void write_tips(const plot *area, const replay_chart *chart, size_t run_count,
                       const char *verb) {
  const replay_axis *axis = area->axis;
  for (size_t i = 0; i < axis->count; i++) {
    if (!chart->offered.bins[i])
      continue;
    fprintf(area->out, "<rect class=tip x=%zu width=1 height=%" PRIu64 "><title>%s: %s offered", i,
            area->top, replay_moment(axis->start + axis->step * (int64_t)i, axis->step).text,
            replay_number(chart->offered.bins[i]).text);
    for (size_t run = 0; run < run_count; run++) {
      fprintf(area->out, "\n%s%s%s %s", run_name(run, run_count), run_count > 1 ? " " : "", verb,
              replay_number(chart->runs[run].bins[i]).text);
      if (chart->refused[run].bins[i])
        fprintf(area->out, ", and %s " REPLAY_REFUSED,
                replay_number(chart->refused[run].bins[i]).text);
    }
    fputs("</title></rect>\n", area->out);
  }
}

static void write_cell(FILE *out, const replay_series *by_run, size_t run_count, size_t bin) {
  fputs("<td>", out);
  for (size_t run = 0; run < run_count; run++)
    fprintf(out, "<span class=\"run r%zu\">%s</span>", run,
            replay_number(by_run[run].bins[bin]).text);
}

/* For a reader who cannot hover. `drawn` has the chart's numbers, of which `chart` shows when they
 * change. */
static void write_values(FILE *out, const replay_chart *chart, const replay_chart *drawn,
                         size_t run_count, const char *verb) {
  const replay_axis *axis = &chart->axis;
  bool has_refusals = replay_chart_has_refusals(chart);
  const char *extent = drawn == chart ? "" : " so far";
  fprintf(out,
          "<details><summary>Values</summary><table class=values><tr><th "
          "class=label>from<th>requests offered%s<th>%s%s%s\n",
          extent, verb, extent, has_refusals ? "<th>" REPLAY_REFUSED : "");
  for (size_t i = 0; i < axis->count; i++) {
    uint64_t any = chart->offered.bins[i];
    for (size_t run = 0; run < run_count; run++)
      any += chart->runs[run].bins[i];
    if (!any)
      continue;
    fprintf(out, "<tr><td class=label>%s<td>%s",
            replay_moment(axis->start + axis->step * (int64_t)i, axis->step).text,
            replay_number(drawn->offered.bins[i]).text);
    write_cell(out, drawn->runs, run_count, i);
    if (has_refusals)
      write_cell(out, drawn->refused, run_count, i);
    fputc('\n', out);
  }
  fputs("</table></details>\n", out);
}

bool replay_chart_has_refusals(const replay_chart *chart) {
  static const replay_chart empty;
  return memcmp(chart->refused, empty.refused, sizeof empty.refused) != 0;
}

void replay_chart_bars(FILE *out, const replay_chart *chart, size_t run_count, const char *verb) {
  uint32_t most = 0;
  for (size_t i = 0; i < chart->axis.count; i++)
    most = chart->offered.bins[i] > most ? chart->offered.bins[i] : most;
  plot area = open_plot(out, &chart->axis, most, "Offered and admitted requests over time");
  /* The admitted part is drawn over the whole, which leaves the denied part showing. */
  write_bars(&area, "denied", &chart->offered, NULL);
  for (size_t run = 0; run < run_count; run++) {
    fprintf(out, "<g class=\"run r%zu\">", run);
    replay_series stopped = chart->runs[run];
    if (replay_chart_has_refusals(chart))
      write_bars(&area, "refused", &chart->offered, &stopped);
    for (size_t i = 0; i < chart->axis.count; i++)
      stopped.bins[i] += chart->refused[run].bins[i];
    write_bars(&area, "admitted", &chart->offered, &stopped);
    fputs("</g>", out);
  }
  write_tips(&area, chart, run_count, verb);
  close_plot(&area);
  write_values(out, chart, chart, run_count, verb);
}

static uint64_t total(const replay_series *series) {
  uint64_t sum = 0;
  for (size_t i = 0; i < REPLAY_BINS; i++)
    sum += series->bins[i];
  return sum;
}

/* Ends the path's tag, which the caller has begun. */
static void write_line(const plot *area, const replay_series *series, const char *name) {
  fprintf(area->out, " d=\"M0 %" PRIu64, area->top);
  for (size_t i = 0; i < area->axis->count; i++)
    if (series->bins[i])
      fprintf(area->out, "H%zuv-%" PRIu32, i, series->bins[i]);
  fprintf(area->out, "H%zu\"><title>%s: %s</title></path>\n", area->axis->count, name,
          replay_number(total(series)).text);
}

void replay_chart_totals(FILE *out, const replay_chart *chart, size_t run_count) {
  uint64_t most = total(&chart->offered);
  for (size_t run = 0; run < run_count; run++)
    most = total(&chart->runs[run]) > most ? total(&chart->runs[run]) : most;
  plot area = open_plot(out, &chart->axis, most, "Running totals of offered and started requests");
  fputs("<path class=\"line offered\"", out);
  write_line(&area, &chart->offered, "offered");
  for (size_t run = 0; run < run_count; run++) {
    fprintf(out, "<path class=\"line r%zu\"", run);
    write_line(&area, &chart->runs[run],
               run_count > 1 ? tidegate_algorithm_name((tidegate_algorithm)run) : "started");
  }
  close_plot(&area);
  replay_chart totals = *chart;
  for (size_t i = 1; i < chart->axis.count; i++) {
    totals.offered.bins[i] += totals.offered.bins[i - 1];
    for (size_t run = 0; run < run_count; run++)
      totals.runs[run].bins[i] += totals.runs[run].bins[i - 1];
  }
  write_values(out, chart, &totals, run_count, "started");
}
