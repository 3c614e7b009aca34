#include "cli/table.h"

#include <stdarg.h>
#include <string.h>

#include "common/text.h"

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
