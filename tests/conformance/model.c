#include "conformance/model.h"

#define HORIZON (INT64_C(3660) * 86400 * TIDEGATE_SECOND)

static wide greater(wide a, wide b) {
  return a > b ? a : b;
}

static wide lesser(wide a, wide b) {
  return a < b ? a : b;
}

static bool slides(const model_check *check) {
  return check->limit.algorithm == TIDEGATE_SLIDING_WINDOW;
}

static bool is_window(const model_check *check) {
  return slides(check) || check->limit.algorithm == TIDEGATE_FIXED_WINDOW;
}

/* In microseconds times N, in which a unit takes W. */
static wide owed(const model_check *check, int64_t now) {
  return greater(check->state->full_at - (wide)now * check->limit.count, 0);
}

static int64_t owed_rounded_up(const model_check *check, int64_t now) {
  return (int64_t)((owed(check, now) + check->limit.count - 1) / check->limit.count);
}

static int64_t count_of(const model_state *state, int64_t window) {
  return window == state->latest       ? state->current
         : window == state->latest - 1 ? state->previous
                                       : 0;
}

static bool fits(const model_check *check, int64_t now, int64_t cost) {
  const tidegate_limit *limit = &check->limit;
  if (!is_window(check)) {
    if (limit->algorithm == TIDEGATE_GCRA)
      cost = (int64_t)lesser(cost, limit->burst);
    return owed(check, now) <= (wide)(limit->burst - cost) * limit->window;
  }
  int64_t window = now / limit->window;
  wide carried = slides(check) ? count_of(check->state, window - 1) : 0;
  carried = carried * (limit->window - now % limit->window) / limit->window;
  return window >= check->state->latest &&
         carried + count_of(check->state, window) + cost <= limit->count;
}

static int64_t allowance(const model_check *check) {
  return is_window(check) || !check->limit.count ? check->limit.count : check->limit.burst;
}

static int64_t least_wait(const model_check *check, int64_t now, int64_t cost) {
  int64_t most = allowance(check);
  if (check->limit.algorithm == TIDEGATE_GCRA)
    most = (int64_t)greater(most, check->limit.count);
  if (cost == 0 || cost > most)
    return cost ? TIDEGATE_NEVER : 0;
  int64_t low = 0;
  for (int64_t high = 8 * HORIZON; low < high;) {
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

static void owe(const model_check *check, int64_t now, wide amount) {
  if (amount != owed(check, now))
    check->state->full_at = (wide)now * check->limit.count + amount;
}

static void take(const model_check *check, int64_t now) {
  model_state *state = check->state;
  if (check->cost == 0)
    return;
  if (!is_window(check)) {
    owe(check, now, owed(check, now) + (wide)check->cost * check->limit.window);
    return;
  }
  int64_t window = (int64_t)greater(now / check->limit.window, state->latest);
  *state = (model_state){
      .used = true,
      .latest = window,
      .current = (int64_t)lesser((wide)count_of(state, window) + check->cost, TIDEGATE_MAX_COUNT),
      .previous = slides(check) ? count_of(state, window - 1) : 0};
}

static void adjust(const model_check *check, int64_t now, int64_t charged_at) {
  model_state *state = check->state;
  if (!is_window(check)) {
    wide ceiling = greater((wide)HORIZON * check->limit.count, owed(check, now));
    wide amount = owed(check, now) + (wide)check->cost * check->limit.window;
    owe(check, now, lesser(greater(amount, 0), ceiling));
  } else if (check->cost > 0) {
    take(check, now);
  } else if (now / check->limit.window <= state->latest + slides(check)) {
    if (charged_at / check->limit.window == state->latest)
      state->current = (int64_t)greater(state->current + check->cost, 0);
    if (charged_at / check->limit.window == state->latest - 1)
      state->previous = (int64_t)greater(state->previous + check->cost, 0);
  }
}

static bool is_first_of_its_state(const model_check *checks, size_t index) {
  for (size_t i = 0; i < index; i++)
    if (checks[i].state == checks[index].state)
      return false;
  return true;
}

static void admit(const tidegate_call *call, const model_check *checks, size_t count,
                  tidegate_result *result) {
  int64_t now = result->now;
  int64_t waits[TIDEGATE_MAX_CALL_LIMITS];
  int64_t turn = 0;
  int64_t queue = 0;
  for (size_t i = 0; i < count; i++) {
    waits[i] = least_wait(&checks[i], now, checks[i].cost);
    turn = (int64_t)greater(turn, waits[i]);
    if (checks[i].limit.algorithm == TIDEGATE_LEAKY_BUCKET && checks[i].cost &&
        checks[i].limit.count)
      queue = (int64_t)greater(queue, owed_rounded_up(&checks[i], now));
  }
  int64_t delay = (int64_t)greater(turn, queue);
  if (call->patience != TIDEGATE_ANY_QUEUE && delay > lesser(call->timeout, HORIZON))
    result->retry_after = delay;
  else if (call->patience != TIDEGATE_TURN_WITHIN)
    result->retry_after = turn;
  result->allowed = result->retry_after == 0;
  if (!result->allowed)
    return;
  result->delay = delay;
  result->charged_at = now + turn;
  for (size_t i = 0; call->operation == TIDEGATE_ACQUIRE && i < count; i++)
    if (is_first_of_its_state(checks, i))
      take(&checks[i], waits[i] < turn || is_window(&checks[i]) ? now + turn : now);
}

static void correct(const tidegate_call *call, const model_check *check, int64_t now) {
  const tidegate_limit *limit = &check->limit;
  if (call->operation == TIDEGATE_RESET)
    *check->state = (model_state){0};
  else if (call->operation == TIDEGATE_ADJUST)
    adjust(check, now, call->charged_at);
  else if (!is_window(check) && limit->count)
    owe(check, now,
        greater(owed(check, now),
                (wide)call->duration * limit->count + (wide)(limit->burst - 1) * limit->window));
}

tidegate_result model_perform(const tidegate_call *call, model_check *checks, size_t count,
                              int64_t now) {
  int64_t totals[TIDEGATE_MAX_CALL_LIMITS] = {0};
  for (size_t i = 0; i < count; i++)
    for (size_t j = 0; j < count; j++)
      totals[i] += checks[i].state == checks[j].state ? checks[j].cost : 0;
  for (size_t i = 0; i < count; i++)
    checks[i].cost = totals[i];

  tidegate_result result = {.allowed = true, .now = now, .charged_at = now, .remaining = INT64_MAX};
  if (call->operation == TIDEGATE_ACQUIRE || call->operation == TIDEGATE_PEEK)
    admit(call, checks, count, &result);
  else
    for (size_t i = 0; i < count; i++)
      if (is_first_of_its_state(checks, i))
        correct(call, &checks[i], now);
  for (const model_check *check = checks; check < checks + count; check++) {
    if (remaining(check, now) < result.remaining) {
      result.remaining = remaining(check, now);
      result.limit = check->limit.count;
    }
    result.reset_after =
        (int64_t)greater(result.reset_after, least_wait(check, now, allowance(check)));
  }
  return result;
}

bool model_same(const model_state *a, const model_state *b) {
  return a->full_at == b->full_at && a->used == b->used && a->latest == b->latest &&
         a->current == b->current && a->previous == b->previous;
}
