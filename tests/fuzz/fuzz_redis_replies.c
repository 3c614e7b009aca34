/* Gives a store arbitrary bytes as its servers' replies, through the reader and every kind of
 * exchange. The first byte chooses the layout and the operation, and the second the size of the
 * pieces in which the rest arrives. */
#include <stdlib.h>

#include "redis/transport/stream.h"

typedef struct wire {
  const char *bytes;
  size_t length;
  size_t piece;
  tg_reader reader;
  int64_t now;
} wire;

static const tidegate_reply *next_reply(wire *from) {
  const tidegate_reply *reply;
  while (tg_reader_next(&from->reader, &reply) && !reply && from->length > 0) {
    size_t length = from->length < from->piece ? from->length : from->piece;
    tg_reader_feed(&from->reader, from->bytes, length);
    from->bytes += length;
    from->length -= length;
  }
  return reply;
}

static void carry(tidegate_exchange *exchange, wire *from) {
  const tidegate_message *message;
  while ((message = tidegate_exchange_next(exchange, from->now += 1000))) {
    if (message->timeout <= 0 || message->replies == 0 || !*message->host)
      abort();
    for (size_t left = message->replies; left > 0; left--) {
      const tidegate_reply *reply = next_reply(from);
      if (!reply)
        tidegate_exchange_fail(exchange, TIDEGATE_ERR_UNAVAILABLE, "no more input");
      if (!reply || !tidegate_exchange_reply(exchange, reply))
        break;
    }
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const urls[] = {"redis://a?on_failure=deny",
                                     "redis+cluster://a,b?on_failure=allow",
                                     "redis+sentinel://a,b/main?on_failure=deny"};
  static const char *const rules[] = {"5/minute", "7/hour sliding_window"};
  if (size < 2)
    return 0;
  tidegate_store_options options = {
      .size = sizeof options, .carried = true, .keeps_no_notes = true};
  tidegate_store *store = tidegate_store_open_with(urls[data[0] % 3], &options, NULL);
  tidegate_item items[] = {{tidegate_limiter_open(store, rules[0], NULL, NULL), "user", 4, 1},
                           {tidegate_limiter_open(store, rules[1], NULL, NULL), "all", 3, 2}};
  tidegate_turn turn = {0};
  tidegate_call call = {.size = sizeof call,
                        .operation = (tidegate_operation)(data[0] / 3 % 6),
                        .items = items,
                        .count = 2,
                        .turn = &turn};
  wire from = {(const char *)data + 2, size - 2, data[1] + 1U, {0}, 1};

  for (int round = 0; round < 3; round++) {
    tidegate_exchange *exchange = tidegate_exchange_open(&call, NULL);
    tidegate_result result;
    if (exchange) {
      carry(exchange, &from);
      if (tidegate_exchange_finish(exchange, &result, NULL) == TIDEGATE_OK &&
          (result.remaining < 0 || result.retry_after < 0 || result.delay < 0))
        abort();
    }
    tidegate_exchange_close(exchange);
    exchange = tidegate_exchange_open_probe(store, from.now += TIDEGATE_SECOND);
    if (exchange)
      carry(exchange, &from);
    tidegate_exchange_close(exchange);
  }
  tg_reader_close(&from.reader);
  tidegate_limiter_close(items[0].limiter);
  tidegate_limiter_close(items[1].limiter);
  tidegate_store_close(store);
  return 0;
}
