/* A time zone, read from the bytes of its file (RFC 8536). Times here are in seconds. */
#ifndef TG_CORE_ZONE_H
#define TG_CORE_ZONE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* No zone is as far as this from UTC. */
#define TG_ZONE_FARTHEST (26 * 3600)

/* When in each year the clocks change. */
typedef struct tg_zone_change {
  char form; /* 'M' for a month, week and weekday. 'J' for a day that skips February 29. Or 0 */
  int64_t month, week, day, time;
} tg_zone_change;

/* It points into the file's bytes. */
typedef struct tg_zone {
  size_t count;
  const unsigned char *instants, *choices, *types;
  /* The rule for the years after the last transition. */
  bool has_rule, has_summer;
  int64_t standard, summer;
  tg_zone_change to_summer, to_standard;
} tg_zone;

/* False if the bytes are not those of a zone, or count leap seconds. */
bool tg_zone_read(const unsigned char *bytes, size_t size, tg_zone *zone);

/* How far the zone's clocks are ahead of UTC at `instant`, which holds at least until `*next`. */
int64_t tg_zone_offset(const tg_zone *zone, int64_t instant, int64_t *next);

#endif
