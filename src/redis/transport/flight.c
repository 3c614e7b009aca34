#include "redis/transport/flight.h"

#include <limits.h>
#include <poll.h>

#include "redis/replies.h"
#include "redis/transport/transport.h"

static void fail_parcels(tg_flight *flight, tidegate_status status, const char *reason) {
  for (; flight->parcels; flight->parcels = flight->parcels->next)
    tidegate_exchange_fail(flight->parcels->exchange, status, reason);
}

/* The connection goes with it, so that a late reply cannot be taken for another command's. */
static void crash(tg_flight *flight, tg_pool *pool, tidegate_status status, const char *reason) {
  fail_parcels(flight, status, reason);
  tg_pool_discard(pool, flight->connection);
  flight->connection = NULL;
}

static void release(tg_flight *flight, tg_pool *pool, int64_t now) {
  tg_pool_put(pool, flight->connection, now);
  flight->connection = NULL;
}

static void time_out(tg_flight *flight, tg_pool *pool, int64_t now) {
  if (flight->sent) {
    crash(flight, pool, TIDEGATE_ERR_UNAVAILABLE, "no reply came within the timeout");
  } else if (flight->parcels->message->patient) {
    crash(flight, pool, TIDEGATE_ERR_UNAVAILABLE, "no connection within the connect_timeout");
  } else {
    /* A probe will take the handshake further. */
    release(flight, pool, now);
    fail_parcels(flight, TIDEGATE_ERR_UNAVAILABLE, "no connection within the timeout");
  }
}

static void load(tg_flight *flight) {
  for (const tg_parcel *parcel = flight->parcels; parcel; parcel = parcel->next)
    tg_commands_append(&flight->connection->output, parcel->message->bytes,
                       parcel->message->length);
  if (flight->parcels->message->patient)
    flight->deadline = tidegate_steady_now() + flight->parcels->message->timeout;
  flight->sent = true;
}

static void advance(tg_flight *flight, tg_pool *pool, int64_t now) {
  tg_connection *connection = flight->connection;
  tg_progress progress = tg_connection_prepare(connection, now);
  if (progress == TG_DONE && !flight->sent)
    load(flight);
  while (progress == TG_DONE && flight->parcels) {
    const tidegate_reply *reply = NULL;
    progress = tg_connection_receive(connection, &reply);
    if (progress != TG_DONE)
      break;
    if (!tidegate_exchange_reply(flight->parcels->exchange, reply)) {
      const tidegate_error *fault = &connection->stream.fault;
      tg_reply_fault(reply, &connection->stream.fault);
      crash(flight, pool, fault->status, fault->message);
      return;
    }
    if (++flight->replies == flight->parcels->message->replies) {
      flight->parcels = flight->parcels->next;
      flight->replies = 0;
    }
  }

  if (progress == TG_FAILED)
    crash(flight, pool, connection->stream.fault.status, connection->stream.fault.message);
  else if (flight->parcels && now >= flight->deadline)
    time_out(flight, pool, now);
  else if (!flight->parcels && tg_reader_is_empty(connection->reader))
    release(flight, pool, now);
  else if (!flight->parcels)
    crash(flight, pool, TIDEGATE_ERR_UNAVAILABLE, "it sent more than was asked for");
}

void tg_flight_start(tg_flight *flight, tg_pool *pool, int64_t now) {
  const tidegate_message *message = flight->parcels->message;
  flight->replies = 0;
  flight->sent = false;
  flight->deadline = now + (message->patient ? pool->endpoint->connect_timeout : message->timeout);
  tidegate_error fault;
  flight->connection = tg_pool_take(pool, message, now, &fault);
  if (!flight->connection)
    fail_parcels(flight, fault.status, fault.message);
  else
    advance(flight, pool, now);
}

static int64_t earlier(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t wake_time(const tg_flight *flight) {
  return earlier(flight->deadline, flight->connection->next_choice_at);
}

bool tg_flights_advance(tg_flight *flights, size_t count, tg_pool *pool, int64_t until,
                        int64_t *now) {
  struct pollfd polled[TG_PIPELINE];
  tg_flight *waiting[TG_PIPELINE];
  nfds_t waiting_count = 0;
  for (tg_flight *flight = flights; flight < flights + count; flight++) {
    if (!flight->parcels)
      continue;
    const tg_stream *stream = &flight->connection->stream;
    polled[waiting_count] = (struct pollfd){.fd = stream->socket, .events = stream->events};
    waiting[waiting_count++] = flight;
    until = earlier(until, wake_time(flight));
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
