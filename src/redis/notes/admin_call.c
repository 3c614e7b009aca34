/* The exchange that answers a tidegate_query. */
#include <stdlib.h>

#include "core/error.h"
#include "redis/notes/run.h"

typedef struct admin_call {
  tidegate_exchange exchange;
  bool has_begun;
  tg_notes_run run;
  tg_question own;
} admin_call;

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  admin_call *self = (admin_call *)exchange;
  if (!self->has_begun)
    tg_notes_run_begin(&self->run, now);
  self->has_begun = true;
  return self->run.step ? tg_notes_run_step(&self->run, exchange) : NULL;
}

static tidegate_status finish(tidegate_exchange *exchange, tidegate_result *result,
                              tidegate_error *error) {
  admin_call *self = (admin_call *)exchange;
  const tidegate_error *fault = &self->run.fault;
  if (!self->has_begun || self->run.step)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  tidegate_status status = fault->status;
  if (status != TIDEGATE_OK)
    tg_error_set(error, status, "%s", fault->message);
  return self->run.question == &self->own ? tg_question_finish(&self->own, status, result, error)
                                          : status;
}

static void end(tidegate_exchange *exchange) {
  admin_call *self = (admin_call *)exchange;
  free(self->run.taken.bytes);
  free(self->own.listed.bytes);
}

static tidegate_exchange *start(admin_call *self, tg_question *question) {
  static const tg_exchange_kind kind = {next, finish, .end = end};
  tg_redis *redis = question->query.store->backend;
  tg_exchange_start(&self->exchange, &kind, redis, question->query.kind != TIDEGATE_SCREEN);
  self->run = (tg_notes_run){.redis = redis, .question = question};
  return &self->exchange;
}

tidegate_exchange *tg_admin_call_open(tg_question *question) {
  admin_call *self = calloc(1, sizeof *self);
  return self ? start(self, question) : NULL;
}

tidegate_exchange *tidegate_exchange_open_query(const tidegate_query *query,
                                                tidegate_error *error) {
  admin_call *self = calloc(1, sizeof *self);
  tidegate_status status = self ? tg_question_make(query, &self->own, error)
                                : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (status == TIDEGATE_OK && tg_redis_of(self->own.query.store))
    return start(self, &self->own);
  if (status == TIDEGATE_OK)
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
  free(self);
  return NULL;
}
