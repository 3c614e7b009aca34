/* The bytes that say whose state a limit uses, apart from the key. They are the same on every
 * machine, and part of every stored format: see docs/formats.md. */
#ifndef TG_STORE_IDENTITY_H
#define TG_STORE_IDENTITY_H

#include "store/store.h"

#define TG_MAX_IDENTITY (40 + sizeof((tidegate_calendar){0}.zone) + TIDEGATE_MAX_NAME)

typedef enum tg_identity_form {
  TG_PRESENT_IDENTITY,
  TG_OLD_IDENTITY,  /* a named bucket had its numbers in 0.1, and a quota its calendar in 0.2 */
  TG_CLASS_IDENTITY /* which quotas share, whatever their zones and anchors */
} tg_identity_form;

/* Returns how many bytes it wrote. */
size_t tg_limiter_identity(const tidegate_limiter *limiter, size_t index, tg_identity_form form,
                           unsigned char identity[TG_MAX_IDENTITY]);

/* Whether the limit keeps its state when its numbers or its calendar change. */
static inline bool tg_identity_is_by_name(const tidegate_limiter *limiter) {
  return *limiter->name && !limiter->options.name_is_generic;
}

/* Whether an earlier release knew the limit by another identity. */
bool tg_identity_has_changed(const tidegate_limiter *limiter, size_t index);

#endif
