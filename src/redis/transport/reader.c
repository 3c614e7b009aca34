#include <hiredis/hiredis.h>
#include <stdlib.h>

#include "redis/transport/stream.h"

/* The largest real reply is the map of a cluster whose every slot is a range of its own. */
enum { MOST_ELEMENTS = 1 << 15, MOST_BYTES = 8 << 20 };

#if HIREDIS_MAJOR < 1
/* hiredis would allocate, and later walk, as many elements as a header claims. */
static void *create_bounded_array(const redisReadTask *task, int elements) {
  const redisReplyObjectFunctions *usual = task->privdata;
  return elements <= MOST_ELEMENTS ? usual->createArray(task, elements) : NULL;
}
#endif

static bool parse(redisReader *parser, struct redisReply **parsed) {
#if HIREDIS_MAJOR < 1
  redisReplyObjectFunctions bounded = *parser->fn;
  bounded.createArray = create_bounded_array;
  parser->privdata = parser->fn;
  parser->fn = &bounded;
  bool is_sound = redisReaderGetReply(parser, (void **)parsed) == REDIS_OK;
  parser->fn = parser->privdata;
  return is_sound;
#else
  parser->maxelements = MOST_ELEMENTS;
  return redisReaderGetReply(parser, (void **)parsed) == REDIS_OK;
#endif
}

void tg_reader_close(tg_reader *reader) {
  freeReplyObject(reader->parsed);
  redisReaderFree(reader->parser);
  free(reader->nodes);
}

bool tg_reader_feed(tg_reader *reader, const char *bytes, size_t length) {
  return (reader->fed += length) <= MOST_BYTES &&
         (reader->parser || (reader->parser = redisReaderCreate())) &&
         redisReaderFeed(reader->parser, bytes, length) == REDIS_OK;
}

static bool is_read_as_array(const redisReply *parsed, int depth) {
  return parsed->type == REDIS_REPLY_ARRAY && depth < TIDEGATE_REPLY_DEPTH;
}

static size_t count_nodes(const redisReply *parsed, int depth) {
  size_t count = 1;
  for (size_t i = 0; is_read_as_array(parsed, depth) && i < parsed->elements; i++)
    count += count_nodes(parsed->element[i], depth + 1);
  return count;
}

/* Takes what it needs for elements from `spare`. */
static tidegate_reply convert(const redisReply *parsed, int depth, tidegate_reply **spare) {
  tidegate_reply reply = {.text = parsed->str, .length = parsed->len, .integer = parsed->integer};
  if (parsed->type == REDIS_REPLY_STRING || parsed->type == REDIS_REPLY_STATUS) {
    reply.kind = TIDEGATE_REPLY_STRING;
  } else if (parsed->type == REDIS_REPLY_ERROR) {
    reply.kind = TIDEGATE_REPLY_ERROR;
  } else if (parsed->type == REDIS_REPLY_INTEGER) {
    reply.kind = TIDEGATE_REPLY_INTEGER;
  } else if (is_read_as_array(parsed, depth)) {
    tidegate_reply *elements = *spare;
    *spare += parsed->elements;
    for (size_t i = 0; i < parsed->elements; i++)
      elements[i] = convert(parsed->element[i], depth + 1, spare);
    reply.kind = TIDEGATE_REPLY_ARRAY;
    reply.elements = elements;
    reply.length = parsed->elements;
  }
  return reply;
}

bool tg_reader_next(tg_reader *reader, const tidegate_reply **reply) {
  freeReplyObject(reader->parsed);
  reader->parsed = NULL;
  *reply = NULL;
  bool is_sound = !reader->parser || parse(reader->parser, &reader->parsed);
  if (!is_sound || !reader->parsed)
    return is_sound;
  reader->fed = 0;
  free(reader->nodes);
  if (!(reader->nodes = malloc(count_nodes(reader->parsed, 0) * sizeof *reader->nodes)))
    return false;
  tidegate_reply *spare = reader->nodes + 1;
  reader->nodes[0] = convert(reader->parsed, 0, &spare);
  *reply = reader->nodes;
  return true;
}

bool tg_reader_is_empty(const tg_reader *reader) {
  return reader->parser->pos == reader->parser->len && reader->parser->ridx < 0;
}
