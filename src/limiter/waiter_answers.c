/* What a waiter makes of the store's answers, and where its bookings go. */
#include "limiter/waiter.h"

static bool would_take(const tidegate_waiter *heir, const booking *offer) {
  if (heir->errand == REFRESH || (heir->held && offer->due > heir->held->due))
    return false;
  /* One who is leaving too still swaps, so that the later booking goes back first. */
  if (heir->leaving)
    return heir->held != NULL;
  return offer->due <= heir->deadline && (!heir->held || offer->units >= heir->cost);
}

booking *tg_waiter_pass_down(tidegate_waiter *self, booking *offer) {
  for (tg_member *at = self->member.next; self->count == 1 && at && offer; at = at->next) {
    tidegate_waiter *heir = waiter_of(at);
    if (!would_take(heir, offer))
      continue;
    booking *held = heir->held;
    /* An heir of another cost does better to book afresh, once this has gone back. */
    if (!held && offer->returnable && offer->units != heir->cost)
      break;
    offer->stale = true;
    heir->held = offer;
    offer = held;
    wake(at);
    wake(at->next);
  }
  return offer;
}

void tg_waiter_give_away(tidegate_waiter *self, booking *offer, int64_t now) {
  offer->returnable = offer->returnable && offer->due > now;
  self->spare = tg_waiter_pass_down(self, offer);
  if (self->spare && !(self->spare->returnable && self->spare->due > now))
    discard(&self->spare);
}

static void deny(tidegate_waiter *self, const tidegate_result *result, int64_t retry_after) {
  self->result = *result;
  self->result.allowed = false;
  self->result.delay = 0;
  self->result.retry_after = retry_after;
  self->leaving = true;
}

static void accept_booking(tidegate_waiter *self, const tidegate_result *result, int64_t now) {
  booking *made = self->blank;
  self->blank = NULL;
  made->units = self->count == 1 ? self->asked->cost : 1;
  made->due = now + result->delay;
  made->returnable = made->stale = result->delay > 0;
  made->result = *result;
  if (is_covered(self)) { /* by an inheritance while the call was under way */
    tg_waiter_give_away(self, made, now);
    return;
  }
  if (self->held) {
    made->units += self->held->units;
    made->due = tg_max(made->due, self->held->due);
    made->stale = true;
    discard(&self->held);
  }
  self->held = made;
  wake(self->member.next);
}

static void accept_denial(tidegate_waiter *self, errand purpose, const tidegate_result *result,
                          int64_t now) {
  int64_t wait = result->retry_after;
  if (purpose == PROBE)
    wait = tg_max(wait, tg_max(first_in_line(self)->retry_at, now) - now);
  self->probed = true;
  if (is_covered(self))
    return;
  if (wait > tg_min(time_left(self, now), TG_HORIZON))
    deny(self, result, wait);
  else if (purpose == BOOK)
    self->retry_at = now + wait;
  else if (purpose == BOOK_AHEAD)
    self->look_ahead_at = now + tg_max(wait - LOOKAHEAD, 1);
}

void tg_waiter_accept(tidegate_waiter *self, errand purpose, const tidegate_result *result,
                      int64_t now) {
  if (purpose == HAND_BACK) {
    booking *spare = self->spare;
    self->spare = NULL;
    spare->returnable = false;
    /* If the call failed, the turn may have gone back, so nobody else may have it. */
    free(result && !result->allowed && !result->degraded ? tg_waiter_pass_down(self, spare)
                                                         : spare);
  }
  if (!result) {
    self->leaving = true;
  } else if (purpose == REFRESH) {
    tidegate_result *present = &self->held->result;
    const tidegate_result booked = *present;
    *present = *result;
    present->degraded |= booked.degraded;
    present->charged_at = booked.charged_at;
    self->held->stale = false;
  } else if (purpose == PROBE || (purpose != HAND_BACK && !result->allowed)) {
    accept_denial(self, purpose, result, now);
  } else if (purpose != HAND_BACK) {
    accept_booking(self, result, now);
  }
}
