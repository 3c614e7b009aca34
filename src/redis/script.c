#include "redis/script.h"

#include <stdio.h>
#include <string.h>

#include "core/bucket.h"
#include "core/bytes.h"
#include "core/window.h"
#include "script_text.h"

/* These two lists are the script's too. */
enum { READ, ACQUIRE, ADJUST, PAUSE, HAND_BACK, RESET, PROBE };
enum { UNTOUCHED, BUCKET, LEAKY, FIXED, SLIDING };

enum { NUMBER_SIZE = 8, STATE_SIZE = 3 * NUMBER_SIZE };

/* Later than any state's `until`, and exact as a double. */
#define BEYOND (TG_LAST_INSTANT + 4 * TG_HORIZON)

/* The operation and the time, then:
 *   ACQUIRE    the longest wait for a turn, and the longest queue
 *   ADJUST     the most that a charge may leave owing
 *   HAND_BACK  when the turn comes */
typedef struct call_numbers {
  int64_t values[4];
} call_numbers;

/* For HAND_BACK, the booked state and the one to restore. Otherwise the kind and N, then:
 *   a window's ACQUIRE or ADJUST  W, the cost or delta, and when a refunded cost was charged
 *   a bucket's ACQUIRE            the cost's time, and the most that may be owed beforehand
 *   a bucket's ADJUST             the delta's time, and when a refunded cost would be paid off
 *   a bucket's PAUSE              the least to owe
 * Each of a bucket's times is a tg_span, so the script need not multiply. */
typedef struct key_numbers {
  int64_t values[6];
} key_numbers;

static int64_t kind_of(const tg_limit *limit) {
  if (tg_is_window(limit->algorithm))
    return tg_window_slides(limit) ? SLIDING : FIXED;
  if (limit->count == 0)
    return UNTOUCHED;
  return limit->algorithm == TIDEGATE_LEAKY_BUCKET ? LEAKY : BUCKET;
}

static key_numbers for_acquire(const tg_limit *limit, int64_t cost) {
  if (cost == 0)
    return (key_numbers){{UNTOUCHED}};
  if (tg_is_window(limit->algorithm))
    return (key_numbers){{kind_of(limit), limit->count, limit->window, cost}};
  tg_span price = tg_bucket_time_for(limit, cost);
  tg_span room = tg_bucket_time_for(limit, tg_max(limit->capacity - cost, 0));
  return (key_numbers){
      {kind_of(limit), limit->count, price.whole, price.slack, room.whole, room.slack}};
}

static key_numbers for_adjust(const tg_limit *limit, int64_t delta, int64_t charged_at,
                              tg_span paid_at) {
  if (delta == 0 || kind_of(limit) == UNTOUCHED)
    return (key_numbers){{UNTOUCHED}};
  int64_t sign = delta < 0 ? -1 : 1;
  int64_t units = sign * delta;
  if (tg_is_window(limit->algorithm))
    return (key_numbers){{kind_of(limit), limit->count, limit->window,
                          sign * tg_min(units, TIDEGATE_MAX_COUNT), charged_at}};
  tg_span change = tg_product(units, limit->window) < tg_product(BEYOND, limit->count)
                       ? tg_bucket_time_for(limit, units)
                       : (tg_span){BEYOND, 0};
  return (key_numbers){{BUCKET, limit->count, sign * change.whole, sign * change.slack,
                        paid_at.whole, paid_at.slack}};
}

static key_numbers for_undo(const tg_check *check) {
  const tg_limit *limit = check->limit;
  return for_adjust(limit, -check->cost, check->after.until - tg_window_life(limit),
                    (tg_span){check->after.until, check->after.count});
}

static key_numbers for_commit(const tg_decision *decision, const tg_check *check) {
  const tg_limit *limit = check->limit;
  switch (decision->operation) {
  case TIDEGATE_ACQUIRE:
    return for_acquire(limit, check->cost);
  case TIDEGATE_ADJUST:
    return for_adjust(limit, check->cost, decision->argument, (tg_span){BEYOND, 0});
  case TIDEGATE_PAUSE:
    if (kind_of(limit) != BUCKET && kind_of(limit) != LEAKY)
      break;
    return (key_numbers){{BUCKET, limit->count, decision->argument + limit->tolerance.whole,
                          limit->tolerance.slack}};
  case TIDEGATE_HAND_BACK:
    return (key_numbers){{check->booked.until, check->booked.count, check->booked.previous,
                          check->restore.until, check->restore.count, check->restore.previous}};
  default:
    break;
  }
  return (key_numbers){{UNTOUCHED}};
}

static call_numbers for_call(const tg_decision *decision, tg_intent intent, int64_t now) {
  if (intent != TG_COMMIT)
    return (call_numbers){{intent == TG_UNDO ? ADJUST : READ, now}};
  int64_t longest = tg_min(decision->timeout, TG_HORIZON);
  bool any_queue = !decision->may_book && decision->timeout == TIDEGATE_FOREVER;
  switch (decision->operation) {
  case TIDEGATE_ACQUIRE:
    return (call_numbers){
        {ACQUIRE, now, decision->may_book ? longest : 0, any_queue ? BEYOND : longest}};
  case TIDEGATE_ADJUST:
    return (call_numbers){{ADJUST, now, TG_HORIZON}};
  case TIDEGATE_PAUSE:
    return (call_numbers){{PAUSE, now}};
  case TIDEGATE_HAND_BACK:
    return (call_numbers){{HAND_BACK, now, decision->argument}};
  case TIDEGATE_RESET:
    return (call_numbers){{RESET, now}};
  default:
    return (call_numbers){{READ, now}};
  }
}

static unsigned char *pack(unsigned char *bytes, const int64_t *values, size_t count) {
  for (size_t i = 0; i < count; i++, bytes += NUMBER_SIZE) {
    double number = (double)values[i];
    uint64_t word;
    memcpy(&word, &number, sizeof word);
    tg_store_word(bytes, word);
  }
  return bytes;
}

static bool unpack(const char *bytes, int64_t most, int64_t *value) {
  uint64_t word = tg_load_word(bytes);
  double number;
  memcpy(&number, &word, sizeof number);
  if (!(number >= 0 && number <= (double)most))
    return false;
  *value = (int64_t)number;
  return (double)*value == number;
}

static void begin_call(tg_commands *commands, size_t key_count, bool with_text) {
  tg_commands_begin(commands, key_count + 4);
  if (with_text) {
    tg_commands_word(commands, "EVAL", 4);
    tg_commands_word(commands, script_text, sizeof script_text);
  } else {
    tg_commands_word(commands, "EVALSHA", 7);
    tg_commands_word(commands, script_sha1, sizeof script_sha1 - 1);
  }
  char digits[8];
  tg_commands_word(commands, digits, (size_t)snprintf(digits, sizeof digits, "%zu", key_count));
}

static void add_key(tg_commands *commands, const tg_redis *redis, const tg_key *key) {
  char name[sizeof redis->prefix + TG_KEY_SUFFIX_SIZE];
  memcpy(name, redis->prefix, redis->prefix_length);
  tg_key_format(key, name + redis->prefix_length);
  tg_commands_word(commands, name, redis->prefix_length + TG_KEY_SUFFIX_SIZE);
}

static size_t member_count(const tg_run *run) {
  return (size_t)__builtin_popcountll(run->members);
}

void tg_script_write(tg_commands *commands, const tg_redis *redis, const tg_run *run,
                     tg_intent intent, int64_t now, bool with_text) {
  const tg_decision *decision = run->decision;
  unsigned char arguments[sizeof(call_numbers) + TIDEGATE_MAX_CALL_LIMITS * sizeof(key_numbers)];
  call_numbers call = for_call(decision, intent, now);
  unsigned char *end = pack(arguments, call.values, sizeof call / NUMBER_SIZE);
  begin_call(commands, member_count(run), with_text);
  for (size_t i = 0; i < decision->count; i++) {
    if (!tg_run_has(run, i))
      continue;
    add_key(commands, redis, &run->keys[i]);
    if (intent == TG_READ)
      continue;
    const tg_check *check = &decision->checks[i];
    key_numbers key = intent == TG_UNDO ? for_undo(check) : for_commit(decision, check);
    end = pack(end, key.values, sizeof key / NUMBER_SIZE);
  }
  tg_commands_word(commands, arguments, (size_t)(end - arguments));
}

static bool read_time(const tidegate_reply *reply, size_t key_count, int64_t *now) {
  return reply->kind == TIDEGATE_REPLY_STRING &&
         reply->length == NUMBER_SIZE + key_count * STATE_SIZE &&
         unpack(reply->text, TG_LAST_INSTANT, now);
}

bool tg_script_read(const tidegate_reply *reply, const tg_run *run, int64_t *now) {
  if (!read_time(reply, member_count(run), now))
    return false;
  const char *bytes = reply->text + NUMBER_SIZE;
  for (size_t i = 0; i < run->decision->count; i++) {
    if (!tg_run_has(run, i))
      continue;
    tg_state *state = &run->decision->checks[i].before;
    if (!unpack(bytes, BEYOND, &state->until) ||
        !unpack(bytes + NUMBER_SIZE, TIDEGATE_MAX_COUNT, &state->count) ||
        !unpack(bytes + 2 * NUMBER_SIZE, TIDEGATE_MAX_COUNT, &state->previous))
      return false;
    bytes += STATE_SIZE;
  }
  return true;
}

void tg_script_write_probe(tg_commands *commands, const tg_redis *redis, uint16_t tag) {
  call_numbers call = {{PROBE, TG_SERVER_CLOCK}};
  unsigned char arguments[sizeof call];
  pack(arguments, call.values, sizeof call / NUMBER_SIZE);
  /* With the text, so that the calls which follow find the script loaded. */
  begin_call(commands, 1, true);
  add_key(commands, redis, &(tg_key){.tag = tag});
  tg_commands_word(commands, arguments, sizeof arguments);
}

bool tg_script_read_probe(const tidegate_reply *reply) {
  int64_t now;
  return read_time(reply, 1, &now);
}
