/* The limiters that stand for another while a key has an override. */
#include "base/error.h"
#include "limiter/limiter.h"
#include "store/identity.h"

static const tidegate_limit *find_like(const tidegate_rule *rule, const tidegate_limit *limit) {
  bool is_plain = limit->algorithm < TIDEGATE_ALGORITHMS;
  for (const tidegate_limit *own = rule->limits; own < rule->limits + rule->count; own++)
    if (own->window == limit->window &&
        (is_plain ? tg_is_rate(tg_family_of(own->algorithm)) : own->algorithm == limit->algorithm))
      return own;
  return NULL;
}

/* So that usage carries over, a limit that names no algorithm takes that of the rule's own limit
 * with its window, and a quota that names no zone or date takes those. `other` is the same text
 * under another default algorithm. */
static void take_after(const tidegate_limiter *base, tidegate_limit *limit,
                       const tidegate_limit *other) {
  const tidegate_limit *own = find_like(&base->rule, limit);
  bool is_open = limit->algorithm == TIDEGATE_CALENDAR_QUOTA
                     ? !limit->calendar.anchor && !*limit->calendar.zone
                     : limit->algorithm != other->algorithm;
  if (own && is_open && (!limit->burst || tg_family_of(own->algorithm) == TG_BUCKET)) {
    limit->algorithm = own->algorithm;
    limit->calendar = own->calendar;
  }
  /* A permit is released by way of the rule, so both must reach one cap. */
  if (own && limit->algorithm == TIDEGATE_CAP && !tg_identity_is_by_name(base))
    *limit = *own;
}

static tidegate_limiter *make(tidegate_limiter *base, const char *text, tidegate_error *error) {
  static const char *const policies[] = {"allow", "local", "deny"};
  tidegate_rule written, other, rule = {0};
  if (tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, &written, error) != TIDEGATE_OK)
    return NULL;
  if (tidegate_rule_parse(text, TIDEGATE_LEAKY_BUCKET, &other, NULL) != TIDEGATE_OK &&
      tidegate_rule_parse(text, TIDEGATE_GCRA, &other, NULL) != TIDEGATE_OK)
    other = written;
  for (size_t i = 0; i < written.count; i++) {
    if (written.limits[i].algorithm == TIDEGATE_CAP && !tg_limiter_has(base, TG_CAP))
      continue; /* it was meant for another plan under the same name */
    rule.limits[rule.count] = written.limits[i];
    take_after(base, &rule.limits[rule.count], &other.limits[i]);
    if (tg_limit_fault(&rule, rule.count))
      rule.limits[rule.count] = written.limits[i];
    rule.count++;
  }
  tidegate_limiter_options options = base->options;
  options.on_failure = policies[base->on_failure];
  tidegate_limiter *made = tidegate_limiter_open_rule(base->store, &rule, &options, error);
  if (made) {
    made->base = base;
    made->rule_id = base->rule_id;
  }
  return made;
}

tidegate_limiter *tg_override_open(tidegate_limiter *base, const char *rule) {
  uint64_t hash = tg_siphash(&(tg_secret){{base->rule_id}}, rule, strlen(rule)), path = hash;
  tidegate_limiter *parent = base, *made = NULL;
  tidegate_error error, warning;
  for (;; path = tg_rotate(path, 2)) {
    tidegate_limiter *found = parent->overrides[path % 4];
    if (!found && !made && !(made = make(base, rule, &error)))
      break;
    if (!found)
      made->override_hash = hash;
    if (!found && atomic_compare_exchange_strong(&parent->overrides[path % 4], &found, made))
      return made;
    if (found->override_hash == hash) {
      tidegate_limiter_close(made);
      return found;
    }
    parent = found;
  }
  tg_error_set(&warning, error.status, "an override under '%.60s' is left out: %s", base->name,
               error.message);
  if (!atomic_exchange(&base->has_warned_of_override, true))
    tg_store_notify(base->store, TIDEGATE_NOTICE_WARNING, warning.message);
  return NULL;
}
