/* Drives the library's transport from a worker's event loop, so that no worker waits for Redis. */
#include "module.h"

static struct {
  tidegate_transport *transport;
  ngx_event_t timer,
      turn; /* the second runs it once this turn of the loop has submitted its calls */
  ngx_connection_t connection; /* for nginx's debug log, which reads one from every event */
  ngx_queue_t sockets;
} worker;

static void run_soon(void) {
  ngx_post_event(&worker.turn, &ngx_posted_events);
}

/* A worker that is leaving waits for a timer that cannot be cancelled, and so for its calls. */
static void run(ngx_event_t *event) {
  (void)event;
  int64_t wait = tidegate_transport_run(worker.transport);
  ngx_msec_t milliseconds = (ngx_msec_t)(wait / 1000 + 1);
  worker.timer.cancelable = !tidegate_transport_pending(worker.transport);
  if (worker.timer.timer_set && worker.timer.timer.key <= ngx_current_msec + milliseconds)
    return;
  if (worker.timer.timer_set)
    ngx_del_timer(&worker.timer);
  ngx_add_timer(&worker.timer, milliseconds);
}

static void on_ready(ngx_event_t *event) {
  tidegate_transport_ready(worker.transport, ((ngx_connection_t *)event->data)->fd);
  run_soon();
}

static void set_interest(ngx_event_t *event, ngx_int_t kind, bool is_wanted) {
  if (is_wanted && !event->active)
    ngx_add_event(event, kind, NGX_LEVEL_EVENT);
  else if (!is_wanted && event->active)
    ngx_del_event(event, kind, 0);
  if (!is_wanted && event->posted) {
    ngx_delete_posted_event(event);
  }
}

static ngx_connection_t *connection_of(int descriptor) {
  for (ngx_queue_t *at = ngx_queue_head(&worker.sockets); at != &worker.sockets; at = at->next)
    if ((ngx_queue_data(at, ngx_connection_t, queue))->fd == descriptor)
      return ngx_queue_data(at, ngx_connection_t, queue);
  return NULL;
}

/* With no worker_connections left, which nginx logs, the socket is read only as its calls time out.
 */
static void watch(void *context, int descriptor, bool reads, bool writes) {
  (void)context;
  ngx_connection_t *connection = connection_of(descriptor);
  if (!connection && (reads || writes) &&
      (connection = ngx_get_connection(descriptor, ngx_cycle->log))) {
    connection->read->handler = connection->write->handler = on_ready;
    connection->read->log = connection->write->log = ngx_cycle->log;
    ngx_queue_insert_head(&worker.sockets, &connection->queue);
  }
  if (!connection)
    return;
  set_interest(connection->read, NGX_READ_EVENT, reads);
  set_interest(connection->write, NGX_WRITE_EVENT, writes);
  if (reads || writes)
    return;
  ngx_queue_remove(&connection->queue);
  ngx_free_connection(connection);
  connection->fd = -1;
}

ngx_int_t redis_start(tidegate_store *store, ngx_log_t *log) {
  tidegate_error error;
  if (!(worker.transport = tidegate_transport_open(store, watch, NULL, &error))) {
    ngx_log_error(NGX_LOG_EMERG, log, 0, "tidegate: %s", error.message);
    return NGX_ERROR;
  }
  ngx_queue_init(&worker.sockets);
  worker.timer = worker.turn =
      (ngx_event_t){.handler = run, .data = &worker.connection, .log = log, .cancelable = 1};
  ngx_add_timer(&worker.timer, 1);
  return NGX_OK;
}

void redis_submit(tidegate_task *task) {
  tidegate_transport_submit(worker.transport, task);
  worker.timer.cancelable = 0;
  run_soon();
}

void redis_stop(ngx_cycle_t *cycle) {
  (void)cycle;
  tidegate_transport_close(worker.transport);
  worker.transport = NULL;
}
