/* The report as text for a terminal. */
#include "common/message.h"
#include "replay/format.h"
#include "replay/show/content.h"
#include "replay/show/show.h"

#define WIDTH 80
#define CHART_WIDTH (REPLAY_BINS / 2)

typedef struct terminal {
  FILE *out;
  const char *bold, *faint, *red, *plain;
} terminal;

static terminal open_terminal(FILE *out, bool colour) {
  return colour ? (terminal){out, "\033[1m", "\033[2m", "\033[31m", "\033[0m"}
                : (terminal){out, "", "", "", ""};
}

/* Prints nothing for an empty text. */
static void print_wrapped(FILE *out, const char *unsafe) {
  char safe[4 * sizeof(replay_sentence)];
  const char *text = safe;
  if (!app_safe_text(safe, sizeof safe, unsafe, strlen(unsafe)))
    return;
  for (size_t column = 0; *text; text += strspn(text, " ")) {
    size_t word = strcspn(text, " ");
    if (column && column + 1 + word >= WIDTH) {
      fputc('\n', out);
      column = 0;
    }
    column += (size_t)fprintf(out, "%s%.*s", column ? " " : "", (int)word, text);
    text += word;
  }
  fputc('\n', out);
}

/* Returns its columns. */
static size_t safe_cell(const replay_table *table, size_t index, char *text, size_t size) {
  const char *cell = table->cells[index];
  app_word label = replay_shortened(cell);
  cell = index % table->columns == 0 ? label.text : cell;
  return app_safe_text(text, size, cell, strlen(cell));
}

static void print_table(const terminal *term, const replay_table *table) {
  char text[sizeof(replay_sentence)];
  size_t widths[REPLAY_MOST_COLUMNS] = {0};
  for (size_t i = 0; i < table->count; i++) {
    size_t width = safe_cell(table, i, text, sizeof text), *most = &widths[i % table->columns];
    *most = width > *most ? width : *most;
  }
  for (size_t i = 0; i < table->count; i++) {
    size_t column = i % table->columns;
    int padding = (int)(widths[column] - safe_cell(table, i, text, sizeof text));
    bool label = column < table->labels;
    fprintf(term->out, "%s%*s%s%*s", i == 0 ? term->bold : "",
            (column ? 2 : 0) + (label ? 0 : padding), "", text, label ? padding : 0, "");
    if (column + 1 == table->columns)
      fprintf(term->out, "%s\n", i == column ? term->plain : "");
  }
}

static void print_others(const terminal *term, const replay_section *section, size_t run_count,
                         size_t shown) {
  replay_sentence others = replay_say_others(section, 0, run_count, shown);
  if (*others.text)
    fprintf(term->out, "%s, for whom see --html\n", others.text);
}

static void print_hardest_hit(const terminal *term, const replay_report *report,
                              const replay_section *section) {
  const config_rule *rule = section->scope->source;
  size_t rows = rule ? 5 : REPLAY_HARDEST_HIT;
  replay_table table = replay_table_hardest_hit(report, section, 0, report->run_count, 0, rows);
  if (table.count > table.columns) {
    fputs(rule && rule->shadow ? "\nWould be hit hardest" : "\nHit hardest", term->out);
    if (rule)
      fprintf(term->out, " by %s, at %s%s", rule->name, replay_say_limits(&rule->limit).text,
              replay_say_overrides(report, section).text);
    fprintf(term->out, "%s\n", report->run_count > 1 ? ", with each algorithm's denials" : "");
    print_table(term, &table);
    print_others(term, section, report->run_count, rows);
    if (rule)
      print_wrapped(term->out, replay_say_worst_burst(report, section).text);
  }
  replay_table_free(&table);
}

static uint64_t column_height(const replay_series *series, size_t column, size_t merged) {
  return series->bins[column * merged] + (merged == 2 ? series->bins[column * 2 + 1] : 0);
}

static void print_bars(FILE *out, const replay_series *series, size_t columns, size_t merged,
                       uint64_t top) {
  static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  static const char ascii[] = " .:-=+*#@";
  char probe[16];
  bool has_blocks = app_safe_text(probe, sizeof probe, blocks[1], strlen(blocks[1])) == 1;
  while (columns && !column_height(series, columns - 1, merged))
    columns--;
  for (size_t i = 0; i < columns; i++) {
    uint64_t level = (8 * column_height(series, i, merged) + top - 1) / top;
    if (has_blocks)
      fputs(blocks[level], out);
    else
      fputc(ascii[level], out);
  }
}

static void print_chart(const terminal *term, const replay_report *report) {
  const replay_chart *chart = &report->sections->denials;
  size_t merged = chart->axis.count > CHART_WIDTH ? 2 : 1;
  size_t columns = (chart->axis.count + merged - 1) / merged;
  if (columns < 2)
    return;
  int64_t step = chart->axis.step * (int64_t)merged, span = step * (int64_t)columns;
  uint64_t top = 1;
  for (size_t i = 0; i < columns; i++) {
    uint64_t height = column_height(&chart->offered, i, merged);
    top = height > top ? height : top;
  }

  FILE *out = term->out;
  fprintf(out, "\nOver time: a bar is %s, and a full one is %s\n%-18s", app_duration(step).text,
          replay_counted(top, "request").text, "offered");
  print_bars(out, &chart->offered, columns, merged, top);
  bool compare = report->run_count > 1;
  fputs(compare ? "\ndenied by\n" : "\n", out);
  for (size_t run = 0; run < report->run_count; run++) {
    if (compare)
      fprintf(out, "  %-16s%s", tidegate_algorithm_name((tidegate_algorithm)run), term->red);
    else
      fprintf(out, "%-18s%s", "denied", term->red);
    print_bars(out, &chart->runs[run], columns, merged, top);
    fprintf(out, "%s\n", term->plain);
  }
  app_word first = replay_clock(chart->axis.start, step, span);
  app_word last = replay_clock(chart->axis.start + span, step, span);
  int gap = (int)columns - (int)(strlen(first.text) + strlen(last.text));
  fprintf(out, "%18s%s%s%*s%s%s\n", "", term->faint, first.text, gap > 0 ? gap : 0,
          gap > 0 ? "" : " to ", last.text, term->plain);
}

static void print_heading(const terminal *term, const replay_report *report, bool with_limit) {
  fprintf(term->out, "%s%s", term->bold, replay_say_traffic(report).text);
  if (with_limit)
    fprintf(term->out, ", limited to %s each",
            replay_say_limits(&report->sections->scope->rule).text);
  fprintf(term->out, "%s\n%s\n", term->plain, replay_say_span(report).text);
  print_wrapped(term->out, replay_say_sources(report).text);
  fputc('\n', term->out);
}

static void print_suggestions(const terminal *term, const replay_suggestions *suggested,
                              bool of_routes) {
  replay_table table = replay_table_suggestions(suggested, of_routes);
  print_table(term, &table);
  replay_table_free(&table);
  for (const replay_suggestion *each = suggested->items; each < suggested->items + suggested->count;
       each++) {
    table = replay_table_hardest_hit(&each->report, each->report.sections, 0, 1, 0, 5);
    if (of_routes == (each->route != NULL) && table.count > table.columns) {
      fprintf(term->out, "\nHit hardest %s %s\n", of_routes ? "on" : "by", each->title);
      print_table(term, &table);
      print_others(term, each->report.sections, 1, 5);
    }
    replay_table_free(&table);
  }
  fputc('\n', term->out);
  print_wrapped(term->out, of_routes ? REPLAY_ROUTES_BASIS : suggested->basis);
}

void replay_show_suggestions(FILE *out, const replay_suggestions *suggested, bool colour) {
  terminal term = open_terminal(out, colour);
  print_heading(&term, &suggested->items->report, false);
  print_suggestions(&term, suggested, false);
  if (!*suggested->policy)
    return;
  fputc('\n', out);
  print_suggestions(&term, suggested, true);
  fprintf(out, "\n%s", suggested->policy);
}

void replay_show_terminal(FILE *out, const replay_report *report, bool colour) {
  terminal term = open_terminal(out, colour);
  const replay_section *whole = report->sections;
  bool by_rule = report->traffic->settings;
  print_heading(&term, report, !by_rule);
  replay_table outcomes = replay_table_outcomes(report, false);
  print_table(&term, &outcomes);
  replay_table_free(&outcomes);
  fputc('\n', out);
  print_wrapped(out, replay_say_legend(report).text);
  print_wrapped(out, replay_say_listed(report).text);
  if (!by_rule) {
    print_wrapped(out, replay_say_worst_burst(report, whole).text);
    print_wrapped(out, replay_say_usual_peaks(whole).text);
  }

  for (size_t i = by_rule; i < report->traffic->scope_count; i++)
    print_hardest_hit(&term, report, &report->sections[i]);
  print_chart(&term, report);
}
