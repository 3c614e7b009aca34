#include "store/identity.h"

/* Added to the algorithm's number, for states that are kept apart from a rule's usual ones. */
enum { OF_FAILURES = 0x100, OF_SHADOW = 0x200 };

static unsigned char *put_word(unsigned char *at, int64_t word) {
  tg_store_word(at, (uint64_t)word);
  return at + sizeof word;
}

/* Of all the limits but the ban, in any order. */
static int64_t rule_digest(const tidegate_limiter *limiter) {
  uint64_t digest = 0;
  unsigned char identity[TG_MAX_IDENTITY];
  for (size_t i = 0; i < limiter->rule.count; i++)
    if (limiter->limits[i].family != TG_BAN)
      digest += tg_siphash(&(tg_secret){{0}}, identity,
                           tg_limiter_identity(limiter, i, TG_PRESENT_IDENTITY, identity));
  return (int64_t)digest;
}

/* Two quotas of one rule may differ only in their calendars. */
static bool keeps_calendar(const tidegate_limiter *limiter, size_t index) {
  bool has_twin = false;
  for (size_t i = 0; i < limiter->rule.count; i++)
    has_twin |= i != index && limiter->limits[i].family == TG_QUOTA &&
                limiter->limits[i].window == limiter->limits[index].window;
  return has_twin || !tg_identity_is_by_name(limiter);
}

bool tg_identity_has_changed(const tidegate_limiter *limiter, size_t index) {
  const tidegate_calendar *calendar = &limiter->rule.limits[index].calendar;
  if (limiter->limits[index].family == TG_QUOTA)
    return (calendar->anchor || *calendar->zone) && !keeps_calendar(limiter, index);
  return limiter->limits[index].family == TG_BUCKET && tg_identity_is_by_name(limiter) &&
         !limiter->is_failure_counter;
}

size_t tg_limiter_identity(const tidegate_limiter *limiter, size_t index, tg_identity_form form,
                           unsigned char identity[TG_MAX_IDENTITY]) {
  const tidegate_limit *limit = &limiter->rule.limits[index];
  tg_family family = limiter->limits[index].family;
  bool has_numbers = !*limiter->name || (limiter->options.name_is_generic && family != TG_WINDOW) ||
                     (form == TG_OLD_IDENTITY && family == TG_BUCKET);
  int kind = (int)limit->algorithm | (limiter->is_failure_counter ? OF_FAILURES : 0) |
             (family == TG_BAN && limiter->options.is_shadow ? OF_SHADOW : 0);
  unsigned char *at = put_word(put_word(identity, kind), has_numbers ? limit->count : 0);
  switch (family) {
  case TG_BUCKET:
  case TG_WINDOW:
  case TG_ROLLING:
  case TG_CAP:
    at = put_word(put_word(at, limiter->limits[index].window), has_numbers ? limit->burst : 0);
    break;
  case TG_QUOTA:
    at = put_word(put_word(at, limit->calendar.months ? 0 : limit->window), limit->calendar.months);
    if (form != TG_CLASS_IDENTITY) {
      const tidegate_calendar *calendar = form == TG_OLD_IDENTITY || keeps_calendar(limiter, index)
                                              ? &limit->calendar
                                              : &(const tidegate_calendar){0};
      at = (unsigned char *)stpcpy((char *)put_word(at, calendar->anchor), calendar->zone) + 1;
    }
    break;
  case TG_BAN:
    if (has_numbers)
      at =
          put_word(put_word(put_word(at, limit->window), limit->longest_ban), rule_digest(limiter));
    break;
  }
  size_t name = strlen(limiter->name);
  memcpy(at, limiter->name, name);
  return (size_t)(at - identity) + name;
}
