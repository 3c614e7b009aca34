/* Who gets a permit that has been freed.
 *
 * Its own process hears at once, and the others only by asking every TG_PERMIT_POLL. A process that
 * always had another use for its permit would starve them, so now and then its waiters stand back
 * for a little longer than that. */
#include "limiter/waiter.h"

#define COURTESY (TG_PERMIT_POLL * 5 / 4)
#define COURTESY_EVERY (20 * COURTESY)

atomic_size_t tg_permit_seekers;

/* When each line last began to stand back. A line's mutex covers its place here. */
static struct {
  uint64_t line_id;
  int64_t since;
} courtesies[16 * TG_LINE_MUTEXES];

#define COURTESY_OF(line_id) courtesies[(line_id) % (sizeof courtesies / sizeof *courtesies)]

int64_t tg_permit_courtesy(uint64_t line_id) {
  return COURTESY_OF(line_id).line_id == line_id
             ? tg_max(COURTESY_OF(line_id).since + COURTESY - tg_os_steady(), 0)
             : 0;
}

static void consider_courtesy(uint64_t line_id) {
  int64_t now = tg_os_steady();
  if (now - COURTESY_OF(line_id).since < COURTESY_EVERY)
    return;
  COURTESY_OF(line_id).line_id = line_id;
  COURTESY_OF(line_id).since = now;
}

void tg_permit_released(const tidegate_item *items, size_t count, bool was_waited_for,
                        int64_t remaining) {
  tg_member visitor = {0};
  if ((!was_waited_for && !tg_permit_seekers) ||
      tg_line_id(items, count, &visitor.line_id, NULL) != TIDEGATE_OK)
    return;
  const tg_table *table = items->limiter->store->table;
  tg_line_lock(&visitor);
  if (remaining <= 1 && !(table && table->region.file.number < 0))
    consider_courtesy(visitor.line_id);
  tg_member *at = tg_line_first(visitor.line_id);
  while (at && !lacks_permit(waiter_of(at)))
    at = at->next;
  if (at) {
    waiter_of(at)->retry_at = waiter_of(at)->look_ahead_at = INT64_MIN;
    waiter_of(at)->has_news = true;
    wake(at);
  }
  tg_line_unlock(&visitor);
}
