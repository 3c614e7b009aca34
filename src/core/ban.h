/* The ban. `count` is how long before `until` the count of strikes closes. `extra` is how long
 * before it the last ban ends, above 6 bits for the level and 10 for the strikes. */
#ifndef TG_CORE_BAN_H
#define TG_CORE_BAN_H

#include "base/exact.h"
#include "core/limit.h"

/* By this level, even the shortest first ban has doubled past the longest. */
#define TG_BAN_MOST_LEVEL 36

typedef struct tg_ban {
  int64_t end;
  int64_t level;
  int64_t strikes;
  int64_t closes; /* when the count of strikes does */
} tg_ban;

TG_INLINE tg_ban tg_ban_at(const tg_limit *limit, tg_state state, int64_t now) {
  if (state.until <= now)
    return (tg_ban){0};
  tg_ban ban = {state.until - (state.extra >> 16),
                tg_min(state.extra >> 10 & 63, TG_BAN_MOST_LEVEL), state.extra & 1023,
                state.until - state.count};
  if (now >= ban.end + limit->longest_ban)
    ban.level = 0;
  if (now >= ban.closes)
    ban.strikes = 0;
  return ban;
}

TG_INLINE tg_state tg_ban_pack(tg_ban ban, int64_t until) {
  /* An end that is further back than this no longer matters. */
  int64_t since_end = tg_min(until - ban.end, 2 * TG_MAX_WINDOW);
  return (tg_state){until, ban.strikes ? until - ban.closes : 0,
                    since_end << 16 | ban.level << 10 | ban.strikes};
}

TG_INLINE tg_state tg_ban_state(const tg_limit *limit, tg_ban ban) {
  if (ban.closes <= ban.end)
    ban.strikes = 0;
  return tg_ban_pack(
      ban, tg_max(ban.end + (ban.level ? limit->longest_ban : 0), ban.strikes ? ban.closes : 0));
}

TG_INLINE int64_t tg_ban_left(const tg_limit *limit, tg_state state, int64_t now) {
  return tg_max(tg_ban_at(limit, state, now).end - now, 0);
}

/* For a key that is not banned. */
static inline tg_state tg_ban_strike(const tg_limit *limit, tg_state state, int64_t now) {
  tg_ban ban = tg_ban_at(limit, state, now);
  if (ban.strikes++ == 0)
    ban.closes = now + limit->window;
  if (ban.strikes >= limit->count) {
    int64_t length =
        tg_min(tg_scale(limit->window, INT64_C(1) << ban.level, 0, 1), limit->longest_ban);
    ban = (tg_ban){.end = now + length, .level = tg_min(ban.level + 1, TG_BAN_MOST_LEVEL)};
  }
  return tg_ban_state(limit, ban);
}

static inline tg_state tg_ban_pause(const tg_limit *limit, tg_state state, int64_t now,
                                    int64_t duration) {
  tg_ban ban = tg_ban_at(limit, state, now);
  if (ban.end >= now + duration)
    return state;
  ban.end = now + duration;
  return tg_ban_state(limit, ban);
}

#endif
