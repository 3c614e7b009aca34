/* What a waiter makes of the store's answers, and where its bookings go. */
#include "limiter/waiter.h"
#include "store/registry.h"

static bool would_take(const tidegate_waiter *self, const tidegate_waiter *heir,
                       const booking *offer) {
  /* One who gives way will stand ahead of all but the next, so the others must not get its turn. */
  if (self->giving_way && !self->leaving && &heir->member != self->member.next)
    return false;
  if (heir->shape != self->shape || heir->under_way == REFRESH ||
      (heir->held && offer->due > heir->held->due))
    return false;
  /* One who is leaving too still swaps, so that the later booking goes back first. */
  if (heir->leaving)
    return heir->held != NULL;
  bool spares_permit = is_letting_go(self) && self->permit.id && self->under_way == NO_CALL;
  if (lacks_permit(heir) &&
      !(spares_permit && (heir->under_way == NO_CALL || heir->under_way == PROBE)))
    return false;
  return offer->due <= heir->deadline && (!heir->held || covers(offer, heir));
}

static bool suits_exactly(const booking *offer, const tidegate_waiter *heir) {
  for (size_t i = 0; i < heir->count; i++)
    if (offer->units[i] != heir->items[i].cost)
      return false;
  return true;
}

booking *tg_waiter_pass_down(tidegate_waiter *self, booking *offer) {
  for (tg_queue_member *at = self->member.next; self->books && at && offer; at = at->next) {
    tidegate_waiter *heir = waiter_of(at);
    if (!would_take(self, heir, offer))
      continue;
    booking *held = heir->held;
    /* An heir of another cost does better to book afresh, once this has gone back. */
    if (!held && offer->returnable && !suits_exactly(offer, heir))
      break;
    if (lacks_permit(heir) && !heir->leaving) {
      heir->permit = self->permit;
      heir->renew_at = self->renew_at;
      self->permit.id = 0;
    }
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
  const tidegate_figures *figures = self->options.figures;
  for (const tidegate_item *item = self->items; item < self->items + self->count; item++) {
    bool denies = self->count == 1;
    for (size_t left = item->limiter->rule.count; left--;)
      denies |= figures++->denied;
    if (denies && item->limiter->name_bit && !result->blocked && !result->unavailable)
      tg_log_denial(item, NULL, result->now, retry_after);
  }
}

static void accept_booking(tidegate_waiter *self, const tidegate_result *result, int64_t now) {
  booking *made = self->blank;
  self->blank = NULL;
  for (size_t i = 0; i < self->count; i++)
    made->units[i] = self->asked[i].cost;
  if (self->asked_permit.id) {
    self->permit = self->asked_permit;
    ((tg_permit *)&self->permit)->was_waited_for = true;
    self->renew_at = next_renewal(self, now);
  }
  made->due = now + result->delay;
  made->returnable = made->stale = result->delay > 0;
  made->result = *result;
  if (is_covered(self)) { /* by an inheritance while the call was under way */
    tg_waiter_give_away(self, made, now);
    return;
  }
  if (self->held) {
    for (size_t i = 0; i < self->count; i++)
      made->units[i] += self->held->units[i];
    made->due = tg_max(made->due, self->held->due);
    made->stale = true;
    discard(&self->held);
  }
  self->held = made;
  wake(self->member.next);
}

/* A full cap's retry_after is only a hint. */
static int64_t wait_apart_from_caps(const tidegate_waiter *self) {
  const tidegate_figures *figures = self->options.figures;
  int64_t wait = 0;
  for (const tidegate_item *item = self->items; item < self->items + self->count; item++)
    for (size_t i = 0; i < item->limiter->rule.count; i++, figures++)
      if (item->limiter->limits[i].family != TG_CAP || figures->retry_after == TIDEGATE_NEVER)
        wait = tg_max(wait, figures->retry_after);
  return wait;
}

static void accept_denial(tidegate_waiter *self, call_kind purpose, const tidegate_result *result,
                          int64_t now) {
  int64_t left = time_left(self, now);
  int64_t wait = left && self->needs_permit ? wait_apart_from_caps(self) : result->retry_after;
  const tidegate_waiter *first = first_in_queue(self);
  if (purpose == PROBE && !(left && first->cap_is_full))
    wait = tg_max(wait, tg_max(first->retry_at, now) - now);
  self->probed = true;
  self->cap_is_full = purpose != PROBE && wait == 0;
  if (is_covered(self))
    return;
  if (wait > tg_min(left, TG_HORIZON) || result->banned || result->blocked)
    deny(self, result, tg_max(wait, result->retry_after));
  else if (self->cap_is_full)
    self->retry_at = self->look_ahead_at =
        self->has_news ? now : now + tg_min(TG_PERMIT_POLL, left);
  else if (purpose == BOOK)
    self->retry_at = now + wait;
  else if (purpose == BOOK_AHEAD)
    self->look_ahead_at = now + tg_max(wait - LOOKAHEAD, 1);
}

void tg_waiter_accept(tidegate_waiter *self, call_kind purpose, const tidegate_result *result,
                      int64_t now) {
  if (purpose == HAND_BACK) {
    booking *spare = self->spare;
    self->spare = NULL;
    spare->returnable = false;
    /* If the call failed, the turn may have gone back, so nobody else may have it. */
    free(result && !result->allowed && !result->degraded ? tg_waiter_pass_down(self, spare)
                                                         : spare);
  }
  if (purpose == RELEASE)
    self->permit.id = 0;
  if (!result) {
    self->leaving = true;
  } else if (purpose == RENEW || purpose == RELEASE) {
    self->renew_at = next_renewal(self, now);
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
