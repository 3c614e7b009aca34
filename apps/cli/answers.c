#include "cli/answers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/format.h"
#include "common/message.h"
#include "common/options.h"
#include "common/state.h"
#include "common/store.h"

static void say_store(void *context, const char *url, const char *user) {
  if (!(*(size_t *)context)++)
    app_say("name a store with --store, --config or TIDEGATE_STORE. These are in use:");
  app_say("  --store '%s'  (%s)", url, user);
}

static void list_stores(void) {
  size_t count = 0;
  tidegate_stores_find(say_store, &count);
  app_state shell;
  if (app_state_of_shell(false, &shell, &(tidegate_error){0}) && access(shell.path, F_OK) == 0)
    say_store(&count, shell.url, "shell commands");
  if (!count)
    app_say("name a store with --store, --config or TIDEGATE_STORE: this user has no server or "
            "application running");
}

bool cli_admin_open(cli_target *target) {
  if (!target->config && !app_store_url(target->store_url, NULL)) {
    list_stores();
    return false;
  }
  cli_target store = {
      .config = target->config, .store_url = target->store_url, .need = CLI_NEEDS_STORE};
  bool is_open = cli_target_open(&store);
  *target = store;
  if (is_open && cli_target_is_private(target))
    app_say("a memory store belongs to one process, and no command can reach it");
  return is_open && !cli_target_is_private(target);
}

json_t *cli_ask(cli_target *target, admin_function *function, admin_request request,
                cli_style style) {
  if (!target->store && !cli_admin_open(target))
    return NULL;
  request.store = target->store;
  tidegate_error error;
  json_t *answer = function(&request, &error);
  if (!answer)
    app_say("%s", error.message);
  if (answer && style.json && json_dumpf(answer, stdout, ADMIN_JSON) == 0)
    putchar('\n');
  return answer;
}

cli_cell cli_time_cell(const json_t *row, const char *member, double from, const char *before,
                       const char *never) {
  const json_t *value = json_object_get(row, member);
  if (json_is_null(value))
    return cli_cell_format("%s", never);
  double seconds = fabs(json_number_value(value) - from);
  return cli_cell_format("%s%s", before,
                         app_duration((int64_t)(seconds + 0.999) * TIDEGATE_SECOND).text);
}

cli_cell cli_client_cell(const json_t *row, double now) {
  (void)now;
  const json_t *client = json_object_get(row, "client");
  if (json_is_null(client))
    return cli_cell_format("--id %s", cli_cell_of(row, "id").text);
  return json_string_length(client) ? cli_cell_of(row, "client") : cli_cell_format("(everyone)");
}

double cli_now_of(const json_t *answer) {
  return json_number_value(json_object_get(answer, "now"));
}
