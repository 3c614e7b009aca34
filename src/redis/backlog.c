#include "redis/backlog.h"

#include <stdlib.h>

#define TAGS (UINT16_MAX + 1)

typedef struct tg_backlog_node {
  struct tg_backlog_node *next;
  tg_change change;
} node;

static bool is_unsent(const tg_change *change) {
  return change->taken || change->forced;
}

static void drop(tg_backlog *backlog, node **at) {
  node *dropped = *at;
  *at = dropped->next;
  backlog->count--;
  backlog->unsent -= is_unsent(&dropped->change);
  free(dropped);
}

static void empty(tg_backlog *backlog) {
  for (size_t tag = 0; backlog->count; tag++)
    while (backlog->chains[tag])
      drop(backlog, &backlog->chains[tag]);
}

static void lock(tg_backlog *backlog) {
  tg_mutex_lock(&backlog->mutex);
  if (backlog->process != tg_fork_generation())
    empty(backlog);
  backlog->process = tg_fork_generation();
}

void tg_backlog_close(tg_backlog *backlog) {
  empty(backlog);
  free(backlog->chains);
}

size_t tg_backlog_unsent(tg_backlog *backlog) {
  lock(backlog);
  size_t unsent = backlog->unsent;
  tg_mutex_unlock(&backlog->mutex);
  return unsent;
}

/* A process that starts in an outage has only its own clock to go by, until Redis answers. */
static void keep_time(tg_change *change, int64_t offset) {
  int64_t step = offset - change->offset;
  if (step > -TIDEGATE_SECOND && step < TIDEGATE_SECOND)
    return;
  change->first_at += step;
  change->last_at += step;
  change->until += step;
  change->offset = offset;
}

/* The tag's chain, less what no longer matters. */
static node **tidy(tg_backlog *backlog, uint32_t tag, tg_moment moment) {
  for (node **at = &backlog->chains[tag]; *at;) {
    tg_change *change = &(*at)->change;
    keep_time(change, moment.offset);
    if (change->until <= moment.now || !(is_unsent(change) || change->unheld))
      drop(backlog, at);
    else
      at = &(*at)->next;
  }
  return &backlog->chains[tag];
}

/* The link that points to the change like this one, or to NULL. */
static node **find(node **at, const tg_change *like) {
  for (; *at; at = &(*at)->next) {
    const tg_change *change = &(*at)->change;
    if (change->kind == like->kind && change->span == like->span &&
        tg_key_equal(&change->key, &like->key))
      break;
  }
  return at;
}

static void add_units(tg_backlog *backlog, tg_change *change, int64_t taken, int64_t forced,
                      int64_t unheld) {
  backlog->unsent -= is_unsent(change);
  change->taken = tg_add_saturating(change->taken, taken);
  change->forced = tg_add_saturating(change->forced, forced);
  change->unheld = tg_max(tg_add_saturating(change->unheld, unheld), 0);
  backlog->unsent += is_unsent(change);
}

static void sweep(tg_backlog *backlog, tg_moment moment) {
  int64_t now = tg_os_steady();
  if (now - backlog->swept_at < TIDEGATE_SECOND)
    return;
  backlog->swept_at = now;
  for (uint32_t tag = 0; tag < TAGS; tag++)
    tidy(backlog, tag, moment);
}

static bool merge(tg_backlog *backlog, node **chain, const tg_change *change) {
  node **at = find(chain, change);
  if (!*at) {
    if (backlog->count >= TG_MOST_CHANGES || !(*at = malloc(sizeof **at)))
      return false;
    **at = (node){NULL, *change};
    backlog->count++;
    backlog->unsent += is_unsent(change);
    return true;
  }
  tg_change *known = &(*at)->change;
  known->limit = change->limit;
  known->first_at = tg_min(known->first_at, change->first_at);
  known->last_at = tg_max(known->last_at, change->last_at);
  known->until = tg_max(known->until, change->until);
  add_units(backlog, known, change->taken, change->forced, change->unheld);
  return true;
}

bool tg_backlog_add(tg_backlog *backlog, const tg_change *change, tg_moment moment) {
  lock(backlog);
  if (!backlog->chains)
    backlog->chains = calloc(TAGS, sizeof(node *));
  if (backlog->count >= TG_MOST_CHANGES)
    sweep(backlog, moment);
  bool is_kept = backlog->chains && merge(backlog, tidy(backlog, change->key.tag, moment), change);
  bool is_news = !is_kept && !backlog->has_overflowed;
  backlog->has_overflowed |= !is_kept;
  tg_mutex_unlock(&backlog->mutex);
  return !is_news;
}

int64_t tg_backlog_absorb(tg_backlog *backlog, const tg_change *refund, tg_moment moment) {
  if (!backlog->count)
    return 0;
  lock(backlog);
  tg_change like = *refund;
  like.kind = TG_CHARGED;
  node *found = *find(tidy(backlog, like.key.tag, moment), &like);
  tg_change *charge = found ? &found->change : NULL;
  int64_t units = 0;
  if (charge && (like.last_at == TIDEGATE_JUST_NOW ||
                 (like.last_at >= charge->first_at && like.last_at <= charge->last_at))) {
    int64_t taken = tg_min(like.forced, charge->taken);
    int64_t forced = tg_min(like.forced - taken, charge->forced);
    int64_t unheld = tg_min(like.forced - taken - forced, charge->unheld);
    add_units(backlog, charge, -taken, -forced, -unheld);
    units = taken + forced + unheld;
    if (like.limit.family == TG_BUCKET)
      charge->until -= tg_min(tg_scale(units, like.limit.window, 0, like.limit.count),
                              charge->until - moment.now - 1);
  }
  tg_mutex_unlock(&backlog->mutex);
  return units;
}

/* A release stays unsent until it is confirmed, and `unheld` says that it is on its way. */
static bool is_due(const tg_change *change) {
  return is_unsent(change) && !(change->kind == TG_RELEASED && change->unheld);
}

static bool has_unsent(const node *chain) {
  while (chain && !is_due(&chain->change))
    chain = chain->next;
  return chain;
}

bool tg_backlog_next_tag(tg_backlog *backlog, uint32_t *tag, tg_moment moment) {
  if (!backlog->unsent)
    return false;
  lock(backlog);
  while (*tag < TAGS && !(backlog->chains[*tag] && has_unsent(*tidy(backlog, *tag, moment))))
    ++*tag;
  tg_mutex_unlock(&backlog->mutex);
  return *tag < TAGS;
}

size_t tg_backlog_take(tg_backlog *backlog, uint16_t tag, bool depends, tg_moment moment,
                       tg_change *changes, size_t room) {
  size_t count = 0;
  lock(backlog);
  for (node *at = *tidy(backlog, tag, moment); at && count < room; at = at->next) {
    tg_change *change = &at->change;
    if (!(depends ? is_unsent(change) : is_due(change)))
      continue;
    changes[count++] = *change;
    if (change->kind == TG_RELEASED) {
      change->unheld = 1;
      continue;
    }
    int64_t units =
        change->kind == TG_CHARGED ? tg_add_saturating(change->taken, change->forced) : 0;
    add_units(backlog, change, -change->taken, -change->forced, units);
  }
  tg_mutex_unlock(&backlog->mutex);
  return count;
}

/* A refund may have taken some of the units meanwhile. Returns how many were left. */
static int64_t take_unheld(tg_backlog *backlog, const tg_change *change, int64_t units) {
  node **at = find(&backlog->chains[change->key.tag], change);
  if (!*at)
    return 0;
  units = tg_min(units, (*at)->change.unheld);
  (*at)->change.unheld -= units;
  if (!is_unsent(&(*at)->change) && !(*at)->change.unheld)
    drop(backlog, at);
  return units;
}

void tg_backlog_confirm(tg_backlog *backlog, const tg_change *change, int64_t left_out) {
  lock(backlog);
  node **at = find(&backlog->chains[change->key.tag], change);
  if (*at && change->kind == TG_RELEASED)
    drop(backlog, at);
  take_unheld(backlog, change,
              tg_max(tg_add_saturating(change->taken, change->forced) - left_out, 0));
  tg_mutex_unlock(&backlog->mutex);
}

void tg_backlog_put_back(tg_backlog *backlog, const tg_change *change) {
  lock(backlog);
  tg_change rest = *change;
  rest.unheld = 0;
  if (change->kind == TG_CHARGED) {
    rest.forced = take_unheld(backlog, change, change->forced);
    rest.taken = take_unheld(backlog, change, change->taken);
  }
  if (change->kind == TG_RELEASED)
    take_unheld(backlog, change, 1);
  else
    merge(backlog, &backlog->chains[change->key.tag], &rest);
  tg_mutex_unlock(&backlog->mutex);
}
