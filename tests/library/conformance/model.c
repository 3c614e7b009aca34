#include "library/conformance/model.h"

#include <string.h>
#include <time.h>

#define HORIZON (INT64_C(3660) * 86400 * TIDEGATE_SECOND)

static wide greater(wide a, wide b) {
  return a > b ? a : b;
}

static wide lesser(wide a, wide b) {
  return a < b ? a : b;
}

static bool is(const model_check *check, tidegate_algorithm algorithm) {
  return check->limit.algorithm == algorithm;
}

static bool slides(const model_check *check) {
  return is(check, TIDEGATE_SLIDING_WINDOW);
}

static bool is_bucket(const model_check *check) {
  return is(check, TIDEGATE_TOKEN_BUCKET) || is(check, TIDEGATE_GCRA) ||
         is(check, TIDEGATE_LEAKY_BUCKET);
}

/* In microseconds times N, in which a unit takes W. A lesser N keeps the microsecond. */
static wide owed(const model_check *check, int64_t now) {
  const model_state *state = check->state;
  wide n = lesser(check->limit.count, state->greatest),
       whole = state->per ? (state->full_at + state->per - 1) / state->per : 0;
  return whole <= now || !n
             ? 0
             : (whole - now) * n - lesser(whole * state->per - state->full_at, n - 1);
}

static int64_t window_of(const model_check *check, int64_t instant) {
  if (!is(check, TIDEGATE_CALENDAR_QUOTA))
    return instant / check->limit.window;
  struct tm date;
  gmtime_r(&(time_t){instant / TIDEGATE_SECOND}, &date);
  return date.tm_year * 12 + date.tm_mon;
}

static int64_t count_of(const model_state *state, int64_t window) {
  return window == state->latest       ? state->current
         : window == state->latest - 1 ? state->previous
                                       : 0;
}

static bool fits(const model_check *check, int64_t now, int64_t cost) {
  const tidegate_limit *limit = &check->limit;
  if (now < check->state->shut_until || is(check, TIDEGATE_BAN))
    return now >= check->state->shut_until;
  if (is(check, TIDEGATE_ROLLING_WINDOW))
    return model_front(check->state, now) == now &&
           model_units_at(check, now) + cost <= limit->count;
  if (is_bucket(check)) {
    if (is(check, TIDEGATE_GCRA))
      cost = (int64_t)lesser(cost, limit->burst);
    return owed(check, now) <= (wide)(limit->burst - cost) * limit->window;
  }
  int64_t window = window_of(check, now);
  wide carried = slides(check) ? count_of(check->state, window - 1) : 0;
  carried = carried * (limit->window - now % limit->window) / limit->window;
  return window >= check->state->latest &&
         carried + count_of(check->state, window) + cost <= limit->count;
}

static int64_t allowance(const model_check *check) {
  return is(check, TIDEGATE_BAN)                  ? INT64_MAX / 2
         : is_bucket(check) && check->limit.count ? check->limit.burst
                                                  : check->limit.count;
}

static int64_t least_wait(const model_check *check, int64_t now, int64_t cost) {
  int64_t most = allowance(check);
  if (is(check, TIDEGATE_GCRA))
    most = (int64_t)greater(most, check->limit.count);
  if (cost == 0 || cost > most)
    return cost ? TIDEGATE_NEVER : 0;
  int64_t low = 0;
  for (int64_t high = fits(check, now, cost) ? 0 : 8 * HORIZON; low < high;) {
    int64_t middle = (low + high) / 2;
    if (fits(check, now + middle, cost))
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static int64_t remaining(const model_check *check, int64_t now) {
  int64_t low = 0;
  for (int64_t high = allowance(check); low < high;) {
    int64_t middle = (low + high + 1) / 2;
    if (fits(check, now, middle))
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

static void owe(const model_check *check, int64_t now, wide amount, int64_t paused_until) {
  model_state *state = check->state;
  if (amount == owed(check, now) && paused_until <= greater(state->shut_until, now))
    return;
  state->greatest = paused_until || state->shut_until > now ? INT64_MAX
                    : !owed(check, now)                     ? check->limit.count
                                        : (int64_t)greater(state->greatest, check->limit.count);
  state->full_at = (wide)now * check->limit.count + amount;
  state->per = check->limit.count;
  paused_until = (int64_t)greater(paused_until, state->shut_until);
  state->shut_until = paused_until > now ? paused_until : 0;
}

/* As if the request came at `turn`. */
static void take(const model_check *check, int64_t now, int64_t turn, int64_t cost) {
  model_state *state = check->state;
  if (cost == 0 || is(check, TIDEGATE_BAN))
    return;
  if (is_bucket(check)) {
    wide from =
        greater(owed(check, now), (greater(turn, state->shut_until) - now) * check->limit.count);
    bool is_full_by_then = turn > now && !owed(check, turn) && state->shut_until <= now;
    owe(check, now, from + (wide)cost * check->limit.window, 0);
    state->greatest = is_full_by_then ? check->limit.count : state->greatest;
  } else if (is(check, TIDEGATE_ROLLING_WINDOW)) {
    model_roll(check, model_front(state, turn), cost);
  } else {
    int64_t window = (int64_t)greater(window_of(check, turn), state->latest);
    int64_t current = (int64_t)lesser((wide)count_of(state, window) + cost, TIDEGATE_MAX_COUNT);
    state->previous = slides(check) ? count_of(state, window - 1) : 0;
    state->current = current;
    state->latest = window;
    state->used = true;
  }
}

static void adjust(const model_check *check, int64_t now, int64_t charged_at) {
  model_state *state = check->state;
  if (is_bucket(check)) {
    wide ceiling = greater((wide)HORIZON * check->limit.count, owed(check, now));
    wide amount = owed(check, now) + (wide)check->cost * check->limit.window;
    owe(check, now, lesser(greater(amount, 0), ceiling), 0);
  } else if (check->cost >= 0 || is(check, TIDEGATE_BAN)) {
    take(check, now, now, check->cost);
  } else if (is(check, TIDEGATE_ROLLING_WINDOW)) {
    model_unroll(check, now, charged_at, -check->cost);
  } else if (window_of(check, now) <= state->latest + slides(check)) {
    if (window_of(check, charged_at) == state->latest)
      state->current = (int64_t)greater(state->current + check->cost, 0);
    if (window_of(check, charged_at) == state->latest - 1)
      state->previous = (int64_t)greater(state->previous + check->cost, 0);
  }
}

static void age_ban(const model_check *check, int64_t now) {
  model_state *state = check->state;
  if (now >= state->shut_until + check->limit.longest_ban)
    state->level = 0;
  if (now >= state->count_closes)
    state->strikes = 0;
}

static void strike(const model_check *check, int64_t now) {
  model_state *state = check->state;
  age_ban(check, now);
  if (state->strikes++ == 0)
    state->count_closes = now + check->limit.window;
  if (state->strikes < check->limit.count)
    return;
  state->shut_until =
      now + (int64_t)lesser((wide)check->limit.window << state->level++, check->limit.longest_ban);
  state->strikes = 0;
}

static void pause_until(const model_check *check, int64_t now, int64_t end) {
  const tidegate_limit *limit = &check->limit;
  if (is_bucket(check) && limit->count) {
    owe(check, now,
        greater(owed(check, now),
                (wide)(end - now) * limit->count + (wide)(limit->burst - 1) * limit->window),
        end);
  } else if (is(check, TIDEGATE_ROLLING_WINDOW) && end > model_front(check->state, now)) {
    model_roll(check, end, 0);
  } else if (is(check, TIDEGATE_BAN) && end > check->state->shut_until) {
    age_ban(check, now);
    check->state->shut_until = end;
  }
}

static void lower(const model_check *check, int64_t now) {
  if (remaining(check, now) <= check->cost)
    return;
  if (is_bucket(check))
    owe(check, now, (wide)(check->limit.burst - check->cost) * check->limit.window, 0);
  else
    take(check, now, now, remaining(check, now) - check->cost);
}

static bool is_first_of_its_state(const model_check *checks, size_t index) {
  for (size_t i = 0; i < index; i++)
    if (checks[i].state == checks[index].state)
      return false;
  return true;
}

static int64_t queue_of(const model_check *check, int64_t now) {
  if (!is(check, TIDEGATE_LEAKY_BUCKET) || !check->cost || !check->limit.count)
    return 0;
  return (int64_t)greater((owed(check, now) + check->limit.count - 1) / check->limit.count,
                          check->state->shut_until - now);
}

static bool has_pushed(const tidegate_call *call, const model_check *checks, size_t count,
                       size_t item, int64_t now) {
  bool pushed = false;
  for (const model_check *check = checks; check < checks + count; check++) {
    int64_t wait = check->item == item ? least_wait(check, now, check->cost) : 0;
    if (wait == TIDEGATE_NEVER || (wait && is(check, TIDEGATE_BAN)))
      return false;
    pushed |= wait && !(is(check, TIDEGATE_ROLLING_WINDOW) &&
                        fits(check, model_front(check->state, now), check->cost));
    pushed |= check->item == item && call->patience == TIDEGATE_QUEUE_WITHIN &&
              queue_of(check, now) > call->timeout;
  }
  return pushed;
}

static void punish(const tidegate_call *call, const model_check *checks, size_t count,
                   tidegate_result *result) {
  model_check struck[TIDEGATE_MAX_CALL_LIMITS];
  size_t strikes = 0;
  for (size_t i = 0; i < count; i++)
    if (is(&checks[i], TIDEGATE_BAN) &&
        has_pushed(call, checks, count, checks[i].item, result->now))
      struck[strikes++] = checks[i];
  for (size_t i = 0; i < strikes; i++) {
    if (is_first_of_its_state(struck, i))
      strike(&struck[i], result->now);
    result->retry_after =
        (int64_t)greater(result->retry_after, least_wait(&struck[i], result->now, 1));
  }
}

static void admit(const tidegate_call *call, const model_check *checks, size_t count,
                  tidegate_result *result) {
  int64_t now = result->now;
  int64_t waits[TIDEGATE_MAX_CALL_LIMITS];
  int64_t turn = 0;
  int64_t queue = 0;
  int64_t banned_for = 0;
  for (size_t i = 0; i < count; i++) {
    waits[i] = least_wait(&checks[i], now, checks[i].cost);
    turn = (int64_t)greater(turn, waits[i]);
    queue = (int64_t)greater(queue, queue_of(&checks[i], now));
    banned_for = (int64_t)greater(banned_for, is(&checks[i], TIDEGATE_BAN) ? waits[i] : 0);
  }
  int64_t delay = (int64_t)greater(turn, queue);
  if (call->patience != TIDEGATE_ANY_QUEUE && delay > lesser(call->timeout, HORIZON))
    result->retry_after = delay;
  else
    result->retry_after = call->patience == TIDEGATE_TURN_WITHIN ? banned_for : turn;
  result->allowed = result->retry_after == 0;
  if (!result->allowed) {
    if (call->operation == TIDEGATE_ACQUIRE && call->patience != TIDEGATE_TURN_WITHIN)
      punish(call, checks, count, result);
    return;
  }
  result->delay = delay;
  result->charged_at = now + turn;
  for (size_t i = 0; call->operation == TIDEGATE_ACQUIRE && i < count; i++)
    if (is_first_of_its_state(checks, i))
      take(&checks[i], now, waits[i] < turn || !is_bucket(&checks[i]) ? now + turn : now,
           checks[i].cost);
}

static void correct(const tidegate_call *call, const model_check *check, int64_t now) {
  if (call->operation == TIDEGATE_RESET)
    *check->state = (model_state){0};
  else if (call->operation == TIDEGATE_ADJUST)
    adjust(check, now, call->charged_at);
  else if (call->operation == TIDEGATE_LOWER)
    lower(check, now);
  else
    pause_until(check, now, now + call->duration);
}

static void describe(const model_check *checks, size_t count, tidegate_result *result) {
  int64_t now = result->now;
  for (const model_check *check = checks; check < checks + count; check++) {
    int64_t left = remaining(check, now);
    if (left < result->remaining && !is(check, TIDEGATE_BAN)) {
      result->remaining = left;
      result->limit = check->limit.count;
    }
    result->banned |= is(check, TIDEGATE_BAN) && !left;
    result->reset_after =
        (int64_t)greater(result->reset_after, least_wait(check, now, allowance(check)));
    result->next_after = (int64_t)greater(result->next_after, least_wait(check, now, 1));
  }
  result->remaining = result->banned ? 0 : result->remaining;
}

/* Under a greater N, a bucket owes the same units. */
static bool convert(const model_check *check, int64_t now) {
  model_state *state = check->state;
  if (!is_bucket(check) || !owed(check, now) || state->greatest >= check->limit.count)
    return false;
  state->full_at = (wide)now * check->limit.count + owed(check, now);
  state->per = state->greatest = check->limit.count;
  return true;
}

tidegate_result model_perform(const tidegate_call *call, model_check *checks, size_t count,
                              int64_t now) {
  int64_t totals[TIDEGATE_MAX_CALL_LIMITS] = {0};
  for (size_t i = 0; i < count; i++)
    for (size_t j = 0; j < count; j++)
      totals[i] += checks[i].state == checks[j].state ? checks[j].cost : 0;
  for (size_t i = 0; i < count; i++)
    checks[i].cost = totals[i];

  static model_state found[TIDEGATE_MAX_CALL_LIMITS], converted[TIDEGATE_MAX_CALL_LIMITS];
  bool is_converted[TIDEGATE_MAX_CALL_LIMITS];
  for (size_t i = 0; i < count; i++) {
    found[i] = *checks[i].state;
    is_converted[i] = convert(&checks[i], now);
    converted[i] = *checks[i].state;
  }

  tidegate_result result = {.allowed = true, .now = now, .charged_at = now, .remaining = INT64_MAX};
  if (call->operation == TIDEGATE_ACQUIRE || call->operation == TIDEGATE_PEEK)
    admit(call, checks, count, &result);
  else
    for (size_t i = 0; i < count; i++)
      if (is_first_of_its_state(checks, i))
        correct(call, &checks[i], now);
  describe(checks, count, &result);
  /* Only a call that writes stores a conversion, or a denied acquire whose cost could fit. */
  for (size_t i = 0; i < count; i++)
    if (is_converted[i] && model_same(checks[i].state, &converted[i]) &&
        !(call->operation == TIDEGATE_ACQUIRE && checks[i].cost &&
          least_wait(&checks[i], now, checks[i].cost) != TIDEGATE_NEVER))
      *checks[i].state = found[i];
  return result;
}

/* A bucket's instant as its microsecond and what that is over by, which is the same under any N. */
static bool same_instant(const model_state *a, const model_state *b) {
  if (!a->per || !b->per)
    return a->per == b->per;
  wide whole = (a->full_at + a->per - 1) / a->per;
  return whole * a->per - a->full_at == whole * b->per - b->full_at;
}

bool model_same(const model_state *a, const model_state *b) {
  return same_instant(a, b) && a->greatest == b->greatest && a->shut_until == b->shut_until &&
         a->used == b->used && a->latest == b->latest && a->current == b->current &&
         a->previous == b->previous && a->record_count == b->record_count &&
         memcmp(a->records, b->records, a->record_count * sizeof *a->records) == 0;
}
