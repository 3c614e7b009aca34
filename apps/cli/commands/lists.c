/* top, rules, blocks and overrides. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/admin.h"
#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"

#define NAME_HELP "  --name NAME    only under that rule\n"

static const char top_help[] =
    "Usage: tidegate top [--watch] [OPTION...]\n"
    "\n"
    "Lists who was denied in the last hour, by which rule, how often, and until when. A key that\n"
    "may be a secret is shown by its label or by an id, which peek, reset and block accept.\n"
    "\n"
    "Options:\n" CLI_ADMIN_HELP NAME_HELP "  --watch        show it afresh every second\n"
    "\n"
    "Examples:\n"
    "  tidegate top --config /etc/tidegate/tidegate.yaml --watch\n"
    "  tidegate top --store redis://cache --json\n";

static const char rules_help[] =
    "Usage: tidegate rules [OPTION...]\n"
    "\n"
    "Lists the named rules that use a store, with the clients that each has denied in the last\n"
    "hour.\n"
    "\n"
    "Options:\n" CLI_ADMIN_HELP NAME_HELP "\n"
    "Examples:\n"
    "  tidegate rules --store redis://cache\n";

static const char blocks_help[] =
    "Usage: tidegate blocks [OPTION...]\n"
    "\n"
    "Lists the addresses, ranges, lists and keys that are blocked, the latest first.\n"
    "\n"
    "Options:\n" CLI_ADMIN_HELP NAME_HELP "\n"
    "Examples:\n"
    "  tidegate blocks --store redis://cache\n";

static const char overrides_help[] =
    "Usage: tidegate overrides [OPTION...]\n"
    "\n"
    "Lists the keys that have been given another rule, the latest first.\n"
    "\n"
    "Options:\n" CLI_ADMIN_HELP NAME_HELP "\n"
    "Examples:\n"
    "  tidegate overrides --store redis://cache\n";

static bool is_set(const json_t *row, const char *member) {
  return json_is_true(json_object_get(row, member));
}

static cli_cell ago(const json_t *row, const char *member, double now) {
  return cli_cell_format("%s ago", cli_time_cell(row, member, now, "", "").text);
}

static cli_cell last_denied(const json_t *row, double now) {
  return ago(row, "last_denied_at", now);
}

static cli_cell in_use(const json_t *row, double now) {
  return ago(row, "in_use_at", now);
}

static cli_cell blocked_at(const json_t *row, double now) {
  return ago(row, "blocked_at", now);
}

static cli_cell limited_for(const json_t *row, double now) {
  if (!is_set(row, "limited"))
    return cli_cell_format(is_set(row, "shadow") ? "no (shadow)" : "no longer");
  return cli_time_cell(row, "until", now, "for ", "it can never fit");
}

static cli_cell blocked_for(const json_t *row, double now) {
  return cli_time_cell(row, "until", now, "in ", "never");
}

static cli_cell target_of(const json_t *row, double now) {
  return json_object_get(row, "entries")
             ? cli_cell_format("--list %s (%s entries)", cli_cell_of(row, "client").text,
                               cli_cell_of(row, "entries").text)
             : cli_client_cell(row, now);
}

static cli_cell limit_of(const json_t *row, double now) {
  (void)now;
  return cli_cell_format("%s%s%s", cli_cell_of(row, "limit").text,
                         is_set(row, "shadow") ? " (shadow)" : "",
                         is_set(row, "has_more_texts") ? " (among others)" : "");
}

typedef struct listing {
  admin_function *function;
  const char *help, *member, *none;
  cli_column columns[CLI_MOST_COLUMNS + 1];
} listing;

static const listing top = {admin_top,
                            top_help,
                            "limited",
                            "nobody was denied in the last hour",
                            {{"RULE", "rule", NULL},
                             {"CLIENT", NULL, cli_client_cell},
                             {"DENIALS", "denials", NULL},
                             {"LAST", NULL, last_denied},
                             {"LIMITED", NULL, limited_for}}};

static const listing rules = {admin_rules,
                              rules_help,
                              "rules",
                              "no named rule has used this store",
                              {{"RULE", "rule", NULL},
                               {"KEY", "key", NULL},
                               {"IN USE", NULL, in_use},
                               {"CLIENTS DENIED", "clients_denied", NULL},
                               {"DENIALS", "denials", NULL},
                               {"LIMIT", NULL, limit_of}}};

static const listing blocks = {admin_blocks,
                               blocks_help,
                               "blocks",
                               "nothing is blocked",
                               {{"TARGET", NULL, target_of},
                                {"RULE", "rule", NULL},
                                {"MADE", NULL, blocked_at},
                                {"ENDS", NULL, blocked_for}}};

static const listing overrides = {admin_overrides,
                                  overrides_help,
                                  "overrides",
                                  "no key has an override",
                                  {{"TARGET", NULL, cli_client_cell},
                                   {"RULE", "rule", NULL},
                                   {"ENDS", NULL, blocked_for},
                                   {"LIMIT", "limit", NULL}}};

static void print_list(const listing *kind, const json_t *answer, bool watches) {
  struct winsize screen = {0};
  bool redraws = watches && isatty(STDOUT_FILENO);
  if (redraws) {
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
    fputs("\033[H\033[2J", stdout);
  }
  const json_t *rows = json_object_get(answer, kind->member);
  if (json_array_size(rows))
    cli_table_print(kind->columns, rows, screen.ws_row > 3 ? screen.ws_row - 3U : SIZE_MAX,
                    cli_now_of(answer));
  else
    puts(kind->none);
  if (watches && !redraws)
    putchar('\n');
}

static int list(int argc, char **argv, const listing *kind) {
  cli_target target = {0};
  cli_style style = {0};
  admin_request request = {0};
  bool watches = false;
  const app_option options[] = {{"store", .value = &target.store_url},
                                {"config", .value = &target.config},
                                {"name", .value = &request.name},
                                {"json", .flag = &style.json},
                                {kind == &top ? "watch" : NULL, .flag = &watches},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, kind->help, &operands))
    return operands.status;
  if (operands.count)
    return app_usage_error("%s takes only options", argv[0]);
  int status = APP_ERROR;
  /* A watch that has begun outlasts an outage. */
  for (bool goes_on = true; goes_on;
       goes_on = watches && status == APP_DONE && fflush(stdout) == 0 && !sleep(1)) {
    json_t *answer = cli_ask(&target, kind->function, request, style);
    if (answer && !style.json)
      print_list(kind, answer, watches);
    status = answer ? APP_DONE : status;
    json_decref(answer);
  }
  cli_target_close(&target);
  return status;
}

int cli_top(int argc, char **argv) {
  return list(argc, argv, &top);
}

int cli_rules(int argc, char **argv) {
  return list(argc, argv, &rules);
}

int cli_blocks(int argc, char **argv) {
  return list(argc, argv, &blocks);
}

int cli_overrides(int argc, char **argv) {
  return list(argc, argv, &overrides);
}
