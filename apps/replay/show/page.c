/* The report as an HTML page. */
#include <stdlib.h>

#include "page_style.h"
#include "replay/format.h"
#include "replay/read/input.h"
#include "replay/show/content.h"
#include "replay/show/show.h"

#define NAMED_SOURCES 4

static const char *const habits[TIDEGATE_ALGORITHMS] = {
    [TIDEGATE_TOKEN_BUCKET] = "Lets a burst through at once, then holds the client to the rate.",
    [TIDEGATE_SLIDING_WINDOW] = "Estimates the last window's count from two fixed windows.",
    [TIDEGATE_FIXED_WINDOW] = "Counts by the clock, so twice the limit can pass at a boundary.",
    [TIDEGATE_GCRA] = "Denies requests that come too close together, unless given a burst.",
    [TIDEGATE_LEAKY_BUCKET] = "Accepts a burst, and delays it so that it starts at an even pace.",
    [TIDEGATE_ROLLING_WINDOW] = "Lets a burst through, and never more than the limit in any span.",
};

static void write_text(FILE *out, const char *text) {
  char *printable = replay_printable(text, strlen(text));
  for (const char *at = printable; *at; at++)
    if (strchr("&<>\"'", *at))
      fprintf(out, "&#%d;", *at);
    else
      fputc(*at, out);
  free(printable);
}

static void write_element(FILE *out, const char *tag, const char *class, const char *text) {
  fprintf(out, "<%s%s%s>", tag, class ? " class=" : "", class ? class : "");
  write_text(out, text);
  fprintf(out, "</%s>", tag);
}

/* Frees the table. */
static void write_table(FILE *out, const char *class, replay_table table) {
  fprintf(out, "<div class=card><div class=scroll tabindex=0><table class=%s>\n", class);
  for (size_t i = 0; i < table.count; i++) {
    size_t column = i % table.columns;
    fputs(column == 0 ? "<tr>" : "", out);
    bool has_denials =
        !strcmp(table.cells[column], "Denied") || !strcmp(table.cells[column], "Would deny");
    write_element(out, i < table.columns ? "th" : "td",
                  column < table.labels ? "label"
                  : has_denials         ? "denials"
                                        : NULL,
                  table.cells[i]);
    fputs(column + 1 == table.columns ? "</tr>\n" : "", out);
  }
  fputs("</table></div></div>\n", out);
  replay_table_free(&table);
}

static void write_title(FILE *out, const replay_report *report, bool suggests) {
  const replay_traffic *traffic = report->traffic;
  if (suggests)
    fputs("Suggested rate limits", out);
  else if (traffic->settings)
    fprintf(out, "What a policy of %s would have done",
            replay_counted(traffic->settings->rule_count, "rule").text);
  else
    fprintf(out, "What %s would have done", replay_say_limits(&traffic->scopes->rule).text);
}

static void write_head(FILE *out, const replay_report *report, bool suggests) {
  fputs("<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
        "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
        "<meta http-equiv=Content-Security-Policy "
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<title>",
        out);
  write_title(out, report, suggests);
  fputs("</title>\n<style>\n", out);
  fwrite(page_style, 1, sizeof page_style, out);
  fputs("</style>\n", out);
}

static void write_heading(FILE *out, const replay_report *report, bool suggests,
                          char *const *sources, size_t source_count) {
  fputs("<header><p class=product>tidegate replay</p><h1>", out);
  write_title(out, report, suggests);
  fprintf(out, "</h1>\n<p>%s in ", replay_say_traffic(report).text);
  for (size_t i = 0; i < source_count && i < NAMED_SOURCES; i++) {
    const char *slash = strrchr(sources[i], '/');
    fputs(i ? ", " : "", out);
    write_element(out, "bdi", NULL, slash ? slash + 1 : replay_input_name(sources[i]));
  }
  if (source_count > NAMED_SOURCES)
    fprintf(out, " and %s", replay_counted(source_count - NAMED_SOURCES, "other file").text);
  fprintf(out, "<br>%s<br>", replay_say_span(report).text);
  write_text(out, replay_say_sources(report).text);
  fputs("</p></header>\n", out);
}

/* Who caused the worst burst, and whom each rule hit. */
static void write_summary(FILE *out, const replay_report *report) {
  fputs("<div class=\"card summary\">", out);
  if (report->traffic->listed)
    write_element(out, "p", NULL, replay_say_listed(report).text);
  for (size_t i = report->traffic->settings != NULL; i < report->traffic->scope_count; i++) {
    const replay_section *section = &report->sections[i];
    const config_rule *rule = section->scope->source;
    fputs("<p>", out);
    for (size_t run = 0; run < report->run_count; run++) {
      fprintf(out, "<span class=\"run r%zu\">", run);
      write_element(out, "b", NULL, rule ? rule->name : replay_say_run(report, section, run).text);
      fprintf(out, " %s ", replay_denial_verb(section));
      write_text(out, replay_say_whom(report, section, run).text);
      replay_sentence others = replay_say_others(section, run, 1, REPLAY_NAMED);
      if (*others.text)
        fprintf(out, " <a href=#hit%zu>%s</a>", i, others.text);
      fputs(".</span>", out);
    }
    fputs("<br>", out);
    write_element(out, "span", "burst", replay_say_worst_burst(report, section).text);
    fputs("</p>\n", out);
  }
  fputs("</div>\n", out);
}

static void write_notes(FILE *out, const replay_notes *notes) {
  if (!notes->count)
    return;
  fputs("<aside><h2>About the input</h2><ul>\n", out);
  for (size_t i = 0; i < notes->count; i++)
    write_element(out, "li", NULL, notes->items[i]);
  fputs("</ul></aside>\n", out);
}

static void write_figure(FILE *out, const char *name, uint64_t part, uint64_t whole,
                         const char *noun) {
  fprintf(out, "<div class=card><dt>%s</dt><dd><b>%s</b>%s of %s</dd></div>", name,
          replay_number(part).text, replay_share(part, whole).text,
          replay_counted(whole, noun).text);
}

static void write_figures(FILE *out, const replay_report *report, size_t run) {
  const replay_section *whole = report->sections;
  const replay_scope *scope = whole->scope;
  const replay_tally *tally = &whole->tallies[run];
  fprintf(out, "<div class=\"run r%zu\">", run);
  if (report->run_count > 1)
    write_element(out, "p", "habit", habits[run]);
  fputs("<dl>", out);
  write_figure(out, "Allowed", tally->allowed, scope->requests.count, "request");
  write_figure(out, "Denied", tally->denied, scope->requests.count, "request");
  write_figure(out, "Clients hit", tally->keys_denied, scope->keys.count, "client");
  if (scope->rule.count)
    fprintf(out,
            "<div class=card><dt>One client's peak</dt><dd><b>%s</b>that is, %s, and %s with no "
            "limit</dd></div>",
            replay_number((uint64_t)tally->peaks[whole->main]).text,
            replay_amount((uint64_t)tally->peaks[whole->main], replay_main_limit(whole),
                          report->traffic->has_costs)
                .text,
            replay_amount((uint64_t)whole->peaks[whole->main], replay_main_limit(whole),
                          report->traffic->has_costs)
                .text);
  else
    write_figure(out, "Delayed", tally->delayed, scope->requests.count, "request");
  fputs("</dl></div>\n", out);
}

static void write_bars(FILE *out, const replay_report *report, const replay_section *section,
                       const replay_chart *chart) {
  fprintf(out,
          "<figure><figcaption>Requests offered per %s, from %s<span class=legend>"
          "<i class=admitted>admitted</i>%s<i class=denied>%s</i></span></figcaption>\n",
          replay_period(chart->axis.step).text,
          replay_moment(chart->axis.start, chart->axis.step).text,
          replay_chart_has_refusals(chart) ? "<i class=refused>" REPLAY_REFUSED "</i>" : "",
          replay_denial_verb(section));
  replay_chart_bars(out, chart, report->run_count, replay_denial_verb(section));
  fputs("</figure>\n", out);
}

static void write_profile(FILE *out, const replay_report *report, const replay_section *section,
                          const replay_profile *profile) {
  const replay_scope *scope = section->scope;
  uint32_t key = profile->key, requests = section->requests_by_key[key];
  const tidegate_limit *limit = replay_main_limit(section);
  char *label = replay_traffic_label(report->traffic, scope, key);
  fputs("<article class=card><header>", out);
  write_element(out, "h3", NULL, label);
  free(label);
  fprintf(
      out, "<p>%s, peaking at %s. ", replay_counted(requests, "request").text,
      replay_amount((uint64_t)section->peak_by_key[key], limit, report->traffic->has_costs).text);
  if (*replay_say_overrides(report, section).text)
    fprintf(out, "Its limit is %s. ", replay_say_own_limit(report, section, key).text);
  for (size_t run = 0; run < report->run_count; run++) {
    uint32_t denied = section->tallies[run].denied_by_key[key];
    fprintf(out, "<span class=\"run r%zu\">%s %s %s (%s).</span>", run,
            replay_say_run(report, section, run).text, replay_denial_verb(section),
            replay_number(denied).text, replay_share(denied, requests).text);
  }
  fputs("</p></header>\n", out);
  write_bars(out, report, section, &profile->denials);
  fprintf(out,
          "<figure><figcaption>Running total of requests around its busiest %s, from %s<span "
          "class=legend>"
          "<i class=offered>offered</i><i class=started>started</i>%s</span></figcaption>\n",
          limit->window ? replay_period(limit->window).text : "moment",
          replay_moment(profile->starts.axis.start, profile->starts.axis.step).text,
          report->run_count > 1 ? "<i class=others>others</i>" : "");
  replay_chart_totals(out, &profile->starts, report->run_count);
  fputs("</figure></article>\n", out);
}

static void write_hardest_hit(FILE *out, const replay_report *report, const replay_section *section,
                              size_t run) {
  uint64_t hit = section->tallies[run].keys_denied;
  if (hit)
    write_table(out, "keys",
                replay_table_hardest_hit(report, section, run, 1, 0, REPLAY_HARDEST_HIT));
  else
    write_element(out, "p", "more", "Nobody.");
  if (hit <= REPLAY_HARDEST_HIT)
    return;
  fputs("<details class=rest>", out);
  write_element(out, "summary", "more",
                replay_say_others(section, run, 1, REPLAY_HARDEST_HIT).text);
  write_table(
      out, "keys",
      replay_table_hardest_hit(report, section, run, 1, REPLAY_HARDEST_HIT, REPLAY_MOST_LISTED));
  if (hit > REPLAY_MOST_LISTED)
    fprintf(out,
            "<p>That is the first %s. <code>tidegate replay --decisions</code> lists every "
            "request.</p>",
            replay_number(REPLAY_MOST_LISTED).text);
  fputs("</details>", out);
}

static void write_section(FILE *out, const replay_report *report, const replay_section *section) {
  const replay_scope *scope = section->scope;
  const config_rule *rule = scope->source;
  fputs("<section>", out);
  if (rule) {
    fputs("<h2 class=rule>Rule ", out);
    write_text(out, rule->name);
    fprintf(out, " <small>%s%s%s</small></h2>", replay_say_limits(&scope->rule).text,
            replay_say_overrides(report, section).text, rule->shadow ? ", in shadow" : "");
  } else {
    fputs("<h2>Traffic over time</h2>", out);
  }
  if (!scope->requests.count) {
    fputs("<p>No request met this rule.</p></section>\n", out);
    return;
  }
  fputs("<div class=\"card wide\">", out);
  write_bars(out, report, section, &section->denials);
  fputs("</div>\n", out);

  fprintf(out, "<h2 id=hit%td>%s hardest</h2>", section - report->sections,
          rule && rule->shadow ? "Would be hit" : "Hit");
  for (size_t run = 0; run < report->run_count; run++) {
    fprintf(out, "<div class=\"run r%zu\">", run);
    write_hardest_hit(out, report, section, run);
    fputs("</div>\n", out);
  }

  if (section->profile_count) {
    fprintf(out, "<h2>The busiest %ss</h2>", replay_key_noun(section));
    write_element(out, "p", NULL, replay_say_usual_peaks(section).text);
  }
  for (size_t i = 0; i < section->profile_count; i++)
    write_profile(out, report, section, &section->profiles[i]);
  fputs("</section>\n", out);
}

static void write_outcomes(FILE *out, const replay_report *report) {
  fprintf(out, "<h2>%s</h2>",
          report->traffic->settings ? "By rule"
          : report->run_count > 1   ? "The algorithms"
                                    : "Outcome");
  write_table(out, "outcomes", replay_table_outcomes(report, true));
  write_element(out, "p", "small", replay_say_legend(report).text);
}

/* Radio buttons choose the run, so the page works where scripts are blocked. */
static void write_choice(FILE *out, size_t run_count) {
  for (size_t run = 0; run < run_count; run++)
    fprintf(out, "<input type=radio name=run id=r%zu%s%s>", run, run ? "" : " checked",
            run_count > 1 ? "" : " hidden");
  if (run_count == 1)
    return;
  fputs("\n<nav aria-label=Algorithm>", out);
  for (size_t run = 0; run < run_count; run++)
    fprintf(out, "<label for=r%zu class=r%zu>%s</label>", run, run,
            tidegate_algorithm_name((tidegate_algorithm)run));
  fputs("</nav>\n", out);
}

static void write_suggestions(FILE *out, const replay_suggestions *suggested, bool of_routes) {
  fprintf(out, "<section class=suggested><h2>%s</h2>",
          of_routes ? "Rules for single paths" : "Rules for all the traffic");
  if (!of_routes)
    fprintf(out,
            "<p class=proposal>The moderate rule, <b>%s</b> for each client, is the one proposed, "
            "since it leaves room for 99%% of ordinary clients. The strict one denies more, at a "
            "cost to some of those. The loose one denies only those far above the rest.</p>",
            suggested->items[REPLAY_PROPOSED].rule);
  write_table(out, "levels", replay_table_suggestions(suggested, of_routes));
  write_element(out, "p", "small", of_routes ? REPLAY_ROUTES_BASIS : suggested->basis);
  if (of_routes) /* A route's name has nothing that needs escaping. */
    fprintf(out, "<pre class=card>%s</pre>", suggested->policy);
  for (const replay_suggestion *each = suggested->items; each < suggested->items + suggested->count;
       each++)
    if (of_routes == (each->route != NULL)) {
      fprintf(out, "<h2>Hit hardest %s ", of_routes ? "on" : "by the");
      write_text(out, each->title);
      fprintf(out, "%s <small>%s</small></h2>", of_routes ? "" : " rule", each->rule);
      write_hardest_hit(out, &each->report, each->report.sections, 0);
    }
  fputs("</section>\n", out);
}

void replay_show_page(FILE *out, const replay_report *report, const replay_suggestions *suggested,
                      const replay_notes *notes, char *const *sources, size_t source_count) {
  write_head(out, report, suggested);
  write_heading(out, report, suggested, sources, source_count);
  write_notes(out, notes);
  write_choice(out, report->run_count);
  fputs("<main>\n", out);
  if (suggested && *suggested->policy)
    write_suggestions(out, suggested, true);
  if (suggested) {
    write_suggestions(out, suggested, false);
    fputs("<h2 class=rule>What the moderate rule would have done</h2>", out);
  }
  write_summary(out, report);
  for (size_t run = 0; run < report->run_count; run++)
    write_figures(out, report, run);
  write_outcomes(out, report);
  for (size_t i = 0; i < report->traffic->scope_count; i++)
    write_section(out, report, &report->sections[i]);
  fprintf(out,
          "</main>\n<footer class=small>Made by tidegate %s. Times are in UTC. A replay cannot "
          "know which clients would have retried, or slowed down, once denied.</footer>\n</html>\n",
          tidegate_version());
}
