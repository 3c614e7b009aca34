/* Waiting for a turn in a way that a signal can end. */
#ifndef CLI_WAIT_H
#define CLI_WAIT_H

#include "cli/target.h"

/* Like tidegate_wait, but a signal that asks the process to end hands the turn back before it takes
 * effect. Signal handlers and the mask are left as they were. With `announce`, a long wait is
 * mentioned on a terminal. `permit` may be NULL. Returns false after printing an error. */
bool cli_wait(const cli_target *target, int64_t timeout, bool announce, tidegate_permit *permit,
              tidegate_result *result);

/* Sleeps until tidegate_steady_now() reaches `instant`. */
void cli_sleep_until(int64_t instant);

#endif
