/* The list of records that a state may own, as a store lends it, with a decision's changes laid
 * over it. A decision may drop any number from either end, change one, and add one. */
#ifndef TG_CORE_RECORDS_H
#define TG_CORE_RECORDS_H

#include "base/bytes.h"

#define TG_RECORD_SIZE 12
#define TG_UNITS_MASK ((INT64_C(1) << 40) - 1)

typedef struct tg_record {
  int64_t tag;   /* an instant or a holder. Stored, it has 56 bits */
  int64_t units; /* 40 bits. A record with none is as good as absent */
} tg_record;

/* All zeros is an empty list. */
typedef struct tg_records {
  const unsigned char *ring;
  int64_t bias; /* what the store has added to each tag */
  int64_t stored_total;
  uint32_t capacity, head, length;
  bool has_empty;

  bool changes, adds;
  uint32_t dropped, cut; /* from the start, and from the end */
  uint32_t changed;      /* a stored record's index */
  tg_record change, addition;
  int64_t total; /* of the units, modulo 2^40 */
} tg_records;

TG_INLINE tg_record tg_record_unpack(const unsigned char *bytes, int64_t bias) {
  uint64_t word;
  uint32_t high;
  memcpy(&word, bytes, sizeof word);
  memcpy(&high, bytes + sizeof word, sizeof high);
  return (tg_record){(int64_t)((uint64_t)high << 24 | word >> 40) - bias,
                     (int64_t)word & TG_UNITS_MASK};
}

/* The units go last, in one store, so a record that is filled in place is never half there. */
TG_INLINE void tg_record_pack(unsigned char *bytes, tg_record record, int64_t bias) {
  uint64_t tag = (uint64_t)(record.tag + bias), word = tag << 40 | (uint64_t)record.units;
  uint32_t high = (uint32_t)(tag >> 24);
  memcpy(bytes + sizeof word, &high, sizeof high);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  memcpy(bytes, &word, sizeof word);
}

/* Where in the ring a stored record is. `index` may reach one past the last. */
TG_INLINE size_t tg_records_offset(const tg_records *list, uint32_t index) {
  uint32_t place = list->head + index;
  return (size_t)(place - (place >= list->capacity ? list->capacity : 0)) * TG_RECORD_SIZE;
}

TG_INLINE uint32_t tg_records_count(const tg_records *list) {
  return list->length - list->dropped - list->cut + list->adds;
}

TG_INLINE tg_record tg_records_get(const tg_records *list, uint32_t index) {
  index += list->dropped;
  if (index == list->length - list->cut)
    return list->addition;
  if (list->changes && index == list->changed)
    return list->change;
  return tg_record_unpack(list->ring + tg_records_offset(list, index), list->bias);
}

TG_INLINE bool tg_records_differ(const tg_records *list) {
  return list->changes || list->adds || list->dropped || list->cut;
}

TG_INLINE void tg_records_revert(tg_records *list) {
  list->changes = list->adds = false;
  list->dropped = list->cut = 0;
  list->total = list->stored_total;
}

TG_INLINE void tg_records_count_in(tg_records *list, int64_t units) {
  list->total = (list->total + units) & TG_UNITS_MASK;
}

/* These three concern stored records. */

TG_INLINE void tg_records_drop_first(tg_records *list) {
  tg_records_count_in(list, -tg_records_get(list, 0).units);
  list->dropped++;
}

TG_INLINE void tg_records_drop_last(tg_records *list) {
  tg_records_count_in(list, -tg_records_get(list, tg_records_count(list) - 1).units);
  list->cut++;
}

TG_INLINE void tg_records_set(tg_records *list, uint32_t index, tg_record record) {
  tg_records_count_in(list, record.units - tg_records_get(list, index).units);
  list->changes = true;
  list->changed = list->dropped + index;
  list->change = record;
  list->has_empty |= record.units == 0;
}

TG_INLINE void tg_records_clear(tg_records *list) {
  tg_records_revert(list);
  list->dropped = list->length;
  list->total = 0;
}

TG_INLINE void tg_records_add(tg_records *list, tg_record record) {
  tg_records_count_in(list, record.units);
  list->adds = true;
  list->addition = record;
}

#endif
