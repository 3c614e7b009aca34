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

static uint64_t rank_of_key(const tidegate_store *store, const tidegate_item *item,
                            bool is_digest) {
  if (!tg_blocks_may_have_name(store->table, item->limiter->name_bit))
    return 0;
  unsigned char digest[TIDEGATE_DIGEST_SIZE];
  tg_item_digest(item, is_digest, digest);
  tg_subject subject;
  tg_subject_of_key(item->limiter->name, digest, &subject);
  return rank_of(store, &subject);
}

bool tg_blocks_may_have(const tidegate_store *store, const tidegate_item *item) {
  return rank_of_key(store, item, false);
}

void tg_blocks_screen_plan(const tidegate_store *store, tg_plan *plan) {
  for (size_t i = 0; i < plan->call.count; i++) {
    uint64_t rank = plan->screened >> i & 1
                        ? rank_of_key(store, &plan->call.items[i], plan->call.keys_are_digests)
                        : 0;
    if (rank) {
      tg_time time = tg_table_time(store->table, &plan->clock, 0);
      tg_plan_block(plan, i, end_of(rank, time), time.now);
    }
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

bool tg_blocks_may_have_any(const tg_table *table, uint64_t name_bit) {
  if (name_bit)
    return tg_blocks_may_have_name(table, name_bit);
  const tg_word *words = table->header->notes;
  return (uint32_t)tg_word_get(&words[TG_IPV4_AND_NAMES]) | tg_word_get(&words[TG_SHORT_IPV6]) |
         tg_word_get(&words[TG_LONG_IPV6]);
}

int64_t tg_blocks_screen(const tidegate_store *store, const tg_question *question, tg_time time) {
  if (!question->query.address)
    return end_of(rank_of(store, &question->subject), time);
  const tg_address *address = &question->address;
  bool is_ipv4 = tg_address_is_ipv4(address);
  int64_t until = 0;
  for (int longest = 128, first; longest >= (is_ipv4 ? 128 : 64); longest -= 64) {
    uint64_t lengths = tg_word_get(lengths_of(store->table, address, longest, &first));
    for (lengths &= is_ipv4 ? UINT32_MAX : UINT64_MAX; lengths; lengths &= lengths - 1) {
      tg_subject subject;
      tg_subject_of_range(tg_range_of(*address, first + __builtin_ctzll(lengths)), &subject);
      until = tg_max(until, end_of(rank_of(store, &subject), time));
    }
  }
  return until;
}

/* A subject may come from Redis, and be anything. */
static void mark(tg_table *table, const tg_subject *subject) {
  const size_t before_name = 1 + TIDEGATE_DIGEST_SIZE;
  tg_address address;
  int first;
  if (subject->bytes[0] == TG_OF_KEY && subject->length > before_name) {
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
