/* block, unblock and override. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "admin/admin.h"
#include "cli/admin.h"
#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"

/* ---- Reading a published list ---- */

enum { MOST_ENTRIES = 200000, MOST_LINES = 10 * MOST_ENTRIES, MOST_LINE = 4096 };
#define BLANKS " \t\xc2\xa0" /* with the no-break space of a web page */

/* Any of CR, LF and CRLF ends a line. Returns its length, which may be too much, or -1 at the end.
 */
static int read_line(FILE *file, char line[MOST_LINE + 1]) {
  int length = 0, byte;
  while ((byte = getc(file)) != EOF && byte != '\n' && byte != '\r' && length < MOST_LINE)
    line[length++] = (char)byte;
  int next = byte == '\r' ? getc(file) : '\n';
  if (next != '\n')
    ungetc(next, file);
  line[length] = '\0';
  return byte == EOF && !length ? -1 : length;
}

/* Returns why the line is bad, or NULL. */
static const char *take_line(char *line, int length, admin_request *request,
                             tidegate_error *error) {
  if (strlen(line) != (size_t)length)
    return "this is not plain text: save the list in UTF-8, and unpack it if it is compressed";
  if (length == MOST_LINE)
    return "the line is over 4 KiB";
  line += strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3;
  line += strspn(line, BLANKS);
  char *end = line + strcspn(line, "#;");
  while (end > line && strchr(BLANKS, end[-1]))
    end--;
  *end = '\0';
  if (!*line)
    return NULL;
  if (request->address_count == MOST_ENTRIES)
    return "a list may have at most 200,000 entries";
  return tidegate_block_address(line, request->addresses[request->address_count++], error)
             ? error->message
             : NULL;
}

/* `path` may be "-". Sets the request's `addresses`, which the caller frees even after a failure.
 * Returns false after printing an error. */
static bool cli_read_address_list(const char *path, admin_request *request) {
  bool is_input = strcmp(path, "-") == 0;
  const char *name = is_input ? "standard input" : path, *fault = NULL;
  FILE *file = is_input ? stdin : fopen(path, "re");
  request->addresses = file ? calloc(MOST_ENTRIES, sizeof *request->addresses) : NULL;
  char line[MOST_LINE + 1];
  tidegate_error error;
  int number = 0;
  for (int length; request->addresses && !fault && (length = read_line(file, line)) >= 0;)
    fault = ++number > MOST_LINES ? "a list may have at most 2,000,000 lines"
                                  : take_line(line, length, request, &error);
  bool is_read = request->addresses && !ferror(file);
  if (!is_read)
    app_say("%s: %s", name, strerror(errno));
  else if (fault)
    app_say("%s:%d: %s. Nothing was changed", name, number, fault);
  else if (!request->address_count) /* as after a download that failed */
    app_say("%s has no addresses, so nothing was changed: 'tidegate unblock --list' lifts a list",
            name);
  if (file && !is_input)
    fclose(file);
  return is_read && !fault && request->address_count;
}

/* ---- The commands ---- */

#define OPTIONS_HELP                                                                               \
  "Options:\n" CLI_ADMIN_HELP "  --name NAME    the rule under which TARGET is a key\n"            \
  "  --id ID        in place of TARGET: a key's id, from 'tidegate top'\n"                         \
  "  --quiet        print only errors\n"

#define DURATION_HELP                                                                              \
  "DURATION is such as 90m or 7d, a date in UTC such as 2026-04-15 or 2026-04-15T09:00, or\n"      \
  "'forever'. It takes effect within a second.\n"

static const char block_help[] =
    "Usage: tidegate block TARGET DURATION [--name NAME] [OPTION...]\n"
    "       tidegate block --file FILE DURATION --list NAME [OPTION...]\n"
    "\n"
    "Shuts out an address or a range wherever the store guards HTTP, or a key under one "
    "rule.\n" DURATION_HELP "\n" OPTIONS_HELP
    "  --file FILE    in place of TARGET: an address or a range on each line, or - for input\n"
    "  --list NAME    what to call those. Importing a list again replaces it\n"
    "\n"
    "Examples:\n"
    "  tidegate block 198.51.100.0/24 6h --store redis://cache\n"
    "  tidegate block --id 5f3c9a1d0b7e2468 forever --name api --config limits.yaml\n"
    "  tidegate block --file drop.txt 2d --list drop --store redis://cache\n";

static const char unblock_help[] =
    "Usage: tidegate unblock (TARGET [--name NAME] | --list NAME) [OPTION...]\n"
    "\n"
    "Lifts a block. TARGET is as 'tidegate blocks' lists it.\n"
    "\n" OPTIONS_HELP "  --list NAME    in place of TARGET: a list that was imported\n"
    "\n"
    "Examples:\n"
    "  tidegate unblock 198.51.100.0/24 --store redis://cache\n";

static const char override_help[] =
    "Usage: tidegate override TARGET RULE DURATION --name NAME [OPTION...]\n"
    "       tidegate override TARGET --remove --name NAME [OPTION...]\n"
    "\n"
    "Gives a key RULE in place of its own, for a time. What it has used still "
    "counts.\n" DURATION_HELP "\n" OPTIONS_HELP "  --remove       end the override now\n"
    "\n"
    "Examples:\n"
    "  tidegate override acme 2M/month 2026-04-15 --name tokens --store redis://cache\n"
    "  tidegate override acme --remove --name tokens --store redis://cache\n";

static bool read_duration(const char *text, int64_t *duration) {
  struct tm date = {0};
  const char *rest = strchr(text, '-') ? strptime(text, "%Y-%m-%d", &date) : NULL;
  if (!rest)
    return strcasecmp(text, "forever") == 0 || app_read_duration("DURATION", text, duration);
  int day = date.tm_mday;
  rest = *rest ? strptime(rest, "T%H:%M", &date) : rest;
  *duration = (timegm(&date) - time(NULL)) * TIDEGATE_SECOND;
  if (!rest || *rest || date.tm_mday != day)
    app_say("'%s' is not a date such as 2026-04-15 or 2026-04-15T09:00", text);
  else if (*duration <= 0)
    app_say("%s has passed, in UTC", text);
  return rest && !*rest && date.tm_mday == day && *duration > 0;
}

/* A Redis URL with the wrong database or prefix is a store too. */
static void warn_if_unused(cli_target *target) {
  json_t *answer = cli_ask(target, admin_rules, (admin_request){0}, (cli_style){0});
  if (answer && !json_array_size(json_object_get(answer, "rules")))
    app_say("warning: no named rule has used %s yet", tidegate_store_url(target->store));
  json_decref(answer);
}

static void print_answer(const json_t *answer, admin_function *function) {
  cli_cell time = cli_time_cell(answer, "until", cli_now_of(answer), "for ", "for good");
  cli_cell entries = cli_cell_of(answer, "entries"), dropped = cli_cell_of(answer, "dropped");
  if (function == admin_set_list && json_integer_value(json_object_get(answer, "entries")))
    printf("blocked %s entries %s, and dropped %s from the list\n", entries.text, time.text,
           dropped.text);
  else if (function == admin_set_list)
    printf("lifted the list, which had %s entries\n", dropped.text);
  else if (function == admin_block || function == admin_override)
    printf("%s %s\n", function == admin_block ? "blocked" : "overridden", time.text);
  else if (json_is_true(json_object_get(answer, "blocked")))
    printf("unblocked, but another range blocks its first address %s\n", time.text);
  else
    puts(function == admin_unblock ? "unblocked" : "removed");
  if (json_is_false(json_object_get(answer, "key_is_known")))
    puts("this key has used nothing under the rule lately, so check its spelling");
}

static int carry_out(cli_target *target, admin_function *function, admin_request request,
                     cli_style style) {
  json_t *answer = cli_ask(target, function, request, style);
  if (answer && !style.json && !style.quiet)
    print_answer(answer, function);
  if (answer && (request.address_count || (function == admin_block && !request.name)))
    warn_if_unused(target);
  int status = answer ? APP_DONE : APP_ERROR;
  json_decref(answer);
  cli_target_close(target);
  return status;
}

/* clang-format off */
#define OPTIONS                                                                                    \
  {"store", .value = &target.store_url}, {"config", .value = &target.config},                      \
  {"name", .value = &request.name}, {"id", .value = &request.id}, CLI_STYLE_OPTIONS(style)
/* clang-format on */

static int change(int argc, char **argv, bool blocks) {
  cli_target target = {0};
  cli_style style = {0};
  admin_request request = {.duration = TIDEGATE_FOREVER};
  const char *file = NULL;
  const app_option options[] = {
      OPTIONS, {"list", .value = &request.list}, {blocks ? "file" : NULL, .value = &file}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, blocks ? block_help : unblock_help, &operands))
    return operands.status;
  if (blocks && !file != !request.list)
    return app_usage_error("--file and --list go together");
  if (request.list && (request.id || request.name))
    return app_usage_error("a list holds addresses, so it takes no --name or --id");
  bool has_key = !request.id && !request.list;
  int count = has_key + blocks;
  if (!app_expect_operands(&operands, count, count,
                           blocks ? "a TARGET, --id or --file, and a DURATION"
                                  : "a TARGET, --id or --list") ||
      (blocks && !read_duration(operands.items[count - 1], &request.duration)))
    return APP_ERROR;
  request.key = has_key ? operands.items[0] : NULL;
  admin_function *function = request.list ? admin_set_list : blocks ? admin_block : admin_unblock;
  int status = !file || cli_read_address_list(file, &request)
                   ? carry_out(&target, function, request, style)
                   : APP_ERROR;
  free(request.addresses);
  return status;
}

int cli_block(int argc, char **argv) {
  return change(argc, argv, true);
}

int cli_unblock(int argc, char **argv) {
  return change(argc, argv, false);
}

int cli_override(int argc, char **argv) {
  cli_target target = {0};
  cli_style style = {0};
  admin_request request = {.duration = TIDEGATE_FOREVER};
  bool removes = false;
  const app_option options[] = {OPTIONS, {"remove", .flag = &removes}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, override_help, &operands))
    return operands.status;
  int count = !request.id + (removes ? 0 : 2);
  if (!app_expect_operands(&operands, count, count,
                           removes ? "a TARGET or --id"
                                   : "a TARGET or --id, a RULE and a DURATION") ||
      (!removes && !read_duration(operands.items[count - 1], &request.duration)))
    return APP_ERROR;
  if (!request.name)
    return app_usage_error("give --name NAME, from 'tidegate rules'");
  request.key = request.id ? NULL : operands.items[0];
  request.limit = removes ? NULL : operands.items[count - 2];
  return carry_out(&target, removes ? admin_remove_override : admin_override, request, style);
}
