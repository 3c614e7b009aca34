#include "redis/catch_up.h"

#include <stdlib.h>

/* Enough for a rolling window's slices, and few enough to keep Redis for a millisecond or two. */
#define MOST_IN_A_RUN 128

void tg_catch_up_add(tg_catch_up *catch_up, tg_script *script, uint16_t tag, bool depends,
                     tg_clock *clock) {
  tg_backlog *backlog = &catch_up->redis->backlog;
  if (backlog->unsent && !catch_up->changes)
    catch_up->changes = malloc(MOST_IN_A_RUN * sizeof *catch_up->changes);
  if (!backlog->unsent || !catch_up->changes)
    return;
  tg_moment moment = tg_redis_moment(catch_up->redis, clock);
  size_t first = catch_up->count;
  catch_up->count += tg_backlog_take(backlog, tag, depends, moment, catch_up->changes + first,
                                     MOST_IN_A_RUN - first);
  for (size_t i = first; i < catch_up->count; i++)
    tg_script_add_change(script, &catch_up->changes[i], clock, moment.now);
}

void tg_catch_up_add_rest(tg_catch_up *catch_up, tg_script *script, tg_clock *clock) {
  tg_redis *redis = catch_up->redis;
  if (!catch_up->changes || tg_servers_are_sharded(redis->servers))
    return;
  tg_moment moment = tg_redis_moment(redis, clock);
  for (uint32_t tag = 0;
       catch_up->count < MOST_IN_A_RUN && tg_backlog_next_tag(&redis->backlog, &tag, moment); tag++)
    tg_catch_up_add(catch_up, script, (uint16_t)tag, false, clock);
}

bool tg_catch_up_read(tg_catch_up *catch_up, tg_script_reply *reply) {
  for (size_t i = 0; i < catch_up->count; i++) {
    tg_script_outcome outcome;
    if (!tg_script_read_change(reply, &catch_up->changes[i], &outcome))
      return false;
    tg_backlog_confirm(&catch_up->redis->backlog, &catch_up->changes[i], outcome.left_out);
  }
  catch_up->count = 0;
  return true;
}

void tg_catch_up_cancel(tg_catch_up *catch_up, bool changed_nothing) {
  for (size_t i = 0; i < catch_up->count; i++) {
    const tg_change *change = &catch_up->changes[i];
    if (changed_nothing || change->kind == TG_PAUSED || change->kind == TG_RELEASED)
      tg_backlog_put_back(&catch_up->redis->backlog, change);
  }
  catch_up->count = 0;
}

void tg_catch_up_free(tg_catch_up *catch_up) {
  tg_catch_up_cancel(catch_up, false);
  free(catch_up->changes);
}
