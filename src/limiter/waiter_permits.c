/* Who gets a permit that has been freed.
 *
 * Its own process hears at once, and the others only by asking every TG_PERMIT_POLL. A process that
 * always had another use for its permit would starve them, so now and then its waiters stand back
 * for a little longer than that. */
#include "limiter/waiter.h"

#define COURTESY (TG_PERMIT_POLL * 5 / 4)
#define COURTESY_EVERY (20 * COURTESY)

atomic_size_t tg_permit_seekers;

/* When each queue last began to stand back. A queue's mutex covers its place here. */
static struct {
  uint64_t queue_id;
  int64_t since;
} courtesies[16 * TG_QUEUE_MUTEXES];

#define COURTESY_OF(queue_id) courtesies[(queue_id) % (sizeof courtesies / sizeof *courtesies)]

int64_t tg_permit_courtesy(uint64_t queue_id) {
  return COURTESY_OF(queue_id).queue_id == queue_id
             ? tg_max(COURTESY_OF(queue_id).since + COURTESY - tg_os_steady(), 0)
             : 0;
}

static void consider_courtesy(uint64_t queue_id) {
  int64_t now = tg_os_steady();
  if (now - COURTESY_OF(queue_id).since < COURTESY_EVERY)
    return;
  COURTESY_OF(queue_id).queue_id = queue_id;
  COURTESY_OF(queue_id).since = now;
}

void tg_permit_released(const tidegate_item *items, size_t count, bool was_waited_for,
                        int64_t remaining) {
  tg_queue_member visitor = {0};
  if ((!was_waited_for && !tg_permit_seekers) ||
      tg_queue_id(items, count, &visitor.queue_id, NULL) != TIDEGATE_OK)
    return;
  const tg_table *table = items->limiter->store->table;
  tg_queue_lock(&visitor);
  if (remaining <= 1 && !(table && table->region.file.number < 0))
    consider_courtesy(visitor.queue_id);
  tg_queue_member *at = tg_queue_first(visitor.queue_id);
  while (at && !lacks_permit(waiter_of(at)))
    at = at->next;
  if (at) {
    waiter_of(at)->retry_at = waiter_of(at)->look_ahead_at = INT64_MIN;
    waiter_of(at)->has_news = true;
    wake(at);
  }
  tg_queue_unlock(&visitor);
}
