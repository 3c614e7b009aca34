/* The blocks and overrides in a local store, which may be a copy of those in Redis. */
#ifndef TG_LOCAL_BLOCKS_H
#define TG_LOCAL_BLOCKS_H

#include "store/admin_call.h"
#include "store/plan.h"

/* The header's first words of `notes` have a bit for each length of range that was ever blocked,
 * and one for some of the names: see tg_name_bit. So most requests need no look-up. */
enum { TG_IPV4_AND_NAMES, TG_SHORT_IPV6, TG_LONG_IPV6, TG_ERASE_AT };

TG_INLINE bool tg_blocks_may_have_name(const tg_table *table, uint64_t name_bit) {
  return tg_word_get(&table->header->notes[TG_IPV4_AND_NAMES]) & name_bit;
}

/* As a store's may_block, though what it finds may have ended. `store` has the blocks of the
 * item's. */
bool tg_blocks_may_have(const tidegate_store *store, const tidegate_item *item);

/* Gives the plan its blocks and overrides, by the time of its clock. */
void tg_blocks_check_plan(const tidegate_store *store, tg_plan *plan);

/* Gives the admin call its override, and the end of the last block on its target, which may be
 * past.
 */
void tg_blocks_check(const tidegate_store *store, tg_admin_call *admin_call, tg_time time);

/* Stores the block, whose blob may be empty, until its `until`. Sets `had` to the end of the one
 * before, or 0. Fails as tg_blob_change does. */
tidegate_status tg_blocks_set(const tidegate_store *store, const tg_subject *subject,
                              const tg_blob *block, uint64_t blob_mark, tg_time time, int64_t *had);

/* The entry of a note. A subject's denials and texts have several ways. */
uint64_t tg_note_id(const tidegate_store *store, tg_note_kind kind, const void *subject,
                    size_t length, uint64_t way);

#endif
