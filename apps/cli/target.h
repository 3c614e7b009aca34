/* The state that a command's options name: a store, and a key under a rule. */
#ifndef TIDEGATE_CLI_TARGET_H
#define TIDEGATE_CLI_TARGET_H

#include <tidegate.h>

#include "cli/report.h"

/* What to do where a shared store does not exist. */
typedef enum cli_need {
  CLI_MAKES_STORE,
  CLI_MAKES_OWN_STORE, /* but not a server's, or in place of another user's */
  CLI_TAKES_AS_EMPTY,
  CLI_NEEDS_STORE
} cli_need;

/* Zero it, let the options fill the first part, open it, and close it even if that failed. */
typedef struct cli_target {
  const char *key; /* NULL: the store alone is opened */
  const char *limit, *name, *config, *rule, *store_url, *cost;
  tidegate_algorithm algorithm; /* for limits in `limit` that name none */
  bool long_lived;              /* so it can fall back on its own memory in an outage */
  cli_need need;

  tidegate_store *store;
  const char *key_fault; /* why a --config rule can meet no such key, or NULL */
  tidegate_item item;
  void (*release)(struct cli_target *target); /* frees what `item` points to */
  void *owner;                                /* for `release` */
} cli_target;

/* clang-format off */
#define CLI_TARGET_OPTIONS(target)                                                                 \
  {"limit", .value = &(target).limit}, {"name", .value = &(target).name},                          \
  {"config", .value = &(target).config}, {"rule", .value = &(target).rule},                        \
  {"store", .value = &(target).store_url}
/* clang-format on */

#define CLI_STORE_HELP                                                                             \
  "  --store URL    where the state is kept\n"                                                     \
  "                 (default $TIDEGATE_STORE, or a file in ~/.local/state/tidegate)\n"

#define CLI_TARGET_HELP                                                                            \
  "  --limit RULE   such as 100/minute, or '10/second; 5000/hour gcra'\n"                          \
  "  --name NAME    keeps this rule's state apart from that of other names\n"                      \
  "  --config FILE  take the rule and the store from a server's configuration\n"                   \
  "  --rule NAME    which rule of that file\n" CLI_STORE_HELP

/* These return false after printing an error. The lean program may start over as the full one. */
bool cli_target_open(cli_target *target);
bool cli_target_open_store(cli_target *target, const char *url);
bool cli_target_open_configured(cli_target *target);

/* Carries out `call` on the target's item, unless it has items of its own. */
bool cli_target_perform(const cli_target *target, tidegate_call call, tidegate_result *result);

void cli_say_failure(const tidegate_error *error);

void cli_target_close(cli_target *target);

/* Opens the target, carries out `call`, reports as cli_report does, and closes the target. */
int cli_call_once(cli_target *target, tidegate_call call, const char *verb, cli_style style);

/* Whether the state is in this process's memory, where no other can reach it. */
bool cli_target_is_private(const cli_target *target);

/* ---- wait.c: waiting for a turn in a way that a signal can end ---- */

/* Like tidegate_wait, but a signal that asks the process to end hands the turn back before it takes
 * effect. Signal handlers and the mask are left as they were. With `announce`, a long wait is
 * mentioned on a terminal. `permit` may be NULL. Returns false after printing an error. */
bool cli_wait(const cli_target *target, int64_t timeout, bool announce, tidegate_permit *permit,
              tidegate_result *result);

/* Sleeps until tidegate_steady_now() reaches `instant`. */
void cli_sleep_until(int64_t instant);

#endif
