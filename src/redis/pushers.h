/* Calls that keep being denied, each with the last reply of Redis, from which its repeats are
 * denied without asking. Any thread may use it. */
#ifndef TG_REDIS_PUSHERS_H
#define TG_REDIS_PUSHERS_H

#include <pthread.h>
#include <stdatomic.h>
#include <tidegate.h>

typedef struct tg_pushers {
  pthread_mutex_t mutex;
  struct tg_pusher *_Atomic slots; /* NULL until there is a denial */
} tg_pushers;

#define TG_PUSHER_REPLY 400

/* What a sequence knows of its call. */
typedef struct tg_push {
  uint64_t id; /* 0 for a call that must always ask */
  uint64_t corrections;
  int64_t asked_at;
  size_t length;
  char reply[TG_PUSHER_REPLY];
} tg_push;

struct tg_sequence;

/* Before a sequence sends anything. True if it has been given states that deny its call. */
bool tg_pushers_recall(struct tg_sequence *sequence);

/* After Redis has decided the call. */
void tg_pushers_note(struct tg_sequence *sequence, const tidegate_result *result);

/* A call that may give units back ends what is known of its keys, both as it starts and ends. */
void tg_pushers_correct(const struct tg_sequence *sequence);

#endif
