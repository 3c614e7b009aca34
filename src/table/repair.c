#include "table/repair.h"

#include "table/entry.h"

/* After a power cut or damage, the scratch page may hold another rebuild. */
static bool is_rebuild_of(tg_table *table, const tg_group *group) {
  const tg_header *header = table->header;
  tg_table_refresh(table);
  return header->page == group - table->pages &&
         tg_word_get(&table->pages[TG_SCRATCH_PAGE].stamp) == header->page &&
         header->sibling < table->page_count &&
         (uint64_t)header->node.depth + !!header->sibling <= table->depth &&
         header->node.index < table->roots << header->node.depth;
}

static void finish_rebuild(tg_table *table, tg_group *group) {
  tg_header *header = table->header;
  size_t kept = offsetof(tg_group, heap);
  memcpy((char *)group + kept, (char *)&table->pages[TG_SCRATCH_PAGE] + kept, sizeof *group - kept);
  tg_node node = header->node;
  if (header->sibling) {
    node = (tg_node){node.depth + 1, 2 * node.index};
    __atomic_store_n(&header->top, header->sibling + 1, __ATOMIC_RELAXED);
    /* A repeat finds it there, and must not read a group that others may be using. */
    _Atomic uint32_t *other = tg_node_word(table, (tg_node){node.depth, node.index + 1});
    if (!*other)
      *other = tg_word_for(header->sibling, &table->pages[header->sibling]);
  }
  *tg_node_word(table, node) = tg_word_for(header->page, group);
}

void tg_group_finish(tg_table *table, tg_group *group) {
  unsigned pending = atomic_load_explicit(&group->pending, memory_order_acquire);
  if (pending == TG_REBUILT && is_rebuild_of(table, group))
    finish_rebuild(table, group);
  else if (pending >= 1 && pending <= TG_GROUP_SLOTS)
    tg_group_finish_write(group, pending - 1);
  tg_group_set_pending(group, 0);
}
