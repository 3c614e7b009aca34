#include "redis/protocol/script.h"

#include <stdio.h>

#include "core/ban.h"
#include "inspect_text.h"
#include "notes_text.h"
#include "script_text.h"

/* These are the script's too. */
enum { ADMIT = 1, TRY, CORRECT, HAND_BACK, RESET, PROBE, CHANGE };
enum { STRIKES = 1, STANDS_ALONE = 2, ACQUIRES = 4 };
enum { IS_LEAKY = 1, HAS_OLD_KEY = 2 };
enum { NUMBER_SIZE = 8, HEAD_SIZE = 3 + 3 * NUMBER_SIZE, CHECK_SIZE = 4 + 6 * NUMBER_SIZE };

/* ---- Writing ---- */

static unsigned char *pack(unsigned char *bytes, const int64_t *values, size_t count) {
  for (size_t i = 0; i < count; i++, bytes += NUMBER_SIZE) {
    double number = (double)values[i];
    uint64_t word;
    memcpy(&word, &number, sizeof word);
    tg_store_word(bytes, word);
  }
  return bytes;
}

/* `numbers` are the time, then the longest wait for a turn and the longest queue, or to hand a turn
 * back, when it comes. */
static unsigned char *put_head(unsigned char *bytes, int operation, int checks, int flags,
                               const int64_t numbers[3]) {
  *bytes++ = (unsigned char)operation;
  *bytes++ = (unsigned char)checks;
  *bytes++ = (unsigned char)flags;
  return pack(bytes, numbers, 3);
}

void tg_script_add_word(tg_buffer *words, const void *bytes, size_t length) {
  tg_commands_word(words, bytes, length);
  words->count++;
}

static void end_call(tg_script *script, const unsigned char *bytes, const unsigned char *end) {
  tg_script_add_word(&script->calls, bytes, (size_t)(end - bytes));
}

static void add_name(tg_script *script, uint16_t tag, const unsigned char *digest) {
  const tg_redis *redis = script->redis;
  char name[sizeof redis->prefix + TG_KEY_SUFFIX_SIZE];
  memcpy(name, redis->prefix, redis->prefix_length);
  tg_key_format(tag, digest, name + redis->prefix_length);
  tg_script_add_word(&script->keys, name, redis->prefix_length + TG_KEY_SUFFIX_SIZE);
}

/* Returns the flag for an old name, if that was added too. */
static int add_key(tg_script *script, const tg_key *key) {
  add_name(script, key->tag, key->digest);
  if (!key->has_old || script->is_bare)
    return 0;
  add_name(script, key->tag, key->old_digest);
  return HAS_OLD_KEY;
}

static unsigned char *put_call_head(unsigned char *bytes, const tg_call *call) {
  const tg_decision *decision = &call->plan->decision;
  int64_t numbers[3] = {call->plan->clock.read ? call->plan->clock.reading
                        : call->deadline       ? -call->deadline
                                               : TG_SERVER_CLOCK};
  int operation = decision->operation == TIDEGATE_RESET ? RESET : CORRECT;
  if (decision->operation == TIDEGATE_HAND_BACK) {
    operation = HAND_BACK;
    numbers[1] = call->intent == TG_COMMIT ? decision->argument : 0;
  } else if (decision->operation <= TIDEGATE_PEEK && call->intent != TG_UNDO) {
    int64_t longest = tg_min(decision->timeout, TG_HORIZON);
    operation = call->intent == TG_COMMIT ? ADMIT : TRY;
    numbers[1] = decision->may_book ? longest : 0;
    numbers[2] = !decision->may_book && decision->timeout == TIDEGATE_FOREVER ? TG_BEYOND : longest;
  }
  return put_head(bytes, operation, __builtin_popcountll(call->members),
                  (decision->may_strike ? STRIKES : 0) | STANDS_ALONE |
                      (decision->operation == TIDEGATE_ACQUIRE ? ACQUIRES : 0),
                  numbers);
}

void tg_script_add_call(tg_script *script, const tg_call *call) {
  const tg_plan *plan = call->plan;
  unsigned char bytes[HEAD_SIZE + TIDEGATE_MAX_CALL_LIMITS * CHECK_SIZE];
  unsigned char *end = put_call_head(bytes, call);
  for (size_t i = 0; i < plan->decision.count; i++) {
    const tg_check *check = &plan->decision.checks[i];
    if (!(call->members >> i & 1))
      continue;
    tg_arguments arguments = tg_arguments_of_check(call, check);
    *end++ = (unsigned char)(check->limit->family + 1);
    *end++ = arguments.action;
    *end++ = check->item;
    *end++ = (unsigned char)((check->limit->algorithm == TIDEGATE_LEAKY_BUCKET ? IS_LEAKY : 0) |
                             add_key(script, &call->keys[i]));
    end = pack(end, arguments.numbers, 6);
  }
  end_call(script, bytes, end);
}

void tg_script_add_change(tg_script *script, const tg_change *change, const tg_clock *clock,
                          int64_t now) {
  unsigned char bytes[HEAD_SIZE + 2 + TG_CHANGE_NUMBERS * NUMBER_SIZE], receipt[TG_DIGEST_SIZE];
  int64_t numbers[TG_CHANGE_NUMBERS] = {clock->read ? now : TG_SERVER_CLOCK, now,
                                        script->redis->store->timeout + TIDEGATE_SECOND};
  unsigned char *end = put_head(bytes, CHANGE, change->kind, change->has_mark, numbers);
  *end++ = change->family + 1;
  *end++ = (unsigned char)add_key(script, &change->key);
  if (change->kind == TG_UNITS) {
    memcpy(receipt, change->key.digest, sizeof receipt);
    tg_store_word(receipt, change->id);
    add_name(script, change->key.tag, receipt);
  }
  tg_arguments_of_change(change, numbers);
  end_call(script, bytes, pack(end, numbers, TG_CHANGE_NUMBERS));
}

void tg_script_add_probe(tg_script *script, uint16_t tag) {
  unsigned char bytes[HEAD_SIZE];
  add_key(script, &(tg_key){.tag = tag});
  end_call(script, bytes, put_head(bytes, PROBE, 0, 0, (int64_t[3]){TG_SERVER_CLOCK}));
}

static void add_words(tg_buffer *commands, const tg_buffer *words) {
  commands->out_of_memory |= words->out_of_memory;
  tg_buffer_append(commands, words->bytes, words->length);
}

/* A script is named by its SHA-1 unless there is a `length` of text. */
static void add_run(tg_buffer *commands, const tg_script *script, const void *name, size_t length) {
  char digits[24];
  tg_commands_begin(commands, 3 + script->keys.count + script->calls.count);
  tg_commands_word(commands, "EVALSHA", length ? 4 : 7);
  tg_commands_word(commands, name, length ? length : strlen(name));
  tg_commands_word(commands, digits,
                   (size_t)snprintf(digits, sizeof digits, "%zu", script->keys.count));
  add_words(commands, &script->keys);
  add_words(commands, &script->calls);
}

/* With two shards, all sixteen keys fall on one for one visit in 32,768. */
void tg_script_write_inspection(tg_script *script, tg_buffer *commands, uint16_t tag,
                                bool checks_sharding) {
  unsigned char digest[TG_DIGEST_SIZE] = {0};
  tg_os_random(digest, sizeof digest, NULL);
  for (int i = 0; i < (checks_sharding ? 16 : 1); i++)
    add_name(script, i ? (uint16_t)(digest[i] << 8 | i) : tag, digest);
  add_run(commands, script, inspect_text, sizeof inspect_text);
  for (int i = 0; checks_sharding && i < 2; i++) {
    tg_commands_begin(commands, 1 + script->keys.count);
    tg_commands_word(commands, i ? "DEL" : "MGET", i ? 3 : 4);
    add_words(commands, &script->keys);
  }
  tg_buffer_clear(&script->keys);
}

void tg_script_write(tg_script *script, tg_buffer *commands, bool with_text) {
  if (!with_text)
    add_run(commands, script, script->is_for_notes ? notes_sha1 : script_sha1, 0);
  else if (script->is_for_notes)
    add_run(commands, script, notes_text, sizeof notes_text);
  else
    add_run(commands, script, script_text, sizeof script_text);
  tg_buffer_clear(&script->keys);
  tg_buffer_clear(&script->calls);
  script->is_for_notes = false;
}

size_t tidegate_join_head(char head[TIDEGATE_JOIN_HEAD_SIZE], size_t messages, size_t keys) {
  return (size_t)snprintf(head, TIDEGATE_JOIN_HEAD_SIZE,
                          "*%zu\r\n$7\r\nEVALSHA\r\n$40\r\n%s\r\n$%d\r\n%zu\r\n",
                          3 + keys + messages, script_sha1, snprintf(NULL, 0, "%zu", keys), keys);
}

/* ---- Reading ---- */

static bool read_between(tg_script_reply *reply, int64_t least, int64_t most, int64_t *value) {
  if (reply->length < NUMBER_SIZE)
    return false;
  uint64_t word = tg_load_word(reply->bytes);
  reply->bytes += NUMBER_SIZE;
  reply->length -= NUMBER_SIZE;
  double number;
  memcpy(&number, &word, sizeof number);
  if (!(number >= (double)least && number <= (double)most))
    return false;
  *value = (int64_t)number;
  return (double)*value == number;
}

static bool read_instant(tg_script_reply *reply, int64_t *instant) {
  return read_between(reply, 0, TG_BEYOND, instant);
}

static bool read_count(tg_script_reply *reply, int64_t *count) {
  return read_between(reply, 0, TIDEGATE_MAX_COUNT, count);
}

/* The newest record is the state's own. */
static bool read_summary(tg_script_reply *reply, tg_check *check, unsigned char *ring) {
  const int64_t most_total = INT64_C(1) << 53;
  uint32_t count = reply->length ? (unsigned char)*reply->bytes : UINT32_MAX;
  if (count > sizeof(tg_summary) / TG_RECORD_SIZE)
    return false;
  *reply = (tg_script_reply){reply->bytes + 1, reply->length - 1};
  int64_t base, total;
  if (!read_instant(reply, &check->before.until) || !read_between(reply, 0, most_total, &base))
    return false;
  tg_records *list = &check->records;
  tg_record record = {0};
  for (total = base; count--; total += record.units) {
    if (record.units)
      tg_record_pack(ring + (size_t)TG_RECORD_SIZE * list->length++, record, 0);
    list->total = total - base;
    if (!read_instant(reply, &record.tag) ||
        !read_between(reply, total, base + TG_UNITS_MASK, &record.units))
      return false;
    record.units -= total;
  }
  check->before.count = record.units;
  list->ring = ring;
  list->capacity = list->length + 1;
  list->stored_total = list->total;
  return true;
}

static bool read_ban(tg_script_reply *reply, tg_state *state) {
  int64_t until;
  tg_ban ban;
  bool is_sound = read_instant(reply, &until) && read_between(reply, 0, until, &ban.end) &&
                  read_between(reply, 0, TG_BAN_MOST_LEVEL, &ban.level) &&
                  read_between(reply, 0, 1023, &ban.strikes) &&
                  read_between(reply, 0, ban.strikes ? until : TG_BEYOND, &ban.closes);
  if (is_sound)
    *state = tg_ban_pack(ban, until);
  return is_sound;
}

static bool read_check(tg_script_reply *reply, tg_check *check, unsigned char *ring) {
  tg_state *state = &check->before;
  *state = (tg_state){0};
  if (tg_has_records(check->limit->family))
    check->records = (tg_records){0};
  switch (check->limit->family) {
  case TG_BUCKET:
  case TG_QUOTA:
    return read_instant(reply, &state->until) && read_count(reply, &state->count) &&
           read_instant(reply, &state->extra);
  case TG_WINDOW:
    return read_instant(reply, &state->until) && read_count(reply, &state->count) &&
           read_count(reply, &state->extra);
  case TG_ROLLING:
    return read_summary(reply, check, ring);
  case TG_CAP:
    state->until = TG_BEYOND;
    return read_count(reply, &check->records.stored_total);
  case TG_BAN:
    return read_ban(reply, state);
  }
  __builtin_unreachable();
}

bool tg_script_read_outcome(tg_script_reply *reply, tg_script_outcome *outcome) {
  return read_between(reply, 0, TG_LAST_INSTANT, &outcome->now) &&
         read_between(reply, TG_LATE, TG_BEYOND, &outcome->wanted) &&
         read_between(reply, -TIDEGATE_MAX_COUNT, 2 * TG_BEYOND, &outcome->left_out);
}

bool tg_script_read_call(tg_script_reply *reply, const tg_call *call, tg_script_outcome *outcome) {
  tg_decision *decision = &call->plan->decision;
  bool is_sound = tg_script_read_outcome(reply, outcome);
  for (size_t i = 0; is_sound && call->intent != TG_UNDO && i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    if (!(call->members >> i & 1))
      continue;
    check->is_settled = tg_has_records(check->limit->family) && decision->operation > TIDEGATE_PEEK;
    is_sound = read_check(reply, check, call->summaries[i]);
  }
  reply->length = call->intent == TG_UNDO ? 0 : reply->length;
  return is_sound;
}
