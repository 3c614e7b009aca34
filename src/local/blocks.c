#include "local/blocks.h"

uint64_t tg_note_id(const tidegate_store *store, tg_note_kind kind, const void *subject,
                    size_t length, uint64_t way) {
  tg_secret secret = store->table->secret;
  secret.words[0] ^= store->scope;
  secret.words[1] ^= way << 8 | kind;
  return tg_siphash(&secret, subject, length);
}

static uint64_t rank_of(const tidegate_store *store, const tg_subject *subject) {
  return tg_blob_rank(store->table,
                      tg_note_id(store, TG_BLOCK_NOTE, subject->bytes, subject->length, 0));
}

static int64_t end_of(uint64_t rank, tg_time time) {
  return rank ? (int64_t)(rank & TG_UNTIL_MASK) - time.bias : 0;
}

static void subject_of(const tidegate_item *item, bool is_digest, tg_subject *subject) {
  unsigned char digest[TIDEGATE_DIGEST_SIZE];
  tg_item_digest(item, is_digest, digest);
  tg_subject_of_key(item->limiter->name, digest, subject);
}

static uint64_t rank_as(const tidegate_store *store, tg_subject *subject, unsigned char kind) {
  subject->bytes[0] = kind;
  return rank_of(store, subject);
}

static bool copy(tg_blob *blob, void *to) {
  memcpy(to, blob, offsetof(tg_blob, bytes) + blob->length);
  return false;
}

/* Points into `blob`, or is NULL. A copy of Redis's blocks has each one's subject too. */
static const char *read_override(const tidegate_store *store, const tg_subject *subject,
                                 bool is_copy, tg_time time, tg_blob *blob) {
  size_t start = is_copy ? 2 + subject->length : 0;
  tidegate_note note;
  blob->length = 0;
  tg_blob_change(&(tg_blobs){.table = store->table, .time = time, .is_pinned = true},
                 tg_note_id(store, TG_BLOCK_NOTE, subject->bytes, subject->length, 0), copy, blob);
  return blob->length > start && tg_note_unpack(blob->bytes + start, blob->length - start, &note)
             ? note.detail
             : NULL;
}

void tg_blocks_check_plan(const tidegate_store *store, tg_plan *plan) {
  for (uint64_t left = plan->checks_blocks | plan->checks_overrides; left; left &= left - 1) {
    size_t i = (size_t)__builtin_ctzll(left);
    if (!tg_blocks_may_have_name(store->table, plan->call.items[i].limiter->name_bit))
      continue;
    tg_subject subject;
    subject_of(&plan->call.items[i], plan->call.keys_are_digests, &subject);
    uint64_t block = plan->checks_blocks >> i & 1 ? rank_of(store, &subject) : 0;
    bool has_override = plan->checks_overrides >> i & 1 && rank_as(store, &subject, TG_OF_OVERRIDE);
    if (!block && !has_override)
      continue;
    tg_time time = tg_table_time(store->table, &plan->clock, 0);
    tg_plan_block(plan, i, end_of(block, time), time.now);
    tg_blob blob;
    const char *rule =
        has_override ? read_override(store, &subject, store != plan->store, time, &blob) : NULL;
    if (rule)
      tg_plan_override(plan, i, rule);
  }
}

/* Bit 0 stands for a length of 1. */
static tg_word *lengths_of(const tg_table *table, const tg_address *address, int bits, int *first) {
  bool is_ipv4 = tg_address_is_ipv4(address);
  *first = 1 + (is_ipv4 ? TG_MAPPED_BITS : bits > 64 ? 64 : 0);
  return &table->header->notes[is_ipv4     ? TG_IPV4_AND_NAMES
                               : bits > 64 ? TG_LONG_IPV6
                                           : TG_SHORT_IPV6];
}

bool tg_blocks_may_have(const tidegate_store *store, const tidegate_item *item) {
  const tg_word *words = store->table->header->notes;
  if (!item)
    return (uint32_t)tg_word_get(&words[TG_IPV4_AND_NAMES]) | tg_word_get(&words[TG_SHORT_IPV6]) |
           tg_word_get(&words[TG_LONG_IPV6]);
  if (!tg_blocks_may_have_name(store->table, item->limiter->name_bit))
    return false;
  tg_subject subject;
  subject_of(item, false, &subject);
  return rank_of(store, &subject) ||
         (!item->limiter->base && rank_as(store, &subject, TG_OF_OVERRIDE));
}

void tg_blocks_check(const tidegate_store *store, tg_admin_call *admin_call, tg_time time) {
  if (!admin_call->query.address) {
    tg_blob blob;
    admin_call->until = end_of(rank_as(store, &admin_call->subject, TG_OF_KEY), time);
    admin_call->subject.bytes[0] = TG_OF_OVERRIDE;
    const char *rule =
        read_override(store, &admin_call->subject, store != admin_call->query.store, time, &blob);
    if (rule)
      tg_admin_call_override(admin_call, rule);
    return;
  }
  const tg_address *address = &admin_call->address;
  bool is_ipv4 = tg_address_is_ipv4(address);
  admin_call->until = 0;
  for (int longest = 128, first; longest >= (is_ipv4 ? 128 : 64); longest -= 64) {
    uint64_t lengths = tg_word_get(lengths_of(store->table, address, longest, &first));
    for (lengths &= is_ipv4 ? UINT32_MAX : UINT64_MAX; lengths; lengths &= lengths - 1) {
      tg_subject subject;
      tg_subject_of_range(tg_range_of(*address, first + __builtin_ctzll(lengths)), &subject);
      admin_call->until = tg_max(admin_call->until, end_of(rank_of(store, &subject), time));
    }
  }
}

/* A subject may come from Redis, and be anything. */
static void mark(tg_table *table, const tg_subject *subject) {
  const size_t before_name = 1 + TIDEGATE_DIGEST_SIZE;
  tg_address address;
  int first;
  if ((subject->bytes[0] == TG_OF_KEY || subject->bytes[0] == TG_OF_OVERRIDE) &&
      subject->length > before_name) {
    table->header->notes[TG_IPV4_AND_NAMES] |=
        tg_name_bit((const char *)subject->bytes + before_name, subject->length - before_name);
  } else if (subject->length == 2 + sizeof address) {
    memcpy(&address, subject->bytes + 2, sizeof address);
    tg_word *lengths = lengths_of(table, &address, subject->bytes[1], &first);
    *lengths |= UINT64_C(1) << (unsigned)(subject->bytes[1] - first) % 64;
  }
}

typedef struct replacement {
  const tg_blob *block;
  int64_t had;
} replacement;

static bool replace(tg_blob *blob, void *context) {
  replacement *self = context;
  self->had = blob->until;
  memcpy(blob, self->block, offsetof(tg_blob, bytes) + self->block->length);
  return true;
}

tidegate_status tg_blocks_set(const tidegate_store *store, const tg_subject *subject,
                              const tg_blob *block, uint64_t blob_mark, tg_time time,
                              int64_t *had) {
  if (block->until)
    mark(store->table, subject);
  replacement self = {block, 0};
  tidegate_status status = tg_blob_change(
      &(tg_blobs){.table = store->table, .time = time, .mark = blob_mark, .is_pinned = true},
      tg_note_id(store, TG_BLOCK_NOTE, subject->bytes, subject->length, 0), replace, &self);
  *had = self.had;
  return status;
}
