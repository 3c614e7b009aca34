#include "store/question.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/sized.h"
#include "store/noting.h"
#include "store/plan.h"

static tidegate_status aim_at_range(tg_question *self, tidegate_error *error) {
  tg_range range;
  if (!tg_range_parse(self->query.address, &range))
    return tg_fail(error, TIDEGATE_ERR_ADDRESS, TG_NO_RANGE, self->query.address);
  if (range.bits == (tg_address_is_ipv4(&range.first) ? TG_MAPPED_BITS : 0))
    return tg_fail(error, TIDEGATE_ERR_ADDRESS, "the range %.80s holds every client",
                   self->query.address);
  tg_subject_of_range(range, &self->subject);
  tg_range_format(range, self->space);
  self->note = (tidegate_note){.name = "",
                               .text = self->space,
                               .text_length = strlen(self->space),
                               .shown = TIDEGATE_SHOWN_BY_ADDRESS};
  return TIDEGATE_OK;
}

static tidegate_status aim_at_key(tg_question *self, tidegate_error *error) {
  const tidegate_query *query = &self->query;
  const tidegate_limiter *limiter = query->limiter;
  if (!limiter || !limiter->name_bit || limiter->store != query->store)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                   "a block needs an address, or a named limiter of the store");
  tidegate_item item = {(tidegate_limiter *)limiter, query->key, query->key_length, 0};
  tidegate_status status = tg_item_check_key(&item, query->key_is_digest, error);
  if (status != TIDEGATE_OK)
    return status;
  self->note = tg_note_of_key(&item, query->key_is_digest, query->label, self->space);
  tg_subject_of_key(limiter->name, self->note.digest, &self->subject);
  return TIDEGATE_OK;
}

tidegate_status tg_question_make(const tidegate_query *given, tg_question *self,
                                 tidegate_error *error) {
  const tidegate_query *query = &self->query;
  self->now = self->until = 0;
  self->listed = (tg_buffer){0};
  if (!tg_sized_read(&self->query, sizeof *query, given) || !query->store ||
      (unsigned)query->kind > TIDEGATE_LIST_BLOCKS || (tg_question_lists(self) && !query->each))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                   "the query needs its size, a kind and a store, and a list needs `each`");
  if (tg_question_lists(self))
    return TIDEGATE_OK;
  if (query->kind == TIDEGATE_SCREEN && query->address)
    return tg_address_parse(query->address, strlen(query->address), &self->address)
               ? TIDEGATE_OK
               : tg_fail_plainly(error, TIDEGATE_ERR_ADDRESS);
  bool blocks = query->kind == TIDEGATE_BLOCK;
  if (blocks && query->duration != TIDEGATE_FOREVER &&
      (query->duration <= 0 || query->duration > TG_HORIZON))
    return tg_fail(error, TIDEGATE_ERR_DURATION,
                   "a block must last more than 0 s, and at most 3660 days or else for good");
  tidegate_status status = query->address ? aim_at_range(self, error) : aim_at_key(self, error);
  self->note.until = blocks ? query->duration : 0;
  return status;
}

tg_note_kind tg_question_lists(const tg_question *question) {
  tidegate_query_kind kind = question->query.kind;
  return kind < TIDEGATE_LIST_RULES ? 0 : TG_RULE_NOTE + (kind - TIDEGATE_LIST_RULES);
}

tidegate_status tg_question_finish(tg_question *self, tidegate_status status,
                                   tidegate_result *result, tidegate_error *error) {
  if (status == TIDEGATE_OK && self->listed.out_of_memory)
    status = tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  *result = (tidegate_result){.allowed = status == TIDEGATE_OK, .now = self->now};
  if (status == TIDEGATE_OK && self->until > self->now)
    tg_result_block(result, self->until);
  size_t at = 0, length;
  tidegate_note note;
  for (const unsigned char *bytes;
       status == TIDEGATE_OK && (bytes = tg_buffer_next_item(&self->listed, &at, &length));) {
    tg_note_kind kind = tg_note_unpack(bytes, length, &note);
    if (kind && kind == tg_question_lists(self) &&
        (kind == TG_DENIAL_NOTE ? note.at + TG_DENIAL_LIFE : note.until) > self->now)
      self->query.each(self->query.context, &note);
  }
  free(self->listed.bytes);
  self->listed = (tg_buffer){0};
  return status;
}
