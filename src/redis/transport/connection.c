/* One connection, from looking up its host to logging in and reading replies. */
#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>

#include "redis/transport/stream.h"
#include "redis/transport/transport.h"

/* A whole TLS record, so that OpenSSL never holds bytes that poll knows nothing of. */
enum { READ_SIZE = 16384 };

void tg_connection_open(tg_connection *connection, const tidegate_message *message) {
  tg_destination *destination = &connection->destination;
  memcpy(destination->address.host, message->host, strlen(message->host));
  destination->address.port = message->port;
  destination->is_sentinel = message->to_sentinel;
  connection->next_choice_at = TIDEGATE_FOREVER;
  connection->stream.socket.number = -1;
}

void tg_connection_close(tg_connection *connection) {
  tg_stream_close(&connection->stream);
  tg_reader_close(&connection->reader);
  free(connection->output.bytes);
}

short tg_connection_events(const tg_connection *connection) {
  return (short)(connection->stage < TG_LOGGING_IN ? connection->stream.events
                 : connection->output.length       ? POLLIN | POLLOUT
                                                   : POLLIN);
}

static tg_progress fail(tg_connection *connection, const char *reason) {
  tg_error_set(&connection->stream.fault, TIDEGATE_ERR_UNAVAILABLE, "%s", reason);
  return TG_FAILED;
}

tg_progress tg_connection_fill(tg_connection *connection) {
  char bytes[READ_SIZE];
  size_t count;
  tg_progress progress = tg_stream_move(&connection->stream, POLLIN, bytes, sizeof bytes, &count);
  if (progress == TG_DONE && !tg_reader_feed(&connection->reader, bytes, count))
    return fail(connection, "the reply is too long");
  return progress;
}

/* A server that refuses a client's certificate says so and hangs up, which a write meets first. */
static tg_progress fail_writing(tg_connection *connection) {
  tidegate_error fault = connection->stream.fault;
  if (tg_connection_fill(connection) != TG_FAILED ||
      connection->stream.fault.status != TIDEGATE_ERR_CONFIGURATION)
    connection->stream.fault = fault;
  return TG_FAILED;
}

tg_progress tg_connection_send(tg_connection *connection) {
  tg_buffer *output = &connection->output;
  if (output->out_of_memory)
    return fail(connection, tidegate_status_message(TIDEGATE_ERR_MEMORY));
  while (connection->written < output->length) {
    size_t count;
    tg_progress progress =
        tg_stream_move(&connection->stream, POLLOUT, output->bytes + connection->written,
                       output->length - connection->written, &count);
    if (progress != TG_DONE)
      return progress == TG_FAILED ? fail_writing(connection) : progress;
    connection->written += count;
  }
  tg_buffer_clear(output);
  connection->written = 0;
  return TG_DONE;
}

tg_progress tg_connection_take(tg_connection *connection, const tidegate_reply **reply) {
  return tg_reader_next(&connection->reader, reply)
             ? TG_DONE
             : fail(connection, "the reply is not in the Redis protocol");
}

/* Tries the destination's addresses in turn, each for its share of the time. */
static tg_progress connect_somewhere(tg_connection *connection, const tidegate_endpoint *endpoint,
                                     int64_t now) {
  const tg_destination *destination = &connection->destination;
  for (;; connection->choice++) {
    bool last = connection->choice + 1 == destination->count;
    if (connection->stream.socket.number < 0)
      connection->next_choice_at =
          last ? TIDEGATE_FOREVER : now + endpoint->connect_timeout / (int64_t)destination->count;
    tg_progress progress =
        tg_stream_connect(&connection->stream, &destination->choices[connection->choice]);
    if (progress == TG_DONE)
      connection->next_choice_at = TIDEGATE_FOREVER;
    if (progress == TG_DONE || last || (progress == TG_WAITING && now < connection->next_choice_at))
      return progress;
    tg_stream_close(&connection->stream);
  }
}

static void write_login(tg_connection *connection, const tidegate_endpoint *endpoint) {
  bool is_sentinel = connection->destination.is_sentinel;
  const char *user = is_sentinel ? endpoint->sentinel_user : endpoint->user;
  const char *password = is_sentinel ? endpoint->sentinel_password : endpoint->password;
  if (user)
    tg_commands_add(&connection->output, "AUTH", user, password ? password : "");
  else if (password)
    tg_commands_add(&connection->output, "AUTH", password);
  if (!is_sentinel && endpoint->database != 0) {
    char number[16];
    snprintf(number, sizeof number, "%d", endpoint->database);
    tg_commands_add(&connection->output, "SELECT", number);
  }
  connection->login_replies = connection->output.count;
}

/* No command follows until this is done: after a refused login, it would run as the default user
 * or in database 0. */
static tg_progress log_in(tg_connection *connection) {
  tg_progress progress = tg_connection_send(connection);
  while (progress == TG_DONE && connection->login_replies > 0) {
    const tidegate_reply *reply;
    if (tg_connection_take(connection, &reply) == TG_FAILED)
      return TG_FAILED;
    if (reply && reply->kind != TIDEGATE_REPLY_STRING) {
      tg_reply_fault(reply, &connection->stream.fault);
      return TG_FAILED;
    }
    connection->login_replies -= reply != NULL;
    progress = reply ? TG_DONE : tg_connection_fill(connection);
  }
  return progress;
}

tg_progress tg_connection_prepare(tg_connection *connection, const tidegate_endpoint *endpoint,
                                  const tg_tls *tls, tg_resolver *resolver, int64_t now) {
  for (; connection->stage != TG_READY; connection->stage++) {
    tg_progress progress = TG_DONE;
    if (connection->stage == TG_RESOLVING)
      progress = tg_resolver_find(resolver, &connection->destination, &connection->has_asked, now,
                                  &connection->stream.fault);
    else if (connection->stage == TG_CONNECTING)
      progress = connect_somewhere(connection, endpoint, now);
    else if (connection->stage == TG_LOGGING_IN)
      progress = log_in(connection);
    else if (endpoint->tls)
      progress = tg_stream_secure(&connection->stream, tls, connection->destination.address.host);
    if (progress != TG_DONE)
      return progress;
    if (connection->stage == TG_SECURING)
      write_login(connection, endpoint);
  }
  return TG_DONE;
}

/* ---- Reading replies ---- */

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
