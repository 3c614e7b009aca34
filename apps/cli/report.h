/* Puts a result into words or JSON. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <tidegate.h>

typedef struct cli_style {
  bool json, quiet;
} cli_style;

/* clang-format off */
#define CLI_STYLE_OPTIONS(style) {"json", .flag = &(style).json}, {"quiet", .flag = &(style).quiet}
/* clang-format on */

#define CLI_STYLE_HELP                                                                             \
  "  --json         print the result as JSON\n"                                                    \
  "  --quiet        print only errors\n"

typedef struct cli_words {
  char text[192];
} cli_words;

/* Such as "denied: retry in 6s". */
cli_words cli_denial_words(const tidegate_result *result);

/* Prints the result, calling it `verb` unless it is a denial. Returns the exit status. */
int cli_report(const char *verb, const tidegate_result *result, cli_style style);

#endif
