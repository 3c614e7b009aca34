/* The fixed window and the sliding window counter. A fixed window is a sliding one that forgets
 * the previous window's count, and so is as new one window sooner.
 *
 * A key has `count` units in its latest window and, if it slides, `extra` in the one before. The
 * latest starts at `until - W`, or at `until - 2W` if it slides. It is in the future when it holds
 * a booking. */
#ifndef TG_CORE_WINDOW_H
#define TG_CORE_WINDOW_H

#include "base/exact.h"
#include "core/limit.h"

/* The window that takes new requests: the current one, or a later one that holds a booking. */
typedef struct tg_window {
  int64_t start;
  int64_t count;
  int64_t previous;
} tg_window;

TG_INLINE bool tg_window_slides(const tg_limit *limit) {
  return limit->algorithm == TIDEGATE_SLIDING_WINDOW;
}

/* From the start of a window until its count no longer matters. */
TG_INLINE int64_t tg_window_life(const tg_limit *limit) {
  return tg_window_slides(limit) ? 2 * limit->window : limit->window;
}

TG_INLINE int64_t tg_window_start(const tg_limit *limit, int64_t instant) {
  return instant - instant % limit->window;
}

TG_INLINE tg_window tg_window_at(const tg_limit *limit, tg_state state, int64_t now) {
  if (state.until <= now)
    return (tg_window){tg_window_start(limit, now), 0, 0};
  int64_t start = state.until - tg_window_life(limit);
  if (!tg_window_slides(limit))
    return (tg_window){start, state.count, 0};
  if (now < start + limit->window)
    return (tg_window){start, state.count, state.extra};
  return (tg_window){start + limit->window, 0, state.count};
}

TG_INLINE tg_state tg_window_state(const tg_limit *limit, tg_window window) {
  return (tg_state){window.start + tg_window_life(limit), window.count, window.previous};
}

/* The least time into a window, up to W, at which floor(previous * (W - e) / W) <= room. */
TG_INLINE int64_t tg_window_decay(const tg_limit *limit, int64_t previous, int64_t room) {
  if (previous == 0 || previous <= room)
    return 0;
  return limit->window - tg_scale(room + 1, limit->window, -1, previous);
}

/* The least wait until `cost`, from 1 to N, fits. */
TG_INLINE int64_t tg_window_wait(const tg_limit *limit, tg_window window, int64_t now,
                                 int64_t cost) {
  int64_t room = limit->count - cost;
  int64_t turn = window.start;
  if (window.count <= room)
    turn += tg_window_decay(limit, window.previous, room - window.count);
  else if (tg_window_slides(limit))
    turn += limit->window + tg_window_decay(limit, window.count, room);
  else
    turn += limit->window;
  return tg_max(turn - now, 0);
}

TG_INLINE tg_window tg_window_take(const tg_limit *limit, tg_window window, int64_t now,
                                   int64_t cost) {
  /* One window follows another, so a key that outlasted a wrong clock would keep its edges. */
  if (TG_RARELY(window.count == 0 && window.previous && window.start <= now))
    window.start = tg_window_start(limit, now);
  window.count += tg_min(cost, TIDEGATE_MAX_COUNT - window.count);
  return window;
}

/* `now` is within the window. */
TG_INLINE int64_t tg_window_used(const tg_limit *limit, tg_window window, int64_t now) {
  if (!window.previous)
    return window.count;
  return window.count +
         tg_scale(window.previous, window.start + limit->window - now, 0, limit->window);
}

static inline tg_state tg_window_refund(const tg_limit *limit, tg_state state, int64_t now,
                                        int64_t units, int64_t charged_at) {
  int64_t into_latest = charged_at - (state.until - tg_window_life(limit));
  if (state.until <= now || into_latest >= limit->window)
    return state;
  if (into_latest >= 0)
    state.count = tg_max(state.count - units, 0);
  else if (into_latest >= -limit->window)
    state.extra = tg_max(state.extra - units, 0);
  return state;
}

/* The most that a key which is as new by `instant` can have used. */
static inline tg_state tg_window_spent_by(const tg_limit *limit, int64_t instant) {
  return (tg_state){tg_window_start(limit, instant), TIDEGATE_MAX_COUNT,
                    tg_window_slides(limit) ? TIDEGATE_MAX_COUNT : 0};
}

#endif
