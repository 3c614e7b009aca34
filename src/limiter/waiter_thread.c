/* A waiter driven by the calling thread. */
#include "os/os.h"

static void wake(void *event) {
  tg_event_set(event);
}

static tidegate_status drive(tidegate_waiter *waiter, tg_event *event, tidegate_result *result) {
  tidegate_status failure = TIDEGATE_OK;
  for (;;) {
    tidegate_step step = tidegate_waiter_next(waiter, tg_os_steady());
    if (step.kind == TIDEGATE_STEP_DONE) {
      if (failure == TIDEGATE_OK)
        *result = *step.result;
      return failure;
    }
    if (step.kind == TIDEGATE_STEP_SLEEP) {
      tg_event_wait(event, step.sleep);
      continue;
    }
    tidegate_result answer;
    tidegate_status status = tidegate_perform(step.call, &answer, NULL);
    tidegate_waiter_report(waiter, status == TIDEGATE_OK ? &answer : NULL, tg_os_steady());
    if (failure == TIDEGATE_OK)
      failure = status;
  }
}

static tidegate_status wait_in_queue(const tidegate_item *items, size_t count, int64_t timeout,
                                     tidegate_permit *permit, tidegate_result *result) {
  *result = (tidegate_result){0};
  tg_event event;
  if (!tg_event_open(&event))
    return TIDEGATE_ERR_MEMORY;
  /* A cancelled thread would leave its place in the queue for ever. */
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  tidegate_waiter_options options = {.size = sizeof options,
                                     .timeout = timeout,
                                     .wake = wake,
                                     .context = &event,
                                     .permit = permit};
  tidegate_error error;
  tidegate_waiter *waiter = tidegate_waiter_open(items, count, &options, tg_os_steady(), &error);
  tidegate_status status = waiter ? drive(waiter, &event, result) : error.status;
  tidegate_waiter_close(waiter);
  tg_event_close(&event);
  pthread_setcancelstate(cancellation, NULL);
  return status;
}

tidegate_status tidegate_wait_to_hold(const tidegate_item *items, size_t count, int64_t timeout,
                                      tidegate_permit *permit, tidegate_result *result) {
  if (!result)
    return TIDEGATE_ERR_ARGUMENT;
  if (timeout < 0 || !tidegate_acquire_if_free(items, count, NULL, result))
    return wait_in_queue(items, count, timeout, permit, result);
  if (permit)
    *permit = (tidegate_permit){0};
  return TIDEGATE_OK;
}

tidegate_status tidegate_wait_all(const tidegate_item *items, size_t count, int64_t timeout,
                                  tidegate_result *result) {
  return tidegate_wait_to_hold(items, count, timeout, NULL, result);
}

tidegate_status tidegate_wait(tidegate_limiter *limiter, const void *key, size_t key_length,
                              int64_t cost, int64_t timeout, tidegate_result *result) {
  return tidegate_wait_all(&(tidegate_item){limiter, key, key_length, cost}, 1, timeout, result);
}
