/* An operator's requests, and their answers as words and tables. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/admin.h"
#include "common/format.h"
#include "common/message.h"
#include "common/options.h"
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

/* ---- Tables ---- */

cli_cell cli_cell_format(const char *format, ...) {
  cli_cell cell;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cell.text, sizeof cell.text, format, arguments);
  va_end(arguments);
  return cell;
}

cli_cell cli_cell_of(const json_t *row, const char *member) {
  const json_t *value = json_object_get(row, member);
  if (json_is_integer(value))
    return cli_cell_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
  cli_cell cell = {"-"};
  if (json_string_length(value))
    app_safe_text(cell.text, sizeof cell.text - 64, json_string_value(value),
                  json_string_length(value));
  return cell;
}

/* A row of NULL is the headings. Returns the width. */
static size_t fill(cli_cell *cell, const cli_column *column, const json_t *row, double now) {
  cli_cell made = !row             ? cli_cell_format("%s", column->heading)
                  : column->member ? cli_cell_of(row, column->member)
                                   : column->cell(row, now);
  return app_safe_text(cell->text, sizeof cell->text, made.text, strlen(made.text));
}

void cli_table_print(const cli_column *columns, const json_t *rows, size_t most_rows, double now) {
  size_t widths[CLI_MOST_COLUMNS] = {0}, total = json_array_size(rows);
  size_t count = total < most_rows ? total : most_rows;
  cli_cell cell;
  for (int prints = 0; prints < 2; prints++)
    for (size_t line = 0; line <= count; line++)
      for (size_t i = 0; columns[i].heading; i++) {
        size_t width = fill(&cell, &columns[i], line ? json_array_get(rows, line - 1) : NULL, now);
        widths[i] = width > widths[i] ? width : widths[i];
        if (prints && columns[i + 1].heading)
          printf("%s%*s", cell.text, (int)(widths[i] - width) + 2, "");
        else if (prints)
          puts(cell.text);
      }
  if (count < total)
    printf("and %zu more\n", total - count);
}
