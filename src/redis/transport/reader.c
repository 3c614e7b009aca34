#include "redis/transport/reader.h"

#include <hiredis/hiredis.h>
#include <stdlib.h>

/* The largest real reply is the map of a cluster whose every slot is a range of its own. */
enum { MOST_ELEMENTS = 1 << 15, MOST_BYTES = 8 << 20 };

struct tg_reader {
  redisReader *parser;
  size_t fed; /* since the last reply */
  redisReply *parsed;
  tidegate_reply *nodes;
  size_t node_capacity;
#if HIREDIS_MAJOR < 1
  redisReplyObjectFunctions functions;
  void *(*create_array)(const redisReadTask *, int);
#endif
};

#if HIREDIS_MAJOR < 1
/* hiredis would allocate, and later walk, as many elements as a header claims. */
static void *create_bounded_array(const redisReadTask *task, int elements) {
  const tg_reader *reader = task->privdata;
  return elements <= MOST_ELEMENTS ? reader->create_array(task, elements) : NULL;
}

static void bound_arrays(tg_reader *reader) {
  reader->functions = *reader->parser->fn;
  reader->create_array = reader->functions.createArray;
  reader->functions.createArray = create_bounded_array;
  reader->parser->fn = &reader->functions;
  reader->parser->privdata = reader;
}
#else
static void bound_arrays(tg_reader *reader) {
  reader->parser->maxelements = MOST_ELEMENTS;
}
#endif

tg_reader *tg_reader_open(void) {
  tg_reader *reader = calloc(1, sizeof *reader);
  if (reader)
    reader->parser = redisReaderCreate();
  if (!reader || !reader->parser) {
    free(reader);
    return NULL;
  }
  bound_arrays(reader);
  return reader;
}

void tg_reader_close(tg_reader *reader) {
  if (!reader)
    return;
  freeReplyObject(reader->parsed);
  redisReaderFree(reader->parser);
  free(reader->nodes);
  free(reader);
}

bool tg_reader_feed(tg_reader *reader, const char *bytes, size_t length) {
  reader->fed += length;
  return reader->fed <= MOST_BYTES && redisReaderFeed(reader->parser, bytes, length) == REDIS_OK;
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
  *reply = NULL;
  freeReplyObject(reader->parsed);
  reader->parsed = NULL;
  void *parsed = NULL;
  if (redisReaderGetReply(reader->parser, &parsed) != REDIS_OK)
    return false;
  if (!parsed)
    return true;
  reader->parsed = parsed;
  reader->fed = 0;

  size_t count = count_nodes(parsed, 0);
  if (count > reader->node_capacity) {
    free(reader->nodes);
    reader->nodes = malloc(count * sizeof *reader->nodes);
    reader->node_capacity = reader->nodes ? count : 0;
    if (!reader->nodes)
      return false;
  }
  tidegate_reply *spare = reader->nodes + 1;
  reader->nodes[0] = convert(parsed, 0, &spare);
  *reply = reader->nodes;
  return true;
}

bool tg_reader_is_empty(const tg_reader *reader) {
  return reader->parser->pos == reader->parser->len && reader->parser->ridx < 0;
}
