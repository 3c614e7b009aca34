/* Running a command as a child, as though this process had become it. */
#ifndef CLI_CHILD_H
#define CLI_CHILD_H

#include <stdint.h>

typedef struct cli_child {
  int (*become)(void *context); /* in the child: returns an exit status if it cannot */
  void (*tick)(void *context);  /* in this process, every `interval` while the child lives */
  void *context;
  int64_t interval;
} cli_child;

/* Passes signals on until the child ends, and returns its wait status, or -1 if there could be no
 * child. Signals then stay blocked. On Linux the child dies with this process. */
int cli_child_run(const cli_child *child);

/* Ends this process by the signal that ended the child, or else returns its exit status. */
int cli_child_imitate(int status);

#endif
