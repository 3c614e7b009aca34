/* Host names to socket addresses. */
#ifndef TG_REDIS_TRANSPORT_NAMES_H
#define TG_REDIS_TRANSPORT_NAMES_H

#include "redis/transport/connection.h"

/* A list of the names looked up so far. NULL is an empty one. */
typedef struct tg_name tg_name;

/* Fills in the destination's choices from its address. The system's resolver takes no deadline, so
 * this may block. It is asked seldom, and its last good answer outlives a failure. */
bool tg_names_resolve(tg_name **names, tg_destination *destination, int64_t now,
                      tidegate_error *fault);

void tg_names_free(tg_name *names);

#endif
