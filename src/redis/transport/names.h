/* Host names to socket addresses. */
#ifndef TG_REDIS_TRANSPORT_NAMES_H
#define TG_REDIS_TRANSPORT_NAMES_H

#include <pthread.h>

#include "redis/transport/connection.h"

/* Those looked up so far. */
typedef struct tg_names {
  pthread_mutex_t mutex;
  struct tg_name *first;
} tg_names;

/* Fills in the destination's choices from its address. The system's resolver takes no deadline, so
 * this may block. It is asked seldom, and its last good answer outlives a failure. */
bool tg_names_resolve(tg_names *names, tg_destination *destination, int64_t now,
                      tidegate_error *fault);

void tg_names_free(tg_names *names);

#endif
