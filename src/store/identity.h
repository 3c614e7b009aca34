/* The bytes that say whose state a limit uses, apart from the key. They are the same on every
 * machine, and part of every stored format: see docs/formats.md. */
#ifndef TG_STORE_IDENTITY_H
#define TG_STORE_IDENTITY_H

#include "store/store.h"

#define TG_MAX_IDENTITY (40 + sizeof((tidegate_calendar){0}.zone) + TIDEGATE_MAX_NAME)

typedef enum tg_identity_form {
  TG_PRESENT_IDENTITY,
  TG_VERSION1_IDENTITY, /* in which a named bucket had its numbers */
  TG_CLASS_IDENTITY     /* which quotas share, whatever their zones and anchors */
} tg_identity_form;

/* Returns how many bytes it wrote. */
size_t tg_limiter_identity(const tidegate_limiter *limiter, size_t index, tg_identity_form form,
                           unsigned char identity[TG_MAX_IDENTITY]);

/* Whether release 0.1 knew the limit by another identity. */
static inline bool tg_identity_has_changed(const tidegate_limiter *limiter, size_t index) {
  return *limiter->name && !limiter->options.name_is_generic && !limiter->is_failure_counter &&
         limiter->limits[index].family == TG_BUCKET;
}

#endif
