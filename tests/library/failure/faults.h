/* Wrappers around the library's allocations and system calls, which count them and make them fail.
 */
#ifndef TESTS_FAILURE_FAULTS_H
#define TESTS_FAILURE_FAULTS_H

#include <stdbool.h>

typedef struct fault_plan {
  bool armed;   /* otherwise the wrappers do nothing */
  int failing;  /* the number of the call that fails, from 1, or 0 for none */
  bool lasting; /* every later call fails too */

  int calls;
  const char *failed; /* the name of the first call that failed, or NULL */
  int blocks;         /* allocated and not freed */
  long pages;         /* mapped and not unmapped */
} fault_plan;

extern fault_plan faults;

/* How many files and sockets are open. Call it unarmed. */
int count_descriptors(void);

#endif
