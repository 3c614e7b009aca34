#include "cli/address_list.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/message.h"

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

bool cli_read_address_list(const char *path, admin_request *request) {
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
