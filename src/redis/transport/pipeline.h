/* Messages on their way to one server over one connection, and their replies on the way back. */
#ifndef TG_REDIS_TRANSPORT_PIPELINE_H
#define TG_REDIS_TRANSPORT_PIPELINE_H

#include "redis/transport/pool.h"

/* A message, and who wants its replies. */
typedef struct tg_request {
  tidegate_exchange *exchange;
  const tidegate_message *message;
  struct tg_request *next;
  size_t joined; /* how many went as one command from this one on, unless it went alone */
} tg_request;

typedef struct tg_pipeline {
  tg_request *requests; /* those not yet answered in full. NULL once the pipeline is over */
  size_t replies;       /* that the first has had */
  tg_connection *connection;
  int64_t deadline;
  bool sent;
  bool is_refused; /* the first was, and wants no more of its replies */
} tg_pipeline;

/* `pipeline->requests` must be set, and all for one server. */
void tg_pipeline_start(tg_pipeline *pipeline, tg_pool *pool, int64_t now);

/* Waits until some pipeline can go on, or `until`, and takes each as far as it will go. Updates
 * `now`, and returns false if all are over. */
bool tg_pipelines_advance(tg_pipeline *pipelines, size_t count, tg_pool *pool, int64_t until,
                          int64_t *now);

#endif
