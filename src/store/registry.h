/* The notes that a named limiter leaves as it is used. */
#ifndef TG_STORE_REGISTRY_H
#define TG_STORE_REGISTRY_H

#include "store/store.h"

#define TG_ANNOUNCE_INTERVAL (60 * TIDEGATE_SECOND)

/* Sets what the limiter's notes need. Its rule, name and options are set already. */
void tg_registry_prepare(tidegate_limiter *limiter);

/* `lasts` is how long some key's state is known to. With a negative one, the note is taken away. */
void tg_register_rule(tidegate_limiter *limiter, int64_t now, int64_t lasts);

/* The note of a key, which is shown as the limiter allows. It may point to `space`. */
tidegate_note tg_note_of_key(const tidegate_item *item, bool is_digest, const char *label,
                             char space[TIDEGATE_ADDRESS_SIZE]);

void tg_log_denial(const tidegate_item *item, const char *label, int64_t now, int64_t wait);

/* Says that the key is denied no longer. */
void tg_log_reset(const tidegate_item *item, bool is_digest, int64_t now);

/* For a limiter with a `name_bit`, after a call that charges. `wait` is 0 unless it has denied. */
TG_INLINE void tg_record_call(const tidegate_item *item, const char *label,
                              const tidegate_result *result, int64_t wait) {
  int64_t announced_at = atomic_load_explicit(&item->limiter->announced_at, memory_order_relaxed);
  if (TG_RARELY((uint64_t)(result->now - announced_at) >= TG_ANNOUNCE_INTERVAL))
    tg_register_rule(item->limiter, result->now, result->reset_after);
  if (wait)
    tg_log_denial(item, label, result->now, wait);
}

#endif
