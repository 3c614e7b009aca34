/* Reads a subcommand's arguments. */
#ifndef APP_COMMON_OPTIONS_H
#define APP_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#define APP_MAX_OPTIONS 24

/* Set `value` for "--name VALUE", or `flag` for a bare "--name". What they point to starts as NULL
 * or false. */
typedef struct app_option {
  const char *name;
  const char **value;
  bool *flag;
} app_option;

typedef struct app_operands {
  char **items; /* ends with NULL */
  int count;
  int before_dashes; /* how many came before "--", or -1 if there was none */
  int status;        /* what to exit with, if app_parse returned false */
} app_operands;

/* argv[0] is the subcommand's name, and `options` ends with a zeroed entry. Options and operands
 * may come in any order, and the operands are gathered in `argv` itself. Returns false if the
 * command is over: it printed `help` for -h or --help, or an error for an option that is unknown,
 * lacks its value or has two. */
bool app_parse(int argc, char **argv, const app_option *options, const char *help,
               app_operands *operands);

/* Prints the message and a pointer to the help of the subcommand that was parsed. Returns
 * APP_ERROR. */
__attribute__((format(printf, 1, 2))) int app_usage_error(const char *format, ...);

/* Returns false after printing an error, unless there are from `least` to `most` operands.
 * `wanted`, such as "a KEY", says what they are. */
bool app_expect_operands(const app_operands *operands, int least, int most, const char *wanted);

/* These read the value of the argument called `name`, such as "--cost". They return false after
 * printing an error. */
bool app_read_integer(const char *name, const char *text, int64_t least, int64_t most,
                      int64_t *value);
bool app_read_duration(const char *name, const char *text, int64_t *value);

#endif
