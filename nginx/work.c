/* Calls to Redis go to nginx's pool of threads, so that no worker waits for one. */
#include "module.h"

#if (NGX_THREADS)

static void run(void *data, ngx_log_t *log) {
  (void)log;
  ((work *)data)->run(data);
}

static void finish(ngx_event_t *event) {
  work *self = event->data;
  self->is_busy = false;
  if (self->done)
    self->done(self);
}

static ngx_int_t post(const main_settings *settings, work *self) {
  self->task =
      (ngx_thread_task_t){.ctx = self, .handler = run, .event = {.data = self, .handler = finish}};
  self->is_busy = ngx_thread_task_post(settings->threads, &self->task) == NGX_OK;
  return self->is_busy ? NGX_AGAIN : NGX_ERROR;
}

ngx_int_t work_prepare(ngx_conf_t *cf, main_settings *settings) {
  if (!tidegate_store_is_remote(settings->store))
    return NGX_OK;
  settings->threads = ngx_thread_pool_add(cf, NULL);
  return settings->threads ? NGX_OK : NGX_ERROR;
}

#else

static ngx_int_t post(const main_settings *settings, work *self) {
  (void)settings, (void)self;
  return NGX_ERROR;
}

ngx_int_t work_prepare(ngx_conf_t *cf, main_settings *settings) {
  if (!tidegate_store_is_remote(settings->store))
    return NGX_OK;
  ngx_log_error(NGX_LOG_EMERG, cf->log, 0, "tidegate: Redis needs an nginx built --with-threads");
  return NGX_ERROR;
}

#endif

ngx_int_t work_start(const main_settings *settings, work *self) {
  if (settings->threads)
    return post(settings, self);
  self->run(self);
  return NGX_OK;
}
