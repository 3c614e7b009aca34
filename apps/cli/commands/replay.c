/* `tidegate replay`. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"
#include "replay/read/input.h"
#include "replay/report.h"
#include "replay/show/show.h"

static const char help[] =
    "Usage: tidegate replay FILE... (--suggest | --limit RULE | --config FILE)\n"
    "\n"
    "Shows what a limit would have done to logged traffic, and whom it would have\n"
    "hit. A FILE may be gzipped, and - is standard input. The logs of nginx, Apache,\n"
    "Caddy, Traefik, HAProxy, Envoy, IIS, AWS, Cloudflare and sshd are recognised,\n"
    "and so are CSV and JSON with fields such as time and key.\n"
    "\n"
    "Options:\n"
    "  --suggest       propose rules for all the traffic, and for abused paths\n"
    "  --limit RULE    the limit on each client, such as 10/minute\n"
    "  --config FILE   try the rules of a server's configuration, and report by rule\n"
    "  --compare       run all six algorithms side by side\n"
    "  --json          print the report as JSON\n"
    "  --decisions     print each request's decision as CSV, and no report\n"
    "  --html OUT      also write a self-contained page with charts\n"
    "  --store URL     decide on that kind of store; its live state is not touched\n"
    "\n"
    "About the input:\n"
    "  --format F      a format's name, nginx's log_format or Apache's LogFormat\n"
    "  --time FIELD[:ms]         where the time is, and its unit; or DATE+TIME\n"
    "  --year YEAR     of the first line, in a log whose dates have none\n"
    "  --key FIELD     who the client is; global makes all requests one client's\n"
    "  --cost F[+F]    what a request costs\n"
    "  --duration FIELD[:ms]     how long it lasted, in seconds or s, ms, us, ns\n"
    "  --trusted-proxies RANGES  whose X-Forwarded-For to believe, or how many hops\n"
    "\n"
    "Examples:\n"
    "  tidegate replay access.log --suggest\n"
    "  tidegate replay access.log --limit 10/minute --compare\n"
    "  tidegate replay access.log* --limit '5/second; 1000/hour' --html report.html\n"
    "  grep 'POST /login' access.log | tidegate replay - --limit '5/15min rolling_window'\n"
    "  tidegate replay calls.csv --limit '60/minute gcra' --decisions > decided.csv\n"
    "  tidegate replay access.log --config limits.yaml\n";

typedef struct arguments {
  const char *limit, *config, *html, *store, *proxies;
  replay_options input;
  replay_choices choices;
  tidegate_proxy_options trust;
  bool suggest, compare, json, decisions;
  char **paths;
  size_t path_count;
} arguments;

/* One slip, such as `--html *.log`, would otherwise put the page in place of a log. */
static bool may_replace(const char *path) {
  static const char page_start[] = "<!doctype html";
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    return true;
  char start[sizeof page_start] = {0};
  FILE *file = fopen(path, "r");
  if (!file)
    return false;
  bool is_page = fgets(start, sizeof start, file) && strcasecmp(start, page_start) == 0;
  fclose(file);
  return is_page;
}

/* `access.log access.log*` would count those requests twice. NULL if no file is repeated. */
static const char *repeated_path(const arguments *given) {
  replay_set seen = {0};
  const char *repeated = NULL;
  for (size_t i = 0; i < given->path_count && !repeated; i++) {
    struct stat status;
    if (stat(given->paths[i], &status) != 0 || !S_ISREG(status.st_mode))
      continue;
    uint64_t identity[] = {(uint64_t)status.st_dev, status.st_ino};
    uint32_t known = seen.count;
    if (replay_set_add(&seen, identity, sizeof identity) < known)
      repeated = given->paths[i];
  }
  replay_set_free(&seen);
  return repeated;
}

static int write_page(const arguments *given, const replay_report *report,
                      const replay_suggestions *suggested, const replay_notes *notes) {
  FILE *file = fopen(given->html, "w");
  if (file) {
    replay_show_page(file, report, suggested, notes, given->paths, given->path_count);
    bool failed = ferror(file);
    if (fclose(file) == 0 && !failed)
      return APP_DONE;
  }
  return app_error("cannot write %s: %s", given->html, strerror(errno));
}

static bool has_colour(void) {
  const char *no_colour = getenv("NO_COLOR");
  return isatty(STDOUT_FILENO) && !(no_colour && *no_colour);
}

/* The notes come last, so that they do not scroll away. */
static int finish(const arguments *given, const replay_report *report,
                  const replay_suggestions *suggested, const replay_notes *notes) {
  fflush(stdout);
  replay_notes_print(notes);
  return given->html ? write_page(given, report, suggested, notes) : APP_DONE;
}

static int judge(const arguments *given, const replay_input *input, const replay_traffic *traffic) {
  replay_report report;
  replay_report_start(&report, traffic, given->compare);
  bool is_done = replay_run(&report, given->store, given->decisions ? stdout : NULL);
  if (is_done && given->json)
    replay_show_json(stdout, &report);
  else if (is_done && !given->decisions)
    replay_show_terminal(stdout, &report, has_colour());
  int status = is_done ? finish(given, &report, NULL, input->notes) : APP_ERROR;
  replay_report_free(&report);
  return status;
}

static int suggest(const arguments *given, const replay_input *input,
                   const replay_traffic *traffic) {
  replay_suggestions suggested;
  bool is_done = replay_suggest(&suggested, traffic, given->store, input->notes);
  if (is_done && given->json)
    replay_show_suggestions_json(stdout, &suggested);
  else if (is_done)
    replay_show_suggestions(stdout, &suggested, has_colour());
  int status =
      is_done ? finish(given, &suggested.items[REPLAY_PROPOSED].report, &suggested, input->notes)
              : APP_ERROR;
  replay_suggestions_free(&suggested);
  return status;
}

static bool has_algorithm(const tidegate_rule *rule) {
  for (size_t i = 0; i < rule->count; i++)
    if (rule->limits[i].algorithm < TIDEGATE_ALGORITHMS)
      return true;
  return false;
}

static int replay(const arguments *given, replay_traffic *traffic) {
  bool may_differ = false;
  for (const replay_scope *each = traffic->scopes; each < traffic->scopes + traffic->scope_count;
       each++)
    may_differ |= has_algorithm(&each->rule) ||
                  (each->source && each->source->plan_count + each->source->override_count);
  if (given->compare && !may_differ)
    return app_usage_error("--compare has nothing to compare, since a calendar quota or a cap has "
                           "no choice of algorithm");
  if (given->proxies) {
    traffic->proxies.trusted = given->trust.trusted;
    traffic->proxies.hops = given->trust.hops;
  }
  replay_notes notes = {0};
  replay_input input = {.add = replay_traffic_add,
                        .context = traffic,
                        .http = given->config || given->suggest,
                        .follows_proxies = traffic->proxies.trusted || traffic->proxies.hops,
                        .choices = &given->choices,
                        .notes = &notes};
  bool read = true;
  for (size_t i = 0; i < given->path_count && read; i++)
    read = replay_input_read_path(&input, given->paths[i]);
  traffic->unreadable = input.unreadable;
  traffic->sources = input.sources;
  int status = read && replay_traffic_finish(traffic, input.tick, &notes)
                   ? (given->suggest ? suggest : judge)(given, &input, traffic)
                   : APP_ERROR;
  replay_notes_free(&notes);
  return status;
}

static int replay_limit(const arguments *given) {
  tidegate_rule rule;
  tidegate_error error;
  /* Under --suggest, any rule will do for reading. */
  if (tidegate_rule_parse(given->limit ? given->limit : "1/day", TIDEGATE_TOKEN_BUCKET, &rule,
                          &error) != TIDEGATE_OK)
    return app_error("%s", error.message);
  replay_traffic traffic;
  replay_traffic_for_rule(&traffic, &rule);
  replay_routes routes = {0};
  traffic.routes = given->suggest ? &routes : NULL;
  int status = replay(given, &traffic);
  replay_traffic_free(&traffic);
  replay_routes_free(&routes);
  return status;
}

static int replay_config(const arguments *given) {
  config_error error;
  config *settings = config_read(given->config, &error);
  if (settings && !config_read_keys(settings, &error)) {
    config_free(settings);
    settings = NULL;
  }
  if (!settings)
    return app_error("%s", error.message);
  replay_traffic traffic;
  int status = replay_traffic_for_policy(&traffic, settings) ? replay(given, &traffic) : APP_ERROR;
  replay_traffic_free(&traffic);
  config_free(settings);
  return status;
}

/* A count of hops, or ranges between commas or spaces. */
static bool read_proxies(const char *text, tidegate_networks **networks, int *hops) {
  int64_t count = 0;
  if (*text && !text[strspn(text, "0123456789")]) {
    bool is_read = app_read_integer("--trusted-proxies", text, 1, 15, &count);
    *hops = (int)count + 1; /* the library counts the program that wrote the log too */
    return is_read;
  }
  char *copy = replay_need(strdup(text)), *rest = NULL;
  const char **ranges = replay_array(strlen(text) + 1, sizeof *ranges);
  while ((ranges[count] = strtok_r(count ? NULL : copy, ", ", &rest)))
    count++;
  tidegate_error error;
  if (!(*networks = tidegate_networks_open(ranges, (size_t)count, &error)))
    app_say("--trusted-proxies: %s", error.message);
  free(ranges);
  free(copy);
  return *networks;
}

static int start(arguments *given) {
  replay_cause cause;
  tidegate_networks *networks = NULL;
  int status = APP_ERROR;
  if (!replay_choices_read(&given->choices, &given->input, &cause)) {
    app_say("%s", cause.text);
  } else if (!given->proxies || read_proxies(given->proxies, &networks, &given->trust.hops)) {
    given->trust.trusted = networks;
    status = given->config ? replay_config(given) : replay_limit(given);
  }
  tidegate_networks_close(networks);
  replay_choices_free(&given->choices);
  return status;
}

int cli_replay(int argc, char **argv) {
  arguments given = {0};
  const app_option options[] = {{"limit", .value = &given.limit},
                                {"config", .value = &given.config},
                                {"compare", .flag = &given.compare},
                                {"json", .flag = &given.json},
                                {"decisions", .flag = &given.decisions},
                                {"html", .value = &given.html},
                                {"store", .value = &given.store},
                                {"suggest", .flag = &given.suggest},
                                {"format", .value = &given.input.format},
                                {"time", .value = &given.input.time},
                                {"year", .value = &given.input.year},
                                {"key", .value = &given.input.key},
                                {"cost", .value = &given.input.cost},
                                {"duration", .value = &given.input.duration},
                                {"trusted-proxies", .value = &given.proxies},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  given.paths = operands.items;
  given.path_count = (size_t)operands.count;

  if (!!given.limit + !!given.config + given.suggest != 1)
    return app_usage_error("give either --limit RULE or --config FILE, or else --suggest");
  if (given.suggest && (given.compare || given.decisions))
    return app_usage_error("--compare and --decisions need one rule: give it to --limit");
  if (given.json && given.decisions)
    return app_usage_error("--json and --decisions cannot share the output");
  const char *repeated = repeated_path(&given);
  if (repeated)
    return app_error("%s is given twice, so its requests would count twice", repeated);
  if (given.html && strcmp(given.html, "-") == 0)
    return app_usage_error("--html needs a file's name, since the report goes to the output");
  if (given.html && !may_replace(given.html))
    return app_error("--html will not overwrite %s, which is not an HTML page", given.html);
  if (!given.path_count) {
    static char *standard_input[] = {"-"};
    if (isatty(STDIN_FILENO))
      return app_usage_error("name a log or a trace to read");
    given.paths = standard_input;
    given.path_count = 1;
  }
  /* Neither $TIDEGATE_STORE nor a configuration's store is used: any store decides alike, and those
   * are in production. */
  if (!given.store)
    given.store = "memory://";
  if (!replay_check_store(given.store))
    return APP_ERROR;
  return start(&given);
}
