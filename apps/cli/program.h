/* What differs between the programs: lean.c is in bin/tidegate, and full.c in the other. */
#ifndef CLI_PROGRAM_H
#define CLI_PROGRAM_H

#include <stdbool.h>

/* Call first, before the arguments are rearranged. Returns false after printing an error. */
bool cli_program_start(int argc, char **argv);

/* The lean program starts over as the full one, so call this before doing anything that must not
 * be done twice. Returns true in the full program, and false after printing an error. */
bool cli_become_full(void);

#endif
