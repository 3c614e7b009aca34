/* The words, numbers, durations and zones of rule text. Nothing here depends on the locale. */
#ifndef TG_RULE_SCAN_H
#define TG_RULE_SCAN_H

#include <tidegate.h>

#include "base/exact.h"
#include "core/limit.h"
#include "core/zone.h"

#define TG_MAX_TEXT 4096

typedef struct tg_scan {
  const char *at;
  char fault[160]; /* set by a function that returns false */
} tg_scan;

/* `digits / scale`, where `scale` is a power of ten. `digits` stops growing at about 10^30. */
typedef struct tg_decimal {
  tg_wide digits;
  int64_t scale;
} tg_decimal;

static inline bool tg_is_digit(char c) {
  return c >= '0' && c <= '9';
}

static inline char tg_lower(char c) {
  return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* Records the fault, and returns false. */
__attribute__((format(printf, 2, 3))) bool tg_scan_refuse(tg_scan *scan, const char *format, ...);

/* Refuses whatever comes next, quoting it. */
bool tg_scan_refuse_next(tg_scan *scan, const char *fault);

/* The bytes of the white-space character that `text` starts with, or 0. */
size_t tg_space_length(const char *text);

/* Skips white space, and returns the next character. */
char tg_scan_peek(tg_scan *scan);

/* Consumes the next word if it is among the space-separated `choices`, in any letter case. */
bool tg_scan_word(tg_scan *scan, const char *choices);

/* Reads a count, such as 1,000, 2.5k or 1M. `what` names it in a fault. */
bool tg_scan_count(tg_scan *scan, const char *what, tg_decimal *count);

/* Reads "minute", "90s", "1h30m" or bare seconds. One past TG_HORIZON stands for anything longer.
 * `followers` are the words that may come after bare seconds. */
bool tg_scan_duration(tg_scan *scan, const char *followers, int64_t *duration);

/* ---- The system's time zones, by name ---- */

/* The zone lasts as long as the process, and is NULL for "", which is UTC. Its file is read again
 * only if it has changed. */
tidegate_status tg_zone_find(const char *name, const tg_zone **zone, tidegate_error *error);

#endif
