#include "redis/transport/pipeline.h"

#include <limits.h>
#include <poll.h>

#include "redis/carrier.h"
#include "redis/replies.h"

static void fail_requests(tg_pipeline *pipeline, tidegate_status status, const char *reason) {
  for (; pipeline->requests; pipeline->requests = pipeline->requests->next) {
    if (!pipeline->sent)
      tidegate_exchange_unsent(pipeline->requests->exchange);
    tidegate_exchange_fail(pipeline->requests->exchange, status, reason);
  }
}

/* The connection is closed, so that a late reply cannot be taken for another command's. */
static void fail_connection(tg_pipeline *pipeline, tg_pool *pool, tidegate_status status,
                            const char *reason) {
  fail_requests(pipeline, status, reason);
  tg_pool_discard(pool, pipeline->connection);
  pipeline->connection = NULL;
}

static void release(tg_pipeline *pipeline, tg_pool *pool, int64_t now) {
  tg_pool_put(pool, pipeline->connection, now);
  pipeline->connection = NULL;
}

static void time_out(tg_pipeline *pipeline, tg_pool *pool, int64_t now) {
  if (pipeline->sent) {
    fail_connection(pipeline, pool, TIDEGATE_ERR_UNAVAILABLE, "no reply came within the timeout");
  } else if (pipeline->requests->message->patient) {
    fail_connection(pipeline, pool, TIDEGATE_ERR_UNAVAILABLE,
                    "no connection within the connect_timeout");
  } else {
    /* A probe will take the handshake further. */
    release(pipeline, pool, now);
    fail_requests(pipeline, TIDEGATE_ERR_UNAVAILABLE, "no connection within the timeout");
  }
}

/* Writes the request with those that can join it, and returns the next. */
static tg_request *write_command(tg_commands *output, tg_request *first) {
  size_t count = 0, keys = 0;
  tg_request *end = first;
  for (; end && end->message->keys; end = end->next, count++)
    keys += end->message->keys;
  first->joined = count > 1 ? count : 0;
  if (!first->joined) {
    tg_commands_append(output, first->message->bytes, first->message->length);
    return first->next;
  }
  char head[TIDEGATE_JOIN_HEAD_SIZE];
  tg_commands_append(output, head, tidegate_join_head(head, count, keys));
  for (int is_call = 0; is_call < 2; is_call++) {
    for (const tg_request *each = first; each != end; each = each->next) {
      const tidegate_message *part = each->message;
      const char *call = part->bytes + part->length - part->call_length;
      tg_commands_append(output, is_call ? call : call - part->keys_length,
                         is_call ? part->call_length : part->keys_length);
    }
  }
  return end;
}

static bool is_refusal(const tidegate_reply *reply) {
  tidegate_error fault;
  tg_reply_fault(reply, &fault);
  return reply->kind == TIDEGATE_REPLY_ERROR && fault.status == TIDEGATE_ERR_UNAVAILABLE;
}

/* False if a reply ends the connection. A refusal does so only for the last request, since those
 * behind it need their own replies to know whether they were charged. */
static bool take_reply(tg_pipeline *pipeline, const tidegate_reply *reply) {
  size_t joined = pipeline->requests->joined;
  bool is_split = joined && reply->kind == TIDEGATE_REPLY_ARRAY && reply->length == joined;
  for (size_t i = 0; pipeline->requests && (i == 0 || i < joined); i++) {
    if (!pipeline->is_refused && !tidegate_exchange_reply(pipeline->requests->exchange,
                                                          is_split ? &reply->elements[i] : reply)) {
      if (!pipeline->requests->next || !is_refusal(reply))
        return false;
      pipeline->is_refused = true;
    }
    if (++pipeline->replies == pipeline->requests->message->replies) {
      pipeline->requests = pipeline->requests->next;
      pipeline->replies = 0;
      pipeline->is_refused = false;
    }
  }
  return true;
}

static void send_requests(tg_pipeline *pipeline) {
  for (tg_request *request = pipeline->requests; request;)
    request = write_command(&pipeline->connection->output, request);
  if (pipeline->requests->message->patient)
    pipeline->deadline = tidegate_steady_now() + pipeline->requests->message->timeout;
  pipeline->sent = true;
}

static void advance(tg_pipeline *pipeline, tg_pool *pool, int64_t now) {
  tg_connection *connection = pipeline->connection;
  tg_progress progress = tg_connection_prepare(connection, now);
  if (progress == TG_DONE && !pipeline->sent)
    send_requests(pipeline);
  while (progress == TG_DONE && pipeline->requests) {
    const tidegate_reply *reply = NULL;
    progress = tg_connection_receive(connection, &reply);
    if (progress != TG_DONE)
      break;
    if (!take_reply(pipeline, reply)) {
      const tidegate_error *fault = &connection->stream.fault;
      tg_reply_fault(reply, &connection->stream.fault);
      fail_connection(pipeline, pool, fault->status, fault->message);
      return;
    }
  }

  if (progress == TG_FAILED)
    fail_connection(pipeline, pool, connection->stream.fault.status,
                    connection->stream.fault.message);
  else if (pipeline->requests && now >= pipeline->deadline)
    time_out(pipeline, pool, now);
  else if (!pipeline->requests && tg_reader_is_empty(connection->reader))
    release(pipeline, pool, now);
  else if (!pipeline->requests)
    fail_connection(pipeline, pool, TIDEGATE_ERR_UNAVAILABLE, "it sent more than was asked for");
}

void tg_pipeline_start(tg_pipeline *pipeline, tg_pool *pool, int64_t now) {
  const tidegate_message *message = pipeline->requests->message;
  pipeline->replies = 0;
  pipeline->sent = pipeline->is_refused = false;
  pipeline->deadline =
      now + (message->patient ? pool->endpoint->connect_timeout : message->timeout);
  tidegate_error fault;
  pipeline->connection = tg_pool_take(pool, message, now, &fault);
  if (!pipeline->connection)
    fail_requests(pipeline, fault.status, fault.message);
  else
    advance(pipeline, pool, now);
}

static int64_t earlier(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t wake_time(const tg_pipeline *pipeline) {
  return earlier(pipeline->deadline, pipeline->connection->next_choice_at);
}

bool tg_pipelines_advance(tg_pipeline *pipelines, size_t count, tg_pool *pool, int64_t until,
                          int64_t *now) {
  struct pollfd polled[TG_PIPELINE];
  tg_pipeline *waiting[TG_PIPELINE];
  nfds_t waiting_count = 0;
  for (tg_pipeline *pipeline = pipelines; pipeline < pipelines + count; pipeline++) {
    if (!pipeline->requests)
      continue;
    const tg_stream *stream = &pipeline->connection->stream;
    polled[waiting_count] = (struct pollfd){.fd = stream->socket.number, .events = stream->events};
    waiting[waiting_count++] = pipeline;
    until = earlier(until, wake_time(pipeline));
  }
  if (waiting_count == 0)
    return false;

  int64_t milliseconds = until <= *now ? 0 : (until - *now + 999) / 1000;
  poll(polled, waiting_count, (int)earlier(milliseconds, INT_MAX));
  *now = tidegate_steady_now();
  for (nfds_t i = 0; i < waiting_count; i++)
    if (polled[i].revents || *now >= wake_time(waiting[i]))
      advance(waiting[i], pool, *now);
  return true;
}
