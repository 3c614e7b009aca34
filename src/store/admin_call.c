#include "store/admin_call.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/sized.h"
#include "store/plan.h"
#include "store/registry.h"

/* With a slip in its length, a range may hold millions that were never meant. */
static tidegate_status read_range(const char *text, bool is_strict, tg_range *range,
                                  tidegate_error *error) {
  tg_address written;
  if (!text || !tg_range_parse(text, range))
    return tg_fail(error, TIDEGATE_ERR_ADDRESS, TG_NO_RANGE, text ? text : "");
  if (range->bits == (tg_address_is_ipv4(&range->first) ? TG_MAPPED_BITS : 0))
    return tg_fail(error, TIDEGATE_ERR_ADDRESS, "the range %.80s holds every client", text);
  if (!is_strict || !tg_address_parse(text, strcspn(text, "/"), &written) ||
      memcmp(&written, &range->first, sizeof written) == 0)
    return TIDEGATE_OK;
  char whole[TIDEGATE_ADDRESS_SIZE];
  tg_range_format(*range, whole);
  return tg_fail(error, TIDEGATE_ERR_ADDRESS,
                 "the address in %.80s has bits past its prefix: if you mean all of %s, write that",
                 text, whole);
}

tidegate_status tidegate_block_address(const char *address, char text[TIDEGATE_ADDRESS_SIZE],
                                       tidegate_error *error) {
  tg_range range;
  tidegate_status status = read_range(address, true, &range, error);
  if (status == TIDEGATE_OK)
    tg_range_format(range, text);
  return status;
}

/* With a duration of 0, it is lifted. */
static tidegate_status add_change(tg_admin_call *self, const tg_subject *subject,
                                  tidegate_note note, tidegate_error *error) {
  if (note.until != TIDEGATE_FOREVER && (note.until < 0 || note.until > TG_HORIZON))
    return tg_fail(error, TIDEGATE_ERR_DURATION, "it may last at most 3660 days, or else for good");
  size_t start = self->changes.length + sizeof(size_t);
  if (strlen(note.detail) <= TIDEGATE_MAX_DETAIL)
    tg_block_pack(subject, &note, &self->changes);
  if (self->changes.out_of_memory)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  return self->changes.length - start <= TG_MOST_BLOB
             ? TIDEGATE_OK
             : tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                       "the rule, or the block's detail, is too long");
}

static tidegate_status aim_at_range(tg_admin_call *self, tidegate_block block,
                                    tidegate_error *error) {
  tg_range range;
  tg_subject subject;
  char text[TIDEGATE_ADDRESS_SIZE];
  tidegate_status status = read_range(block.address, block.duration, &range, error);
  if (status != TIDEGATE_OK)
    return status;
  tg_subject_of_range(range, &subject);
  tg_range_format(range, text);
  return add_change(self, &subject,
                    (tidegate_note){.name = "",
                                    .text = text,
                                    .text_length = strlen(text),
                                    .shown = TIDEGATE_SHOWN_BY_ADDRESS,
                                    .until = block.duration,
                                    .detail = block.detail ? block.detail : ""},
                    error);
}

static tidegate_status check_override(const tidegate_query *query, tidegate_error *error) {
  tidegate_rule rule;
  tidegate_status status = tidegate_rule_parse(query->rule, TIDEGATE_TOKEN_BUCKET, &rule, error);
  for (size_t i = 0; status == TIDEGATE_OK && i < rule.count; i++)
    if (rule.limits[i].algorithm == TIDEGATE_CAP && !tg_limiter_has(query->limiter, TG_CAP))
      status = tg_fail(error, TIDEGATE_ERR_RULE,
                       "an override may have a cap only if the rule has one, since its callers "
                       "may not hold permits");
  return status;
}

static tidegate_status aim_at_key(tg_admin_call *self, int64_t duration, tidegate_error *error) {
  const tidegate_query *query = &self->query;
  const tidegate_limiter *limiter = query->limiter;
  bool is_override = query->kind >= TIDEGATE_OVERRIDE;
  if (!limiter || !limiter->name_bit || limiter->store != query->store)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "%s a named limiter of the store",
                   is_override ? "an override needs" : "a block needs an address, or");
  tidegate_item item = {(tidegate_limiter *)limiter, query->key, query->key_length, 0};
  tidegate_status status = tg_item_check_key(&item, query->key_is_digest, error);
  if (status == TIDEGATE_OK && query->kind == TIDEGATE_OVERRIDE)
    status = check_override(query, error);
  if (status != TIDEGATE_OK)
    return status;
  char space[TIDEGATE_ADDRESS_SIZE];
  tidegate_note note = tg_note_of_key(&item, query->key_is_digest, query->label, space);
  tg_subject_of_key(limiter->name, note.digest, &self->subject);
  self->subject.bytes[0] = is_override ? TG_OF_OVERRIDE : TG_OF_KEY;
  note.until = duration;
  note.detail = query->kind == TIDEGATE_OVERRIDE ? query->rule : "";
  return query->kind == TIDEGATE_SCREEN ? TIDEGATE_OK
                                        : add_change(self, &self->subject, note, error);
}

static tidegate_status aim(tg_admin_call *self, tidegate_error *error) {
  const tidegate_query *query = &self->query;
  if (query->kind == TIDEGATE_SCREEN && query->address)
    return tg_address_parse(query->address, strlen(query->address), &self->address)
               ? TIDEGATE_OK
               : tg_fail_plainly(error, TIDEGATE_ERR_ADDRESS);
  tidegate_status status = TIDEGATE_OK;
  if (query->kind == TIDEGATE_BLOCK && query->blocks) {
    for (size_t i = 0; status == TIDEGATE_OK && i < query->block_count; i++)
      status = aim_at_range(self, query->blocks[i], error);
    return status;
  }
  bool lasts = query->kind == TIDEGATE_BLOCK || query->kind == TIDEGATE_OVERRIDE;
  if (lasts && query->duration <= 0)
    return tg_fail(error, TIDEGATE_ERR_DURATION, "it must last more than 0 s");
  int64_t duration = lasts ? query->duration : 0;
  return query->address && query->kind < TIDEGATE_OVERRIDE
             ? aim_at_range(self, (tidegate_block){query->address, duration, NULL}, error)
             : aim_at_key(self, duration, error);
}

tidegate_status tg_admin_call_make(const tidegate_query *given, tg_admin_call *self,
                                   tidegate_error *error) {
  const tidegate_query *query = &self->query;
  self->now = self->until = 0;
  self->listed = self->changes = (tg_buffer){0};
  if (!tg_sized_read(&self->query, sizeof *query, given) || !query->store ||
      (unsigned)query->kind > TIDEGATE_LIST_OVERRIDES ||
      (tg_admin_call_lists(self) && !query->each))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                   "the query needs its size, a kind and a store, and a list needs `each`");
  if (query->override)
    *query->override = NULL;
  tidegate_status status = tg_admin_call_lists(self) ? TIDEGATE_OK : aim(self, error);
  if (status != TIDEGATE_OK)
    tg_admin_call_free(self);
  return status;
}

tg_note_kind tg_admin_call_lists(const tg_admin_call *admin_call) {
  static const tg_note_kind kinds[] = {[TIDEGATE_LIST_RULES] = TG_RULE_NOTE,
                                       [TIDEGATE_LIST_DENIALS] = TG_DENIAL_NOTE,
                                       [TIDEGATE_LIST_BLOCKS] = TG_BLOCK_NOTE,
                                       [TIDEGATE_LIST_OVERRIDES] = TG_OVERRIDE_NOTE};
  return kinds[admin_call->query.kind];
}

void tg_admin_call_override(const tg_admin_call *self, const char *rule) {
  tidegate_limiter *limiter = (tidegate_limiter *)self->query.limiter;
  if (self->query.override && !limiter->base)
    *self->query.override = limiter->store->open_override(limiter, rule);
}

void tg_admin_call_free(tg_admin_call *self) {
  free(self->listed.bytes);
  free(self->changes.bytes);
  self->listed = self->changes = (tg_buffer){0};
}

tidegate_status tg_admin_call_finish(tg_admin_call *self, tidegate_status status,
                                     tidegate_result *result, tidegate_error *error) {
  if (status == TIDEGATE_OK && self->listed.out_of_memory)
    status = tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  *result = (tidegate_result){.allowed = status == TIDEGATE_OK, .now = self->now};
  if (status == TIDEGATE_OK && self->until > self->now)
    tg_result_block(result, self->until);
  if (result->blocked && self->query.kind >= TIDEGATE_OVERRIDE)
    *result = (tidegate_result){
        .allowed = true, .overridden = true, .reset_after = result->reset_after, .now = self->now};
  size_t at = 0, length;
  tidegate_note note;
  for (const unsigned char *bytes;
       status == TIDEGATE_OK && (bytes = tg_buffer_next_item(&self->listed, &at, &length));) {
    tg_note_kind kind = tg_note_unpack(bytes, length, &note);
    if (kind && kind == tg_admin_call_lists(self) &&
        (kind == TG_DENIAL_NOTE ? note.at + TG_DENIAL_LIFE : note.until) > self->now)
      self->query.each(self->query.context, &note);
  }
  tg_admin_call_free(self);
  return status;
}
