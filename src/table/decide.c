#include "table/decide.h"

#include "core/algorithm.h"
#include "table/allocation.h"
#include "table/entry.h"

/* Making room starts a decision again. Only a damaged table needs anything like this many goes. */
#define MOST_ATTEMPTS 4096

typedef struct attempt {
  tg_table *table;
  tg_job *job;
  tg_check *checks;
  size_t count;
  tg_time time;
  uint64_t replaced;    /* a bit for each check whose records are not its entry's own */
  uint64_t unallocated; /* and for each that cannot be stored */
  size_t lock_count;
  tg_group *locks[2 * TIDEGATE_MAX_CALL_LIMITS]; /* in order of address, which rules out deadlock */
  uint64_t ids[TIDEGATE_MAX_CALL_LIMITS];
  int slots[TIDEGATE_MAX_CALL_LIMITS];
  tg_place places[TIDEGATE_MAX_CALL_LIMITS];
  tg_group *former_groups[TIDEGATE_MAX_CALL_LIMITS];
} attempt;

typedef enum progress { GO_ON, START_AGAIN, STALLED } progress;

static tg_place former_place(tg_table *table, const tg_job *job, size_t i) {
  return tg_table_locate(table, job->targets[i].former_id);
}

/* ---- Locks ---- */

static void add_lock(attempt *self, tg_group *group) {
  for (size_t i = 0; i < self->lock_count; i++)
    if (self->locks[i] == group)
      return;
  size_t at = self->lock_count++;
  for (; at && self->locks[at - 1] > group; at--)
    self->locks[at] = self->locks[at - 1];
  self->locks[at] = group;
}

static void unlock_all(attempt *self) {
  while (self->lock_count)
    tg_unlock(&self->locks[--self->lock_count]->owner);
}

static progress lock_all(attempt *self) {
  for (size_t i = 0; i < self->count; i++) {
    self->places[i] = tg_table_locate(self->table, self->ids[i]);
    tg_place_prefetch(self->places[i]);
    add_lock(self, self->places[i].group);
    if (TG_RARELY(self->job->targets[i].former_id))
      add_lock(self, self->former_groups[i] = former_place(self->table, self->job, i).group);
  }
  for (size_t i = 0; i < self->lock_count; i++) {
    self->job->stall = tg_group_lock(self->table, self->locks[i]);
    if (self->job->stall != TG_LOCKED) {
      self->lock_count = i;
      return STALLED;
    }
  }
  for (size_t i = 0; i < self->count; i++) {
    const tg_group *locked = self->places[i].group;
    self->places[i] = tg_table_locate(self->table, self->ids[i]);
    if (self->places[i].group != locked ||
        (TG_RARELY(self->job->targets[i].former_id) &&
         former_place(self->table, self->job, i).group != self->former_groups[i]))
      return START_AGAIN;
  }
  return GO_ON;
}

static uint64_t latest_stamp(const attempt *self) {
  uint64_t latest = 0;
  for (size_t i = 0; i < self->lock_count; i++)
    latest = (uint64_t)tg_max((int64_t)latest, (int64_t)tg_word_get(&self->locks[i]->stamp));
  return latest;
}

/* ---- Reading ---- */

/* A key with no entry is new, unless a supplied clock has run back to when a dropped entry, which
 * may have been this key's, was not yet as new. */
static tg_state absent_state(tg_table *table, const tg_limit *limit, const tg_target *target,
                             tg_time time) {
  if (TG_RARELY(table->version1.groups) && target->version1_id) {
    tg_state state = tg_version1_state(&table->version1, target->version1_id);
    state.until += TG_ORIGIN - time.bias;
    if (state.until > time.now && state.until != TG_ORIGIN - time.bias)
      return state;
  }
  if (TG_RARELY(target->former_id)) {
    tg_place place = tg_table_locate(table, target->former_id);
    int slot = tg_place_find(place);
    if (slot >= 0 && !tg_is_past(place.group->entries[slot].rank, time))
      return tg_entry_state(&place.group->entries[slot], time.bias);
  }
  int64_t forgotten = time.is_supplied ? tg_class_forgotten(table, target->class_tag, time) : 0;
  return time.now < forgotten ? tg_spent_by(limit, tg_min(forgotten, TG_BEYOND)) : (tg_state){0};
}

static void read_entry(tg_table *table, tg_check *check, const tg_target *target,
                       const tg_group *group, int slot, tg_time time) {
  const tg_entry *entry = slot < 0 ? NULL : &group->entries[slot];
  check->before =
      entry ? tg_entry_state(entry, time.bias) : absent_state(table, check->limit, target, time);
  if (tg_has_records(check->limit->family))
    check->records = entry ? tg_entry_records(group, entry, time.bias) : (tg_records){0};
}

static void read_check(attempt *self, size_t i) {
  const tg_job *job = self->job;
  tg_check *check = &self->checks[i];
  tg_group *group = self->places[i].group;
  int slot = self->slots[i] = tg_place_find(self->places[i]);
  bool is_cap = check->limit->family == TG_CAP;
  if (is_cap && slot >= 0 && tg_entry_is_of_holders(&group->entries[slot]))
    tg_holders_sweep(self->table, group, slot);
  read_entry(self->table, check, &job->targets[i], group, slot, self->time);
  if (is_cap) {
    check->has_no_room = self->unallocated >> i & 1 ||
                         tg_cap_find(&check->records, job->decision->holder) >= TG_CAP_MOST_HOLDERS;
    if (job->source == TG_AT_LEAST_KNOWN)
      check->has_no_room |=
          tg_cap_used(job->known[i].before, &job->known[i].records, self->time.now) +
              tg_cap_used(check->before, &check->records, self->time.now) >=
          check->limit->count;
  } else if (job->source == TG_AT_LEAST_KNOWN && job->known[i].before.until > check->before.until) {
    check->before = job->known[i].before;
    check->records = job->known[i].records;
    self->replaced |= UINT64_C(1) << i;
  }
}

static bool has_used_more(const tg_check *check, const tg_check *known, int64_t now) {
  tidegate_figures own, other;
  tg_describe(check->limit, check->before, &check->records, now, &own);
  tg_describe(check->limit, known->after, &known->records, now, &other);
  return own.remaining != other.remaining ? own.remaining < other.remaining
         : own.used != other.used         ? own.used > other.used
                                          : check->before.until > known->after.until;
}

static void take_as_known(attempt *self) {
  const tg_decision *decision = self->job->decision;
  for (size_t i = 0; i < self->count; i++) {
    tg_check *check = &self->checks[i];
    const tg_check *known = &self->job->known[i];
    bool stays = tg_max(known->after.until, check->before.until) <= self->time.now ||
                 (self->job->only_raised >> i & 1 && has_used_more(check, known, self->time.now));
    check->after = stays || check->limit->family == TG_CAP ? check->before : known->after;
    check->figures = known->figures;
    if (check->limit->family == TG_CAP && decision->operation == TIDEGATE_RENEW && check->cost &&
        !check->has_no_room)
      check->after = tg_cap_take(check->before, &check->records, self->time.now, decision->holder,
                                 decision->epoch);
    if (check->limit->family == TG_ROLLING && !stays &&
        (!tg_state_equal(check->before, known->after) ||
         check->records.total != known->records.total)) {
      check->records = known->records;
      self->replaced |= UINT64_C(1) << i;
    }
  }
}

/* ---- Writing ---- */

/* Of the checks that reach one state, the one that leaves it owing longest writes it. */
static bool must_write(const attempt *self, size_t i) {
  const tg_check *check = &self->checks[i];
  bool is_replaced = self->replaced >> i & 1 && self->job->source == TG_AS_KNOWN;
  if (self->unallocated >> i & 1 || !(is_replaced || tg_check_changed(check)))
    return false;
  for (size_t j = 0; j < self->count; j++) {
    int64_t lead = self->checks[j].after.until - check->after.until;
    if (self->ids[j] == self->ids[i] && (lead > 0 || (lead == 0 && j < i)) &&
        tg_check_changed(&self->checks[j]))
      return false;
  }
  return true;
}

static tg_entry plain_entry(uint64_t id, uint64_t rank, unsigned class, tg_state state) {
  return (tg_entry){id, rank, (uint64_t) class << TG_CLASS_SHIFT | (uint64_t)state.count,
                    (uint64_t)state.extra};
}

static tg_want want_of(const attempt *self, size_t i) {
  tg_time time = self->time;
  /* Another machine's clock must not drop what was written by the table's own. */
  if (self->job->clock.is_foreign && tg_word_get(&self->places[i].group->stamp))
    time.now = tg_min(time.now, tg_table_steady(self->table));
  return (tg_want){.time = time,
                   .spared = self->ids,
                   .spared_count = self->count,
                   .id = self->ids[i],
                   .list_flags = (uint64_t)(self->checks[i].limit->family == TG_CAP)
                                 << TG_OF_HOLDERS_SHIFT};
}

static progress ask_for(attempt *self, size_t i, const tg_want *want) {
  tg_allocation allocation = tg_place_allocate(self->table, self->places[i], want);
  self->job->has_evicted |= allocation.has_evicted;
  switch (allocation.kind) {
  case TG_ALLOCATED:
    self->slots[i] = allocation.slot;
    return GO_ON;
  case TG_GROUP_FULL:
    self->unallocated |= UINT64_C(1) << i;
    return START_AGAIN;
  case TG_ENTRIES_MOVED:
    return START_AGAIN;
  case TG_ALLOCATION_STALLED:
    self->job->stall = allocation.stall;
    return STALLED;
  }
  __builtin_unreachable();
}

/* The entry is made with the state that it was found to have, so the call can still be undone. */
static progress ensure_entry(attempt *self, size_t i) {
  const tg_target *target = &self->job->targets[i];
  tg_want want = want_of(self, i);
  want.class = tg_class_claim(self->table, target->class_tag);
  progress made = ask_for(self, i, &want);
  if (made != GO_ON)
    return made;
  tg_state found = self->replaced >> i & 1 ? (tg_state){0} : self->checks[i].before;
  uint64_t rank = found.until ? tg_rank(TG_SHARE_SPENT, found.until, self->time.bias) : 0;
  tg_group_insert(self->table, self->places[i].group, self->slots[i],
                  plain_entry(target->id, rank, want.class, found), self->time);
  if (TG_RARELY(self->table->version1.groups) && target->version1_id)
    tg_version1_mark_carried(&self->table->version1, target->version1_id);
  return GO_ON;
}

static progress ensure_room(attempt *self, size_t i) {
  progress made = self->slots[i] < 0 ? ensure_entry(self, i) : GO_ON;
  if (made != GO_ON || !tg_has_records(self->checks[i].limit->family))
    return made;
  const tg_group *group = self->places[i].group;
  const tg_entry *entry = &group->entries[self->slots[i]];
  tg_records own = tg_entry_records(group, entry, 0);
  uint32_t arriving = tg_records_arriving(&self->checks[i].records, self->replaced >> i & 1);
  if (own.length + arriving <= own.capacity)
    return GO_ON;
  tg_want want = want_of(self, i);
  want.class = tg_entry_class(entry);
  want.list_slots = tg_list_slots_for(tg_records_filled(&own) + arriving);
  return ask_for(self, i, &want);
}

static void write_check(const attempt *self, size_t i) {
  const tg_check *check = &self->checks[i];
  tg_group *group = self->places[i].group;
  const tg_entry *entry = &group->entries[self->slots[i]];
  tg_family family = check->limit->family;
  uint64_t share =
      family == TG_CAP
          ? TG_SHARE_PINNED
          : tg_share_used(check->limit, tg_min(check->figures.remaining, check->limit->capacity));
  uint64_t rank = check->after.until ? tg_rank(share, check->after.until, self->time.bias) : 0;
  if (self->time.stamp)
    tg_word_set(&group->stamp, (uint64_t)self->time.stamp);
  if (tg_has_records(family) && tg_entry_list_slots(entry))
    tg_group_write_list(group, self->slots[i], rank, check->after.count, &check->records,
                        self->replaced >> i & 1, self->time.bias);
  else
    tg_group_write(group, self->slots[i],
                   plain_entry(entry->id, rank, tg_entry_class(entry), check->after));
  if (family == TG_CAP && self->job->decision->operation == TIDEGATE_RESET)
    self->table->header->epoch++;
}

/* Otherwise a former entry is left as it is, for the processes of its release. */
static void reset_former_entries(const attempt *self) {
  for (size_t i = 0; i < self->count; i++) {
    tg_place place = former_place(self->table, self->job, i);
    int slot = self->job->targets[i].former_id ? tg_place_find(place) : -1;
    if (slot >= 0)
      place.group->entries[slot].rank = 0;
  }
}

static progress decide_locked(attempt *self, tidegate_result *result) {
  tg_decision *decision = self->job->decision;
  for (size_t i = 0; i < self->count; i++) {
    if (TG_RARELY(tg_group_is_contended(self->places[i].group))) {
      tg_want want = want_of(self, i);
      if (tg_place_spread(self->table, self->places[i], &want))
        return START_AGAIN;
    }
  }
  decision->holder = (int64_t)self->table->liveness.id;
  if (decision->operation != TIDEGATE_RELEASE)
    decision->epoch = tg_table_epoch(self->table);
  self->replaced = 0;
  for (size_t i = 0; i < self->count; i++)
    read_check(self, i);
  if (self->job->source == TG_AS_KNOWN)
    take_as_known(self);
  else
    tg_decide(decision, self->time.now, result);

  uint64_t written = 0;
  for (size_t i = 0; i < self->count; i++) {
    if (!must_write(self, i))
      continue;
    progress made = ensure_room(self, i);
    if (made != GO_ON)
      return made;
    written |= UINT64_C(1) << i;
  }
  for (; written; written &= written - 1)
    write_check(self, (size_t)__builtin_ctzll(written));
  if (decision->operation == TIDEGATE_RESET)
    reset_former_entries(self);
  return GO_ON;
}

tidegate_status tg_table_decide(tg_table *table, tg_job *job, tidegate_result *result) {
  attempt self;
  self.table = table;
  self.job = job;
  self.checks = job->decision->checks;
  self.count = job->decision->count;
  self.unallocated = self.lock_count = 0;
  for (size_t i = 0; i < self.count; i++)
    self.ids[i] = job->targets[i].id;
  progress made = START_AGAIN;
  for (unsigned attempts = 0; made == START_AGAIN; attempts++) {
    if (attempts == MOST_ATTEMPTS)
      self.unallocated = UINT64_MAX;
    made = lock_all(&self);
    /* Read under the locks, so that a key sees times in the order of its requests. */
    if (made == GO_ON)
      self.time = tg_table_time(table, &job->clock, latest_stamp(&self));
    bool is_valid = made != GO_ON || tg_instant_valid(self.time.now);
    if (made == GO_ON && is_valid)
      made = decide_locked(&self, result);
    unlock_all(&self);
    if (!is_valid)
      return TIDEGATE_ERR_INSTANT;
  }
  return made == STALLED ? TIDEGATE_ERR_UNAVAILABLE : TIDEGATE_OK;
}

void tg_table_read_unlocked(tg_table *table, tg_job *job) {
  tg_time time = tg_table_time(table, &job->clock, 0);
  for (size_t i = 0; i < job->decision->count; i++) {
    tg_place place = tg_table_locate(table, job->targets[i].id);
    read_entry(table, &job->decision->checks[i], &job->targets[i], place.group,
               tg_place_find(place), time);
  }
}
