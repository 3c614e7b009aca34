#include "redis/transport/sweep.h"

#include <stdio.h>

enum { POLL_INTERVAL = 100 };

/* NULL if the connection fails, or is silent for as long as connecting may take. */
static const tidegate_reply *await_reply(tg_connection *connection) {
  int64_t deadline = tidegate_steady_now() + connection->endpoint->connect_timeout;
  while (tidegate_steady_now() < deadline) {
    const tidegate_reply *reply = NULL;
    tg_progress progress = tg_connection_receive(connection, &reply);
    if (progress != TG_WAITING)
      return reply;
    tg_stream_is_ready(&connection->stream, POLL_INTERVAL);
  }
  return NULL;
}

static bool await_ready(tg_connection *connection) {
  int64_t deadline = tidegate_steady_now() + connection->endpoint->connect_timeout;
  for (int64_t now; (now = tidegate_steady_now()) < deadline;) {
    tg_progress progress = tg_connection_prepare(connection, now);
    if (progress != TG_WAITING)
      return progress == TG_DONE;
    tg_stream_is_ready(&connection->stream, POLL_INTERVAL);
  }
  return false;
}

static void add_scan(tg_commands *output, const tidegate_reply *cursor, const char *pattern) {
  char text[32];
  snprintf(text, sizeof text, "%.*s", (int)cursor->length, cursor->text);
  tg_commands_add(output, "SCAN", text, "MATCH", pattern, "COUNT", "1000");
}

static bool is_page(const tidegate_reply *reply) {
  return reply && reply->kind == TIDEGATE_REPLY_ARRAY && reply->length == 2 &&
         reply->elements[0].kind == TIDEGATE_REPLY_STRING &&
         reply->elements[1].kind == TIDEGATE_REPLY_ARRAY;
}

static void sweep_server(tg_connection *connection, const char *pattern) {
  tg_commands *output = &connection->output;
  add_scan(output, &(tidegate_reply){.text = "0", .length = 1}, pattern);
  for (bool more = true; more;) {
    const tidegate_reply *page = await_reply(connection);
    if (!is_page(page))
      return;
    const tidegate_reply *cursor = &page->elements[0], *keys = &page->elements[1];
    /* One key a command, since a cluster refuses one that spans slots. */
    for (size_t i = 0; i < keys->length && keys->elements[i].kind == TIDEGATE_REPLY_STRING; i++) {
      tg_commands_begin(output, 2);
      tg_commands_word(output, "DEL", 3);
      tg_commands_word(output, keys->elements[i].text, keys->elements[i].length);
    }
    size_t removals = output->count;
    more = cursor->length != 1 || cursor->text[0] != '0';
    if (more)
      add_scan(output, cursor, pattern);
    while (removals-- > 0)
      if (!await_reply(connection))
        return;
  }
}

void tg_sweep(tg_redis *redis, tg_pool *pool) {
  /* The random part picks the keys out alone, and the user's part could hold wildcards. */
  char pattern[TG_ISOLATION_LENGTH + 3];
  snprintf(pattern, sizeof pattern, "*%.*s*", TG_ISOLATION_LENGTH,
           redis->prefix + redis->prefix_length - TG_ISOLATION_LENGTH);
  tg_location owner;
  for (size_t cursor = 0; tg_servers_next_owner(redis->servers, &cursor, &owner);) {
    tidegate_message message = {.host = owner.host, .port = owner.port};
    tg_connection *connection = tg_pool_take(pool, &message, tidegate_steady_now(), NULL);
    if (connection && await_ready(connection))
      sweep_server(connection, pattern);
    tg_connection_close(connection);
  }
}
