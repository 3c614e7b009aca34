/* Calls that keep being denied, each with the last reply of Redis, from which its repeats are
 * denied without asking. Any thread may use it. */
#ifndef TG_REDIS_DENIAL_CACHE_H
#define TG_REDIS_DENIAL_CACHE_H

#include <pthread.h>
#include <stdatomic.h>
#include <tidegate.h>

typedef struct tg_denial_cache {
  pthread_mutex_t mutex;
  struct tg_cached_denial *_Atomic slots; /* NULL until there is a denial */
} tg_denial_cache;

#define TG_MOST_CACHED_REPLY 400

/* What is known of one call. */
typedef struct tg_denial {
  uint64_t id; /* 0 for a call that must always ask */
  uint64_t corrections;
  int64_t asked_at;
  size_t length;
  char reply[TG_MOST_CACHED_REPLY];
} tg_denial;

struct tg_call;
struct tg_decision;

/* Before a call sends anything. True if it has been given states that deny it at `decided_at`. */
bool tg_denial_cache_recall(tg_denial_cache *cache, tg_denial *denial, const struct tg_call *call,
                            int64_t *decided_at);

/* After Redis has decided the call. */
void tg_denial_cache_note(tg_denial_cache *cache, const tg_denial *denial,
                          const struct tg_decision *decision, const tidegate_result *result);

/* A call that may give units back ends what is known of its keys, both as it starts and ends. */
void tg_denial_cache_correct(const struct tg_call *call);

#endif
