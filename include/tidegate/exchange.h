/* Carrying calls to Redis with a client of your own. Include <tidegate.h> for this. */
#ifndef TIDEGATE_EXCHANGE_H
#define TIDEGATE_EXCHANGE_H

/* Open the store with `carried` set. It then does no I/O, and each call becomes an exchange that
 * says what to send where. The exchange follows redirects, asks Sentinel, loads the script, undoes
 * a charge across cluster slots and applies on_failure. A carrier only connects and moves
 * bytes:
 *
 *   while ((message = tidegate_exchange_next(exchange, tidegate_steady_now()))) {
 *     sleep for message->delay, get a connection to its host and port, and write its bytes;
 *     give each of its replies to tidegate_exchange_reply, or call tidegate_exchange_fail;
 *   }
 *   status = tidegate_exchange_finish(exchange, &result, &error);
 *   tidegate_exchange_close(exchange);
 *
 * A carrier never sends a message twice, and closes a connection that still owes it a reply. Any
 * of these functions may call the store's `notice`.
 */

/* How to connect, from the store's URL. A string is NULL where the URL gives none. */
typedef struct tidegate_endpoint {
  const char *user;
  const char *password;
  const char *sentinel_user;
  const char *sentinel_password;
  int database;
  int64_t connect_timeout; /* for connecting, TLS and logging in, together */
  bool tls;
  bool tls_verify;      /* that the certificate is from a trusted authority */
  bool tls_verify_host; /* and that it names the host */
  const char *tls_ca;   /* paths of PEM files. With no CA, the system's are trusted */
  const char *tls_cert; /* holds the key too, if tls_key is NULL */
  const char *tls_key;
} tidegate_endpoint;

/* NULL unless the store is Redis. Valid as long as the store. */
TIDEGATE_API const tidegate_endpoint *tidegate_store_endpoint(const tidegate_store *store);

/* One thread at a time may use an exchange. Close it before its store and limiters. */
typedef struct tidegate_exchange tidegate_exchange;

/* Commands to write to one connection. Valid until tidegate_exchange_next is called again. */
typedef struct tidegate_message {
  const char *host;  /* a name or an address, or the path of a Unix socket */
  int port;          /* 0 for a Unix socket */
  bool to_sentinel;  /* log in with the sentinel_ credentials, and select no database */
  const char *bytes; /* in the Redis protocol */
  size_t length;
  size_t replies;
  int64_t delay;   /* to sleep before sending: 0, unless a slot is on the move */
  int64_t timeout; /* for the last reply to arrive, after the delay */
  /* If set, connecting has the endpoint's connect_timeout, and `timeout` starts after it. If not,
   * each round trip of connecting has `timeout`. Let it go on beyond that, if you can, for later
   * use. */
  bool patient;
  /* Unless `keys` is 0, the bytes end with that many keys and then a call, and it may be joined. */
  size_t keys, keys_length, call_length;
  /* On a cluster this stands for `keys`, and it may be joined only with others of the same slot. */
  size_t slot_keys;
  unsigned slot;
} tidegate_message;

/* Up to TIDEGATE_MOST_JOINED such messages to one server cost it much less as one command: this
 * head, whose length it returns, then each one's keys, then each one's call. The reply is an array
 * of their replies, or else the reply of them all. Joining is optional. */
#define TIDEGATE_MOST_JOINED 64
#define TIDEGATE_JOIN_HEAD_SIZE 128
TIDEGATE_API size_t tidegate_join_head(char head[TIDEGATE_JOIN_HEAD_SIZE], size_t messages,
                                       size_t keys);

typedef enum tidegate_reply_kind {
  TIDEGATE_REPLY_NIL, /* and any kind that is not listed */
  TIDEGATE_REPLY_STRING,
  TIDEGATE_REPLY_ERROR, /* with its code and without the dash, as in "MOVED 1 host:6379" */
  TIDEGATE_REPLY_INTEGER,
  TIDEGATE_REPLY_ARRAY
} tidegate_reply_kind;

/* Nothing is read from an array inside this many others, so it may be given as NIL. */
#define TIDEGATE_REPLY_DEPTH 3

typedef struct tidegate_reply {
  tidegate_reply_kind kind;
  const char *text; /* needs no terminator */
  size_t length;    /* of `text`, or of `elements` */
  int64_t integer;
  const struct tidegate_reply *elements;
} tidegate_reply;

/* Starts what tidegate_perform would do. The call is copied, but what it points to must last until
 * the exchange is closed. NULL on failure. */
TIDEGATE_API tidegate_exchange *tidegate_exchange_open(const tidegate_call *call,
                                                       tidegate_error *error);

/* Starts a probe if one is due and none is open, and otherwise returns NULL, quickly. Probes find
 * out when a server is back, where keys have moved and who is blocked, bring it what it missed,
 * and renew permits. Ask with every call, and at tidegate_store_tend_interval while the store's
 * stats have any `unsent`, `permits` or `follows_blocks`. Carry the probe in the background, so
 * that no call waits for it. It needs closing, but no finishing. */
TIDEGATE_API tidegate_exchange *tidegate_exchange_open_probe(tidegate_store *store, int64_t now);

/* Makes a probe due now if there is anything to send, for a program that is about to end. */
TIDEGATE_API void tidegate_store_hasten(tidegate_store *store);

/* The next message, or NULL when there is no more to send: at once, during an outage. `now` is
 * from tidegate_steady_now. */
TIDEGATE_API const tidegate_message *tidegate_exchange_next(tidegate_exchange *exchange,
                                                            int64_t now);

/* Takes the message's next reply. False says to give it no more, and to close the connection. After
 * an error, other exchanges' replies on that connection are still worth reading. If the server
 * refuses AUTH or SELECT while you connect, give that error here. */
TIDEGATE_API bool tidegate_exchange_reply(tidegate_exchange *exchange, const tidegate_reply *reply);

/* Says that the message's remaining replies will not come. `status` is ERR_CONFIGURATION for a
 * refused certificate or password, ERR_SYSTEM if this process lacked a descriptor or a thread,
 * which is no outage, and ERR_UNAVAILABLE for the rest, timeouts included. Redis may act on a
 * message until its own `timeout` is over, so do not time it out sooner because an earlier one has.
 */
TIDEGATE_API void tidegate_exchange_fail(tidegate_exchange *exchange, tidegate_status status,
                                         const char *reason);

/* Call this first if none of the message was written, so that it is known to have taken no permit.
 */
TIDEGATE_API void tidegate_exchange_unsent(tidegate_exchange *exchange);

/* Gives what tidegate_perform would have. Call it once, after the last message. */
TIDEGATE_API tidegate_status tidegate_exchange_finish(tidegate_exchange *exchange,
                                                      tidegate_result *result,
                                                      tidegate_error *error);

/* Allowed at any point. What was sent may still be charged. NULL is allowed. */
TIDEGATE_API void tidegate_exchange_close(tidegate_exchange *exchange);

#endif
