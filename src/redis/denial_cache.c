/* Denies a client who keeps pushing without asking Redis again. */
#include <stdlib.h>

#include "redis/exchange.h"

#define SLOTS 1024
#define LEAST_STREAK 5
#define ASK_EVERY (TIDEGATE_SECOND / 10)

/* Times are the steady clock's. Those of a reply are of its asking, so it never seems too young. */
typedef struct tg_cached_denial {
  tg_denial last;
  int streak; /* of denials that came before the last one's retry_after was over */
  int64_t retry_at;
  int64_t claimed_at; /* when a call last went to ask, which the others need not wait for */
} tg_cached_denial;

/* By tag, for the whole process, since several stores may reach one Redis. */
static _Atomic uint32_t corrections[256];

static uint64_t corrections_of(const tg_call *call) {
  uint64_t sum = 0;
  for (size_t i = 0; i < call->plan->decision.count; i++)
    sum += corrections[call->keys[i].tag % 256];
  return sum;
}

void tg_denial_cache_correct(const tg_call *call) {
  const tg_decision *decision = &call->plan->decision;
  for (size_t i = 0; decision->operation > TIDEGATE_PEEK && i < decision->count; i++)
    corrections[call->keys[i].tag % 256]++;
}

/* A rolling window's part of a reply holds for one count and cost. */
static uint64_t identify(const tg_call *call) {
  const tg_decision *decision = &call->plan->decision;
  if (decision->operation != TIDEGATE_ACQUIRE || decision->may_book || call->plan->clock.read)
    return 0;
  uint64_t id = 0;
  for (size_t i = 0; i < decision->count; i++) {
    const tg_check *check = &decision->checks[i];
    if (check->limit->family == TG_CAP)
      return 0;
    tg_secret terms = {{id ^ (uint64_t)check->cost, (uint64_t)check->limit->count}};
    id = tg_siphash(&terms, call->keys[i].digest, TG_DIGEST_SIZE);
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

static bool denies(const tg_call *call, const tg_denial *last, int64_t now, int64_t *decided_at) {
  tg_script_outcome outcome;
  tidegate_result result;
  tg_script_read_call(&(tg_script_reply){last->reply, last->length}, call, &outcome);
  *decided_at = outcome.now + tg_max(now - last->asked_at, 0);
  tg_decide(&call->plan->decision, *decided_at, &result);
  return stays_denied(&call->plan->decision, &result);
}

bool tg_denial_cache_recall(tg_denial_cache *self, tg_denial *denial, const tg_call *call,
                            int64_t *decided_at) {
  denial->length = 0;
  if (!(denial->id = identify(call)))
    return false;
  denial->corrections = corrections_of(call);
  int64_t now = denial->asked_at = tg_os_steady();
  if (!self->slots)
    return false;
  tg_mutex_lock(&self->mutex);
  tg_cached_denial *slot = &self->slots[denial->id % SLOTS];
  bool is_known = slot->last.id == denial->id && slot->streak >= LEAST_STREAK &&
                  now < slot->retry_at && slot->last.corrections == denial->corrections &&
                  now - slot->last.asked_at < 2 * ASK_EVERY;
  bool is_due = is_known && now - slot->claimed_at >= ASK_EVERY;
  slot->claimed_at = is_due ? now : slot->claimed_at;
  bool is_denied = is_known && !is_due && denies(call, &slot->last, now, decided_at);
  tg_mutex_unlock(&self->mutex);
  return is_denied;
}

void tg_denial_cache_note(tg_denial_cache *self, const tg_denial *denial,
                          const tg_decision *decision, const tidegate_result *result) {
  bool is_kept = denial->id && denial->length && stays_denied(decision, result);
  if (!denial->id || (!is_kept && !self->slots))
    return;
  tg_mutex_lock(&self->mutex);
  if (!self->slots)
    self->slots = calloc(SLOTS, sizeof(tg_cached_denial));
  tg_cached_denial *slot = self->slots ? &self->slots[denial->id % SLOTS] : NULL;
  bool is_same = slot && slot->last.id == denial->id;
  /* One that gets a unit now and then is still pushing. */
  bool goes_on = is_same && denial->asked_at - slot->last.asked_at < 2 * ASK_EVERY &&
                 (denial->asked_at < slot->retry_at || slot->streak >= LEAST_STREAK);
  if (slot && is_kept)
    *slot = (tg_cached_denial){*denial, goes_on ? slot->streak + (slot->streak < LEAST_STREAK) : 1,
                               tg_add_saturating(denial->asked_at, result->retry_after),
                               denial->asked_at};
  else if (is_same)
    slot->retry_at = 0;
  tg_mutex_unlock(&self->mutex);
}
