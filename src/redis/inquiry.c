#include "redis/inquiry.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "local/blocks.h"

enum { WORD = 8, NOW = 0, EPOCH, CURSOR, RUN, OUTCOME, HEAD_WORDS };
/* Outcomes of following the log. Finding has the last too. */
enum { AT_END, HAS_MORE, LOST };
enum { RESTORED_AT_ONCE = 500 };

static void find_in_copy(tg_inquiry *self) {
  const tidegate_store *copy = self->redis->store->blocks;
  tg_clock own = tg_store_clock(self->redis->store);
  tg_question *question = self->question;
  if (question) {
    question->now = tg_redis_moment(self->redis, &own).now;
    question->until = tg_blocks_screen(copy, question, tg_copy_time(question->now));
  } else if (tg_blocks_may_have_name(copy->table, TG_NAME_BITS)) {
    /* The plan's clock counts from the fallback's steady time, which is not the copy's. */
    int64_t now = tg_redis_moment(self->redis, &self->plan->clock).now;
    tg_clock clock = self->plan->clock;
    self->plan->clock.offset = now - tg_table_steady(copy->table);
    tg_blocks_screen_plan(copy, self->plan);
    self->plan->clock = clock;
  }
}

static bool screens_any(const tg_plan *plan) {
  for (size_t i = 0; i < plan->call.count; i++)
    if (tg_plan_screens(plan, i))
      return true;
  return false;
}

void tg_inquiry_begin(tg_inquiry *self, int64_t steady) {
  tg_redis_notes *notes = &self->redis->notes;
  const tg_question *question = self->question;
  self->began = steady;
  if (question && question->query.kind != TIDEGATE_SCREEN) {
    tg_note_kind kind = tg_question_lists(question);
    self->step = kind ? TG_LIST + (kind - TG_RULE_NOTE) : TG_KEEP;
  } else if (question || (self->plan && screens_any(self->plan))) {
    if (tg_redis_notes_suffice(notes, steady))
      find_in_copy(self);
    else
      self->step = TG_FIND;
  } else if (!self->plan && tg_redis_notes_are_due(notes, steady)) {
    notes->tried_at = steady;
    self->step = !self->redis->store->options.one_shot ? TG_FOLLOW
                 : notes->unsent_count                 ? TG_KEEP
                                                       : TG_NO_INQUIRY;
  }
}

/* ---- Writing ---- */

static void add_word(tg_commands *words, const void *bytes, size_t length) {
  tg_commands_word(words, bytes, length);
  words->count++;
}

static void add_sought(const tg_inquiry *self, tg_commands *words) {
  tg_subject subject;
  const tg_question *question = self->question;
  const tg_address *address = question && question->query.address ? &question->address : NULL;
  if (question && !address)
    add_word(words, question->subject.bytes, question->subject.length);
  for (int bits = 128; address && bits > (tg_address_is_ipv4(address) ? TG_MAPPED_BITS : 0);
       bits--) {
    tg_subject_of_range(tg_range_of(*address, bits), &subject);
    add_word(words, subject.bytes, subject.length);
  }
  for (size_t i = 0; self->plan && i < self->plan->call.count; i++) {
    const tidegate_item *item = &self->plan->call.items[i];
    unsigned char digest[TIDEGATE_DIGEST_SIZE];
    tg_item_digest(item, self->plan->call.keys_are_digests, digest);
    tg_subject_of_key(item->limiter->name, digest, &subject);
    add_word(words, subject.bytes, subject.length);
  }
}

/* They are sent again only after a redirect, or with the script's text. */
static void add_notes(tg_inquiry *self, tg_commands *words) {
  if (!self->taken.length)
    tg_redis_notes_take(&self->redis->notes, &self->taken);
  size_t at = 0, length;
  tidegate_note note;
  for (const unsigned char *bytes; (bytes = tg_notes_next(&self->taken, &at, &length));) {
    tg_note_kind kind = tg_note_unpack(bytes, length, &note);
    tg_subject subject;
    tg_subject_of_key(note.name, kind == TG_DENIAL_NOTE ? note.digest : NULL, &subject);
    add_word(words, subject.bytes, subject.length);
    add_word(words, bytes, length);
  }
  if (self->question && self->step == TG_KEEP) {
    tg_blob blob;
    tg_note_pack(TG_BLOCK_NOTE, &self->question->note, &blob);
    add_word(words, self->question->subject.bytes, self->question->subject.length);
    add_word(words, blob.bytes, blob.length);
  }
}

static void add_lost(tg_inquiry *self, tg_commands *words) {
  self->restoring = self->restored;
  for (size_t i = 0, length; i < RESTORED_AT_ONCE; i++) {
    const unsigned char *item = tg_notes_next(&self->taken, &self->restoring, &length);
    tg_subject subject;
    tidegate_note note;
    if (!item || !tg_copy_unpack(item, length, &subject, &note) || !note.until)
      continue;
    tg_blob blob;
    tg_note_pack(TG_BLOCK_NOTE, &note, &blob);
    add_word(words, subject.bytes, subject.length);
    add_word(words, blob.bytes, blob.length);
  }
}

void tg_inquiry_write(tg_inquiry *self, tg_script *script) {
  static const char *const keys[] = {"rules",       "rule-ends",     "denials",
                                     "denial-ends", "denial-claims", "blocks",
                                     "block-ends",  "block-log",     "block-place"};
  tg_redis *redis = self->redis;
  script->is_for_notes = true;
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    char name[sizeof redis->prefix + TG_KEY_SUFFIX_SIZE];
    add_word(
        &script->keys, name,
        (size_t)snprintf(name, sizeof name, "%s1:{%04x}%s", redis->prefix, TG_NOTES_TAG, keys[i]));
  }
  bool is_of_copy = self->step == TG_FIND || self->step == TG_FOLLOW;
  if (is_of_copy)
    self->place = tg_copy_place(&redis->notes.copy);
  tg_log_place told = self->place;
  tg_place_source source =
      is_of_copy ? tg_copy_source(&redis->notes.copy, redis->store, &told) : TG_UNSAVED;
  tg_clock own = tg_store_clock(redis->store), *clock = self->plan ? &self->plan->clock : &own;
  const int64_t numbers[] = {clock->read ? tg_clock_read(clock) : TG_SERVER_CLOCK,
                             TG_BEYOND,
                             told.epoch,
                             told.cursor,
                             told.run,
                             told.read_at,
                             source};
  unsigned char head[1 + sizeof numbers] = {(unsigned char)self->step};
  for (size_t i = 0; i < sizeof numbers / WORD; i++)
    tg_store_word(head + 1 + i * WORD, (uint64_t)numbers[i]);
  add_word(&script->calls, head, sizeof head);
  if (self->step == TG_FIND)
    add_sought(self, &script->calls);
  else if (self->step == TG_RESTORE)
    add_lost(self, &script->calls);
  else
    add_notes(self, &script->calls);
}

/* ---- Reading ---- */

static bool take_number(tg_script_reply *reply, int64_t *number) {
  if (reply->length < WORD)
    return false;
  *number = (int64_t)tg_load_word(reply->bytes);
  *reply = (tg_script_reply){reply->bytes + WORD, reply->length - WORD};
  return *number >= -1 && *number <= TG_BEYOND;
}

static bool take_item(tg_script_reply *reply, tg_script_reply *item) {
  int64_t length;
  if (!take_number(reply, &length) || (size_t)length > reply->length)
    return false;
  *item = (tg_script_reply){reply->bytes, (size_t)length};
  *reply = (tg_script_reply){reply->bytes + length, reply->length - (size_t)length};
  return true;
}

static void take_items(tg_script_reply *reply, tg_notes *items) {
  for (tg_script_reply item; take_item(reply, &item);)
    tg_notes_add(items, item.bytes, item.length);
}

static void follow(tg_inquiry *self, tg_script_reply *reply, tg_log_place next, bool is_last) {
  tg_redis_notes *notes = &self->redis->notes;
  tg_log_page page = {self->place, next, .complete_at = is_last ? self->began : 0};
  take_items(reply, &page.items);
  if (!page.items.out_of_memory && tg_copy_follow(&notes->copy, self->redis->store, &page) &&
      (!is_last || notes->unsent_count > TG_MOST_UNSENT_DENIALS))
    self->step = TG_FOLLOW;
  free(page.items.bytes);
}

/* The copy stands until Redis has all of it, so a restoration that is cut short begins again. */
static void restore(tg_inquiry *self, bool is_first, int64_t now) {
  if (is_first)
    tg_copy_list(self->redis->store, now, &self->taken);
  self->restored = is_first ? 0 : self->restoring;
  if (self->restored < self->taken.length) {
    self->step = TG_RESTORE;
  } else if (!self->taken.out_of_memory) {
    tg_copy_rewind(&self->redis->notes.copy, self->place.run);
    self->taken.length = 0;
    self->step = TG_FOLLOW;
  }
}

static void take_found(tg_inquiry *self, tg_script_reply *reply, int64_t now) {
  tg_script_reply item;
  int64_t until;
  for (size_t i = 0; take_item(reply, &item) && take_number(&item, &until); i++)
    if (self->question)
      self->question->until = tg_max(self->question->until, until);
    else if (i < self->plan->call.count && tg_plan_screens(self->plan, i))
      tg_plan_block(self->plan, i, until, now);
}

bool tg_inquiry_read(tg_inquiry *self, tg_script_reply *reply, int64_t *now) {
  int64_t head[HEAD_WORDS];
  for (size_t i = 0; i < HEAD_WORDS; i++)
    if (!take_number(reply, &head[i]))
      return false;
  *now = head[NOW];
  if (!tg_instant_valid(*now))
    return false;
  tg_inquiry_step step = self->step;
  tg_question *question = self->question;
  self->step = TG_NO_INQUIRY;
  self->taken.length = step == TG_RESTORE ? self->taken.length : 0;
  if (question)
    question->now = *now;
  bool is_lost = (step == TG_FIND || step == TG_FOLLOW) && head[OUTCOME] == LOST;
  if (is_lost)
    tg_copy_recall(&self->redis->notes.copy, self->redis->store);
  if (step == TG_FIND) {
    if (is_lost)
      find_in_copy(self);
    take_found(self, reply, *now);
  } else if (step == TG_RESTORE || is_lost) {
    self->place.run = head[RUN]; /* which restoring only echoes, so a further restart is seen */
    restore(self, step == TG_FOLLOW, *now);
  } else if (step == TG_FOLLOW) {
    follow(self, reply, (tg_log_place){head[EPOCH], head[CURSOR], head[RUN], *now},
           head[OUTCOME] == AT_END);
  } else if (question && step == TG_KEEP) {
    question->until = head[OUTCOME];
    if (head[OUTCOME] < 0)
      tg_error_set(&self->fault, TIDEGATE_ERR_SYSTEM,
                   "Redis holds 250,000 blocks, which is the most");
  } else if (question) {
    take_items(reply, &question->listed);
    if (head[OUTCOME] && head[CURSOR] > self->place.cursor)
      self->step = step;
    self->place = (tg_log_place){.epoch = head[EPOCH], .cursor = head[CURSOR]};
  }
  return true;
}

void tg_inquiry_fail(tg_inquiry *self, const tidegate_error *fault) {
  if (self->step == TG_FIND) {
    tg_copy_recall(&self->redis->notes.copy, self->redis->store);
    find_in_copy(self);
  } else {
    self->fault = *fault;
  }
  self->step = TG_NO_INQUIRY;
}

void tg_inquiry_refused(tg_inquiry *self, const tidegate_error *fault) {
  tidegate_error told = *fault;
  if (fault->status == TIDEGATE_ERR_CONFIGURATION) {
    tg_error_set(&told, fault->status,
                 "Redis keeps no rules, denials or blocks for this user, who needs +hset +hmget "
                 "+hdel +hvals +zadd +zrem +zcard +zrange +zrangebyscore +pexpire: %s",
                 fault->message);
    bool is_asked = self->question && self->step != TG_FIND;
    if (!is_asked && !atomic_exchange(&self->redis->notes.refused_at, tg_os_steady()))
      tg_store_notify(self->redis->store, TIDEGATE_NOTICE_WARNING, told.message);
  }
  tg_inquiry_fail(self, &told);
}
