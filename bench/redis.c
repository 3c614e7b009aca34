/* Makes calls to a Redis server on loopback for a while, for redis_calls.py:
 *
 *   bench_redis PORT RULE MILLISECONDS THREADS BATCH
 *
 * The rule "INCR" is that bare command, through hiredis. Prints the decisions made, how many were
 * allowed, and the microseconds taken. */
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tidegate.h>

enum { KEYS = 1024, KEY_LENGTH = 13, MOST_BATCH = 64, MOST_THREADS = 64 };

static char keys[KEYS][KEY_LENGTH + 1];
static tidegate_request requests[KEYS];
static tidegate_limiter *limiter;
static int port;
static size_t batch;
static int64_t end;
static _Atomic int64_t decided, allowed;

static void check(bool passed, const char *fault) {
  if (!passed) {
    fprintf(stderr, "bench_redis: %s\n", fault);
    _Exit(1);
  }
}

static void *increment(void *unused) {
  redisContext *server = redisConnect("127.0.0.1", port);
  check(server && !server->err, "cannot connect");
  for (size_t i = 0; tidegate_steady_now() < end; i = (i + 1) % KEYS) {
    redisReply *reply = redisCommandArgv(server, 2, (const char *[]){"INCR", keys[i]}, NULL);
    decided++;
    allowed += reply && reply->type == REDIS_REPLY_INTEGER;
    freeReplyObject(reply);
  }
  redisFree(server);
  return unused;
}

static void *acquire(void *unused) {
  tidegate_result results[MOST_BATCH];
  for (size_t i = 0; tidegate_steady_now() < end; i = (i + batch) % KEYS) {
    tidegate_status status = batch == 1
                                 ? tidegate_acquire(limiter, keys[i], KEY_LENGTH, 1, results)
                                 : tidegate_acquire_batch(limiter, requests + i, batch, results);
    check(status == TIDEGATE_OK, tidegate_status_message(status));
    decided += (int64_t)batch;
    for (size_t j = 0; j < batch; j++)
      allowed += results[j].allowed && !results[j].degraded;
  }
  return unused;
}

int main(int count, char **arguments) {
  check(count == 6, "give PORT RULE MILLISECONDS THREADS BATCH");
  port = (int)strtol(arguments[1], NULL, 10);
  size_t thread_count = strtoul(arguments[4], NULL, 10);
  batch = strtoul(arguments[5], NULL, 10);
  check(thread_count <= MOST_THREADS && batch > 0 && MOST_BATCH % batch == 0, "bad argument");
  for (int i = 0; i < KEYS; i++) {
    snprintf(keys[i], sizeof keys[i], "user-%08d", i);
    requests[i] = (tidegate_request){keys[i], KEY_LENGTH, 1};
  }

  tidegate_store *store = NULL;
  if (strcmp(arguments[2], "INCR") != 0) {
    char url[64];
    snprintf(url, sizeof url, "redis://127.0.0.1:%d?timeout=10s", port);
    tidegate_error error;
    store = tidegate_store_open(url, &error);
    limiter = store ? tidegate_limiter_open(store, arguments[2], NULL, &error) : NULL;
    check(limiter, error.message);
  }

  pthread_t threads[MOST_THREADS];
  int64_t start = tidegate_steady_now();
  end = start + 1000 * strtol(arguments[3], NULL, 10);
  for (size_t i = 0; i < thread_count; i++)
    check(pthread_create(&threads[i], NULL, store ? acquire : increment, NULL) == 0, "no thread");
  for (size_t i = 0; i < thread_count; i++)
    pthread_join(threads[i], NULL);
  printf("%" PRId64 " %" PRId64 " %" PRId64 "\n", decided, allowed, tidegate_steady_now() - start);
  tidegate_limiter_close(limiter);
  tidegate_store_close(store);
  return 0;
}
