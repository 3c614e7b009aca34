/* The exchange that removes an isolated store's keys, a server and a page at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "redis/exchange.h"

typedef struct sweep {
  tidegate_exchange exchange;
  size_t servers_done;
  char cursor[32];      /* "" after a server's last page */
  tg_commands removals; /* of the keys on the page before */
} sweep;

static void write_page(tidegate_exchange *exchange) {
  sweep *self = (sweep *)exchange;
  const tg_redis *redis = exchange->redis;
  /* The random part picks the keys out alone, and the user's part could hold wildcards. */
  char pattern[TG_ISOLATION_LENGTH + 3];
  snprintf(pattern, sizeof pattern, "*%.*s*", TG_ISOLATION_LENGTH,
           redis->prefix + redis->prefix_length - TG_ISOLATION_LENGTH);
  tg_commands emptied = exchange->commands;
  exchange->commands = self->removals;
  self->removals = emptied;
  if (*self->cursor)
    tg_commands_add(&exchange->commands, "SCAN", self->cursor, "MATCH", pattern, "COUNT", "1000");
}

static tg_reading read_page(tidegate_exchange *exchange, const tidegate_reply *reply) {
  sweep *self = (sweep *)exchange;
  if (exchange->answers > 1 || !*self->cursor)
    return TG_UNDERSTOOD;
  if (reply->kind != TIDEGATE_REPLY_ARRAY || reply->length != 2 ||
      reply->elements[0].kind != TIDEGATE_REPLY_STRING ||
      reply->elements[1].kind != TIDEGATE_REPLY_ARRAY)
    return TG_NONSENSE;
  const tidegate_reply *cursor = &reply->elements[0], *keys = &reply->elements[1];
  bool is_last = cursor->length == 1 && *cursor->text == '0';
  snprintf(self->cursor, sizeof self->cursor, "%.*s", is_last ? 0 : (int)cursor->length,
           cursor->text);
  /* One key a command, since a cluster refuses one that spans slots. */
  for (size_t i = 0; i < keys->length && keys->elements[i].kind == TIDEGATE_REPLY_STRING; i++) {
    tg_commands_begin(&self->removals, 2);
    tg_commands_word(&self->removals, "DEL", 3);
    tg_commands_word(&self->removals, keys->elements[i].text, keys->elements[i].length);
  }
  return TG_UNDERSTOOD;
}

static void fail_page(tidegate_exchange *exchange, const tidegate_error *fault) {
  (void)fault;
  *((sweep *)exchange)->cursor = '\0';
  tg_commands_clear(&((sweep *)exchange)->removals);
}

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  static const tg_step page = {write_page, read_page, fail_page, .is_raw = true,
                               .is_optional = true};
  (void)now;
  sweep *self = (sweep *)exchange;
  if (!*self->cursor && !self->removals.count) {
    if (!tg_servers_next_owner(exchange->redis->servers, &self->servers_done, &exchange->target))
      return NULL;
    memcpy(self->cursor, "0", 2);
  }
  exchange->run.has_target = true;
  return &page;
}

static void end(tidegate_exchange *exchange) {
  tg_commands_free(&((sweep *)exchange)->removals);
}

tidegate_exchange *tg_sweep_open(tg_redis *redis) {
  static const tg_exchange_kind kind = {next, .end = end, .is_background = true};
  sweep *self = calloc(1, sizeof *self);
  if (self)
    tg_exchange_start(&self->exchange, &kind, redis, true);
  return (tidegate_exchange *)self;
}
