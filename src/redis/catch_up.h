/* The changes from the backlog that ride in one run of the script. */
#ifndef TG_REDIS_CATCH_UP_H
#define TG_REDIS_CATCH_UP_H

#include "redis/script.h"

/* All zeros, but for `redis`, is none. */
typedef struct tg_catch_up {
  tg_redis *redis;
  size_t count;
  tg_change *changes;
} tg_catch_up;

/* Adds as many of the tag's changes as there is room for. See tg_backlog_take. */
void tg_catch_up_add(tg_catch_up *catch_up, tg_script *script, uint16_t tag, bool depends,
                     tg_clock *clock);

/* The same for every tag, unless the servers are sharded. */
void tg_catch_up_add_rest(tg_catch_up *catch_up, tg_script *script, tg_clock *clock);

/* Reads their replies. False if these are not the script's. */
bool tg_catch_up_read(tg_catch_up *catch_up, tg_script_reply *reply);

/* For a run that has no reply. Unless it surely changed nothing, only what does no harm twice goes
 * back to the backlog. */
void tg_catch_up_cancel(tg_catch_up *catch_up, bool changed_nothing);

void tg_catch_up_free(tg_catch_up *catch_up);

#endif
