/* The thread that runs both libmicrohttpd and the transport to Redis. With a local store,
 * libmicrohttpd has a thread of its own instead. */
#ifndef TIDEGATE_SERVER_REDIS_LOOP_H
#define TIDEGATE_SERVER_REDIS_LOOP_H

#include <microhttpd.h>
#include <tidegate.h>

typedef struct redis_loop redis_loop;

/* NULL on failure. */
redis_loop *redis_loop_open(tidegate_store *store);
bool redis_loop_start(redis_loop *self, struct MHD_Daemon *daemon);

/* Only from the loop's own thread. */
void redis_loop_submit(redis_loop *self, tidegate_task *task);

/* From any thread. The first follows MHD_resume_connection, which does not wake a loop of ours. */
void redis_loop_wake(redis_loop *self);
void redis_loop_quiesce(redis_loop *self);

/* NULL is allowed. */
void redis_loop_close(redis_loop *self);

#endif
