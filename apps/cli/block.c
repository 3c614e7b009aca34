/* block and unblock. */
#include <stdio.h>
#include <strings.h>

#include "cli/answers.h"
#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"

#define OPTIONS_HELP                                                                               \
  "Options:\n" CLI_ADMIN_HELP "  --name NAME    the rule under which TARGET is a key\n"            \
  "  --id ID        in place of TARGET: a key's id, from 'tidegate top'\n"                         \
  "  --quiet        print only errors\n"

static const char block_help[] =
    "Usage: tidegate block TARGET DURATION [--name NAME] [OPTION...]\n"
    "\n"
    "Shuts out an address or a range wherever the store guards HTTP, or a key under one rule.\n"
    "DURATION is such as 90m or 7d, or 'forever'. It takes effect within a second.\n"
    "\n" OPTIONS_HELP "\n"
    "Examples:\n"
    "  tidegate block 198.51.100.0/24 6h --store redis://cache\n"
    "  tidegate block --id 5f3c9a1d0b7e2468 forever --name api --config limits.yaml\n";

static const char unblock_help[] = "Usage: tidegate unblock TARGET [--name NAME] [OPTION...]\n"
                                   "\n"
                                   "Lifts a block. TARGET is as 'tidegate blocks' lists it.\n"
                                   "\n" OPTIONS_HELP "\n"
                                   "Examples:\n"
                                   "  tidegate unblock 198.51.100.0/24 --store redis://cache\n";

/* A Redis URL with the wrong database or prefix is a store too. */
static void warn_if_unused(cli_target *target) {
  json_t *answer = cli_ask(target, admin_rules, (admin_request){0}, (cli_style){0});
  if (answer && !json_array_size(json_object_get(answer, "rules")))
    app_say("warning: no named rule has used %s yet", tidegate_store_url(target->store));
  json_decref(answer);
}

static int change(int argc, char **argv, bool blocks) {
  cli_target target = {0};
  cli_style style = {0};
  admin_request request = {.duration = TIDEGATE_FOREVER};
  const app_option options[] = {{"store", .value = &target.store_url},
                                {"config", .value = &target.config},
                                {"name", .value = &request.name},
                                {"id", .value = &request.id},
                                CLI_STYLE_OPTIONS(style),
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, blocks ? block_help : unblock_help, &operands))
    return operands.status;
  int count = !request.id + blocks;
  if (!app_expect_operands(&operands, count, count,
                           blocks ? "a TARGET or --id, and a DURATION" : "a TARGET or --id") ||
      (blocks && strcasecmp(operands.items[count - 1], "forever") != 0 &&
       !app_read_duration("DURATION", operands.items[count - 1], &request.duration)))
    return APP_ERROR;
  request.key = request.id ? NULL : operands.items[0];

  json_t *answer = cli_ask(&target, blocks ? admin_block : admin_unblock, request, style);
  if (answer && !style.json && !style.quiet) {
    cli_cell time = cli_time_cell(answer, "until", cli_now_of(answer), "for ", "for good");
    if (json_is_true(json_object_get(answer, "blocked")))
      printf("%s %s\n",
             blocks ? "blocked" : "unblocked, but another range blocks its first address",
             time.text);
    else
      puts("unblocked");
  }
  if (answer && blocks && !request.name)
    warn_if_unused(&target);
  int status = answer ? APP_DONE : APP_ERROR;
  json_decref(answer);
  cli_target_close(&target);
  return status;
}

int cli_block(int argc, char **argv) {
  return change(argc, argv, true);
}

int cli_unblock(int argc, char **argv) {
  return change(argc, argv, false);
}
