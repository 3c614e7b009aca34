#include "redis/pushers.h"

#include <stdlib.h>

#include "os/fork.h"
#include "os/os.h"
#include "redis/sequence.h"

#define SLOTS 1024
#define LEAST_STREAK 5
#define ASK_EVERY (TIDEGATE_SECOND / 10)

/* Times are the steady clock's. Those of a reply are of its asking, so it never seems too young. */
typedef struct tg_pusher {
  tg_push last;
  int streak; /* of denials that came before the last one's retry_after was over */
  int64_t retry_at;
  int64_t claimed_at; /* when a call last went to ask, which the others need not wait for */
} tg_pusher;

/* By tag, for the whole process, since several stores may reach one Redis. */
static _Atomic uint32_t corrections[256];

static uint64_t corrections_of(const tg_sequence *sequence) {
  uint64_t sum = 0;
  for (size_t i = 0; i < sequence->plan->decision.count; i++)
    sum += corrections[sequence->keys[i].tag % 256];
  return sum;
}

void tg_pushers_correct(const tg_sequence *sequence) {
  const tg_decision *decision = &sequence->plan->decision;
  for (size_t i = 0; decision->operation > TIDEGATE_PEEK && i < decision->count; i++)
    corrections[sequence->keys[i].tag % 256]++;
}

/* A rolling window's part of a reply holds for one count and cost. */
static uint64_t identify(const tg_sequence *sequence) {
  const tg_decision *decision = &sequence->plan->decision;
  if (decision->operation != TIDEGATE_ACQUIRE || decision->may_book || sequence->plan->clock.read ||
      sequence->part_count != 1)
    return 0;
  uint64_t id = 0;
  for (size_t i = 0; i < decision->count; i++) {
    const tg_check *check = &decision->checks[i];
    if (check->limit->family == TG_CAP)
      return 0;
    tg_secret terms = {{id ^ (uint64_t)check->cost, (uint64_t)check->limit->count}};
    id = tg_siphash(&terms, sequence->keys[i].digest, TG_DIGEST_SIZE);
  }
  return id | UINT64_C(1) << 63;
}

/* Until a ban has begun, each denial is a strike that Redis must count. */
static bool stays_denied(const tg_decision *decision, const tidegate_result *result) {
  for (const tg_check *check = decision->checks; check < decision->checks + decision->count;
       check++)
    if (check->limit->family == TG_BAN &&
        !(check->figures.denied && tg_state_equal(check->before, check->after)))
      return false;
  return !result->allowed;
}

static bool denies(tg_sequence *sequence, const tg_push *last, int64_t now) {
  tg_script_outcome outcome;
  tidegate_result result;
  tg_script_read_call(&(tg_script_reply){last->reply, last->length}, &sequence->call, &outcome);
  sequence->parts[0].now = outcome.now + now - last->asked_at;
  tg_decide(&sequence->plan->decision, sequence->parts[0].now, &result);
  return stays_denied(&sequence->plan->decision, &result);
}

bool tg_pushers_recall(tg_sequence *sequence) {
  tg_pushers *self = &sequence->missed.redis->pushers;
  tg_push *push = &sequence->push;
  push->length = 0;
  if (!(push->id = identify(sequence)))
    return false;
  push->corrections = corrections_of(sequence);
  int64_t now = push->asked_at = tg_os_steady();
  if (!self->slots)
    return false;
  tg_mutex_lock(&self->mutex);
  tg_pusher *slot = &self->slots[push->id % SLOTS];
  bool is_known = slot->last.id == push->id && slot->streak >= LEAST_STREAK &&
                  now < slot->retry_at && slot->last.corrections == push->corrections &&
                  now - slot->last.asked_at < 2 * ASK_EVERY;
  bool is_due = is_known && now - slot->claimed_at >= ASK_EVERY;
  slot->claimed_at = is_due ? now : slot->claimed_at;
  bool is_denied =
      is_known && !is_due && denies(sequence, &slot->last, tg_max(now, slot->last.asked_at));
  tg_mutex_unlock(&self->mutex);
  return is_denied;
}

void tg_pushers_note(tg_sequence *sequence, const tidegate_result *result) {
  tg_pushers *self = &sequence->missed.redis->pushers;
  const tg_push *push = &sequence->push;
  bool is_kept = push->id && push->length && stays_denied(&sequence->plan->decision, result);
  if (!push->id || (!is_kept && !self->slots))
    return;
  tg_mutex_lock(&self->mutex);
  if (!self->slots)
    self->slots = calloc(SLOTS, sizeof(tg_pusher));
  tg_pusher *slot = self->slots ? &self->slots[push->id % SLOTS] : NULL;
  bool is_same = slot && slot->last.id == push->id;
  /* One that gets a unit now and then is still pushing. */
  bool goes_on = is_same && push->asked_at - slot->last.asked_at < 2 * ASK_EVERY &&
                 (push->asked_at < slot->retry_at || slot->streak >= LEAST_STREAK);
  if (slot && is_kept)
    *slot = (tg_pusher){*push, goes_on ? slot->streak + (slot->streak < LEAST_STREAK) : 1,
                        tg_add_saturating(push->asked_at, result->retry_after), push->asked_at};
  else if (is_same)
    slot->retry_at = 0;
  tg_mutex_unlock(&self->mutex);
}
