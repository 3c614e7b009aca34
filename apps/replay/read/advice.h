/* Says how a file that could not be read might be. */
#ifndef REPLAY_READ_ADVICE_H
#define REPLAY_READ_ADVICE_H

#include "replay/read/log.h"

/* Prints the file's first line, and the option that would read it. `second` may be empty. */
void replay_advise(const replay_choices *choices, const char *first, const char *second);

/* The names of the record's fields, or only of those that nothing reads. */
replay_cause replay_list_fields(replay_record *record, bool unused_only);

#endif
