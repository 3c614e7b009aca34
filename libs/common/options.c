#include "common/options.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <tidegate.h>

#include "common/message.h"

/* What getopt_long returns, besides letters. */
enum { OPERAND = 1, FIRST_OPTION = 256 };

static const char *subcommand = "";

int app_usage_error(const char *format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return app_error("%s (see 'tidegate %s --help')", message, subcommand);
}

static int refuse_option(int found, const char *argument) {
  /* The value is left out, since a store URL may hold a password. */
  int length = (int)strcspn(argument, "=");
  if (found == ':')
    return app_usage_error("%s needs a value", argument);
  if (optopt >= FIRST_OPTION)
    return app_usage_error("%.*s takes no value", length, argument);
  return app_usage_error("unknown option '%.*s'", length, argument);
}

static int set_option(const app_option *option, const char *value) {
  if (!option->value)
    *option->flag = true;
  else if (*option->value)
    return app_usage_error("--%s is given twice", option->name);
  else
    *option->value = value;
  return APP_DONE;
}

/* "-" yields operands in their place, whatever POSIXLY_CORRECT says. ":" silences getopt. */
static int next_argument(int argc, char **argv, const struct option *table) {
  if (optind >= argc || argv[optind][0] != '-' || !isdigit((unsigned char)argv[optind][1]))
    return getopt_long(argc, argv, "-:h", table, NULL);
  optarg = argv[optind++]; /* a negative number */
  return OPERAND;
}

bool app_parse(int argc, char **argv, const app_option *options, const char *help,
               app_operands *operands) {
  struct option table[APP_MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
  for (int i = 0; options[i].name; i++) {
    assert(i < APP_MAX_OPTIONS);
    table[i + 1] =
        (struct option){options[i].name, options[i].value ? required_argument : no_argument, NULL,
                        FIRST_OPTION + i};
  }
  subcommand = argv[0];
  *operands = (app_operands){.items = argv + 1};

  int at = optind;
  for (int found; (found = next_argument(argc, argv, table)) != -1; at = optind) {
    if (found == 'h') {
      fputs(help, stdout);
      /* Otherwise a script's `acquire "$key" --limit ...` would pass for the key "-h". */
      operands->status = argc == 2 ? APP_DONE : APP_ERROR;
      return false;
    }
    if (found == OPERAND)
      operands->items[operands->count++] = optarg;
    else if (found >= FIRST_OPTION)
      operands->status = set_option(&options[found - FIRST_OPTION], optarg);
    else
      operands->status = refuse_option(found, argv[at]);
    if (operands->status != APP_DONE)
      return false;
  }
  operands->before_dashes = at < argc ? operands->count : -1;
  for (int i = optind; i < argc; i++)
    operands->items[operands->count++] = argv[i];
  operands->items[operands->count] = NULL;
  return true;
}

bool app_expect_operands(const app_operands *operands, int least, int most, const char *wanted) {
  if (operands->count < least)
    app_usage_error("%s needs %s", subcommand, wanted);
  else if (operands->count > most)
    app_usage_error("too many arguments: %s takes %s, and a rule with spaces needs quotes",
                    subcommand, wanted);
  return operands->count >= least && operands->count <= most;
}

bool app_read_integer(const char *name, const char *text, int64_t least, int64_t most,
                      int64_t *value) {
  char *end = NULL;
  errno = 0;
  *value = strtoimax(text, &end, 10);
  if (errno == 0 && end != text && *end == '\0' && *value >= least && *value <= most)
    return true;
  app_say("%s must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name, least, most,
          text);
  return false;
}

bool app_read_duration(const char *name, const char *text, int64_t *value) {
  tidegate_error error;
  if (tidegate_duration_parse(text, value, &error) == TIDEGATE_OK)
    return true;
  app_say("%s: %s", name, error.message);
  return false;
}
