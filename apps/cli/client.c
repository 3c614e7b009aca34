/* peek and reset, under every named rule. */
#include <stdio.h>

#include "cli/admin.h"
#include "common/message.h"
#include "common/options.h"

static cli_cell standing(const json_t *row, double now) {
  (void)now;
  if (json_is_true(json_object_get(row, "blocked")))
    return cli_time_cell(row, "retry_after", 0, "blocked for ", "blocked for good");
  if (json_is_true(json_object_get(row, "allowed")))
    return cli_cell_format("%s remaining", cli_cell_of(row, "remaining").text);
  const char *verb = json_is_true(json_object_get(row, "shadow"))   ? "would deny for "
                     : json_is_true(json_object_get(row, "banned")) ? "banned for "
                                                                    : "denying for ";
  return cli_time_cell(row, "retry_after", 0, verb, "denying always");
}

static cli_cell limit_of(const json_t *row, double now) {
  (void)now;
  return cli_cell_format("%s%s", cli_cell_of(row, "limit").text,
                         json_is_true(json_object_get(row, "overridden")) ? " (overridden)" : "");
}

static void print_answer(const json_t *answer, bool resets) {
  const cli_column columns[] = {{resets ? "RESET" : "RULE", "rule", NULL},
                                {resets ? "WAS" : "STATE", NULL, standing},
                                {"LIMIT", NULL, limit_of},
                                {0}};
  const json_t *rows = json_object_get(answer, "rules");
  if (json_array_size(rows))
    cli_table_print(columns, rows, SIZE_MAX, 0);
  else
    puts("no rule holds anything against this client");
  bool is_blocked = json_is_true(json_object_get(answer, "address_blocked"));
  if (is_blocked)
    printf("its address is blocked %s\n",
           cli_time_cell(answer, "blocked_for", 0, "for ", "for good").text);
  for (size_t i = 0; i < json_array_size(rows); i++)
    is_blocked |= json_is_true(json_object_get(json_array_get(rows, i), "blocked"));
  if (is_blocked && resets)
    puts("a reset lifts no block: 'tidegate unblock' does");
}

int cli_peek_or_reset_client(cli_target *target, const char *id, bool resets, cli_style style) {
  if (target->cost)
    return app_usage_error("--cost needs --limit or --rule");
  admin_request request = {.key = target->key, .id = id, .name = target->name};
  json_t *answer = cli_ask(target, resets ? admin_reset : admin_peek, request, style);
  cli_target_close(target);
  if (!answer)
    return APP_ERROR;
  if (!style.json && !style.quiet)
    print_answer(answer, resets);
  int status = resets || json_is_true(json_object_get(answer, "allowed")) ? APP_DONE : APP_DENIED;
  const json_t *incomplete = json_object_get(answer, "incomplete");
  for (size_t i = 0; i < json_array_size(incomplete); i++)
    status = app_error("the rule '%s' has more than %d texts, so some were not tried: give the "
                       "client's with --limit and --name",
                       json_string_value(json_array_get(incomplete, i)), TIDEGATE_MAX_TEXTS);
  json_decref(answer);
  return status;
}
