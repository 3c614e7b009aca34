/* The exchange that removes an isolated store's keys, a server and a page at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "redis/exchange.h"

typedef struct sweep {
  tidegate_exchange exchange;
  size_t servers_done;
  char cursor[32]; /* "" after a server's last page */
} sweep;

/* The prefix's random part picks the keys out alone, and the user's part could hold wildcards. */
static void write_page(tidegate_exchange *exchange) {
  const tg_redis *redis = exchange->redis;
  const char *script =
      "local page = redis.call('SCAN', ARGV[1], 'MATCH', '*' .. ARGV[2] .. '*', 'COUNT', 1000) for "
      "_, key in ipairs(page[2]) do redis.call('DEL', key) end return page[1]";
  tg_commands_add(&exchange->commands, "EVAL", script, "0", ((sweep *)exchange)->cursor,
                  redis->prefix + redis->prefix_length - TG_ISOLATION_LENGTH);
  *((sweep *)exchange)->cursor = '\0';
}

static tg_reading read_page(tidegate_exchange *exchange, const tidegate_reply *reply) {
  sweep *self = (sweep *)exchange;
  if (reply->kind == TIDEGATE_REPLY_STRING && reply->length && *reply->text != '0')
    snprintf(self->cursor, sizeof self->cursor, "%.*s", (int)reply->length, reply->text);
  return TG_UNDERSTOOD;
}

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  static const tg_step page = {write_page, read_page, .is_raw = true, .is_optional = true};
  (void)now;
  sweep *self = (sweep *)exchange;
  if (!*self->cursor) {
    if (!tg_servers_next_owner(&exchange->redis->servers, &self->servers_done, &exchange->target))
      return NULL;
    memcpy(self->cursor, "0", 2);
  }
  exchange->run.has_target = true;
  return exchange->setback.status ? NULL : &page;
}

tidegate_exchange *tg_sweep_open(tg_redis *redis) {
  static const tg_exchange_kind kind = {next, .is_background = true};
  sweep *self = calloc(1, sizeof *self);
  if (self)
    tg_exchange_start(&self->exchange, &kind, redis, true);
  return (tidegate_exchange *)self;
}
