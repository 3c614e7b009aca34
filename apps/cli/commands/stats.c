/* `tidegate stats`. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate stats [OPTION...]\n"
    "\n"
    "Shows how full a shared store is. An entry is one limit on one key that has used some of\n"
    "its allowance. An eviction is such an entry dropped for lack of room.\n"
    "\n"
    "Options:\n" CLI_STORE_HELP "  --config FILE  take the store from a server's configuration\n"
    "  --json         print the figures as JSON\n"
    "\n"
    "Examples:\n"
    "  tidegate stats\n"
    "  tidegate stats --store shared://app --json\n";

/* Percent-encoding leaves it the same URL, and works for bytes that JSON cannot hold. */
static void print_json(const char *url, const tidegate_stats *stats) {
  fputs("{\"store\":\"", stdout);
  for (const unsigned char *c = (const unsigned char *)url; *c; c++)
    printf(*c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "%%%02X" : "%c", *c);
  printf("\",\"bytes\":%" PRIu64 ",\"max_bytes\":%" PRIu64 ",\"capacity\":%" PRIu64
         ",\"entries\":%" PRIu64 ",\"evictions\":%" PRIu64 "}\n",
         stats->bytes, stats->max_bytes, stats->capacity, stats->entries, stats->evictions);
}

static void print_table(const char *url, const tidegate_stats *stats) {
  char safe_url[4096];
  app_safe_text(safe_url, sizeof safe_url, url, strlen(url));
  printf("store      %s\n"
         "bytes      %" PRIu64 "\n"
         "max_bytes  %" PRIu64 "\n"
         "capacity   %" PRIu64 "\n"
         "entries    %" PRIu64 "\n"
         "evictions  %" PRIu64 "\n",
         safe_url, stats->bytes, stats->max_bytes, stats->capacity, stats->entries,
         stats->evictions);
}

static int show(tidegate_store *store, bool json) {
  const char *url = tidegate_store_url(store);
  /* Zeros would read as an empty store. */
  if (tidegate_store_is_remote(store))
    return app_error("%s has no table to count: ask the server, with 'redis-cli info'", url);
  tidegate_stats stats = {.size = sizeof stats};
  tidegate_status status = tidegate_store_stats(store, &stats);
  if (status != TIDEGATE_OK)
    return app_error("%s: %s", url, tidegate_status_message(status));
  (json ? print_json : print_table)(url, &stats);
  return APP_DONE;
}

int cli_stats(int argc, char **argv) {
  cli_target target = {.need = CLI_TAKES_AS_EMPTY};
  bool json = false;
  const app_option options[] = {{"store", .value = &target.store_url},
                                {"config", .value = &target.config},
                                {"json", .flag = &json},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (operands.count)
    return app_usage_error("stats takes only options");
  int status = cli_target_open(&target) ? show(target.store, json) : APP_ERROR;
  cli_target_close(&target);
  return status;
}
