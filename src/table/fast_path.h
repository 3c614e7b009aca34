/* The fast path: a plain acquire or peek under one limit that has no list. It gives the results of
 * tg_table_decide, and leaves anything unusual to that. */
#ifndef TG_TABLE_FAST_PATH_H
#define TG_TABLE_FAST_PATH_H

#include "core/limit.h"
#include "table/time.h"

typedef struct tg_fast_path tg_fast_path;

/* The arguments are checked, apart from the cost. */
typedef tidegate_status tg_acquire_function(const tg_fast_path *fast_path, const void *key,
                                            size_t key_length, int64_t cost,
                                            tidegate_result *result);

struct tg_fast_path {
  tg_acquire_function *acquire;
  tg_table *table;
  uint64_t seed; /* an entry's id is this xor the hash of its key */
  tg_limit limit;
  uint32_t class_tag;
  bool has_former; /* a key with no entry may have one under a former id */
  tg_clock clock;
  tidegate_status (*acquire_batch)(const tg_fast_path *fast_path, const tidegate_request *requests,
                                   size_t count, tidegate_result *results);
  tidegate_status (*decide_entry)(const tg_fast_path *fast_path, tg_group *group, tg_entry *entry,
                                  const tg_time *time, int64_t cost, tidegate_result *result);
  /* False if the general path must answer. `clock` may then have been read. */
  bool (*peek)(const tg_fast_path *fast_path, const void *key, size_t key_length, int64_t cost,
               tg_clock *clock, tidegate_result *result);
  /* The owner's way to the general path. `clock` has any reading that was taken already. */
  tidegate_status (*acquire_generally)(const tg_fast_path *fast_path,
                                       const tidegate_request *request, const tg_clock *clock,
                                       tidegate_result *result);
};

/* Given the rest, sets the other functions, unless the limit has no fast path. */
void tg_fast_path_choose(tg_fast_path *fast_path);

#endif
