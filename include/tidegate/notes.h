/* What a store says of itself, blocks and overrides. Include <tidegate.h> for this. */
#ifndef TIDEGATE_NOTES_H
#define TIDEGATE_NOTES_H

/* A store keeps a note of each named rule in use, of who was denied by one in the last hour, and of
 * each block and override. Keeping the first two never fails a decision, and in a flood the counts
 * are estimates.
 */

#define TIDEGATE_DIGEST_SIZE 16
#define TIDEGATE_MAX_TEXTS 32 /* of one name. A list that has more may be missing others */

typedef enum tidegate_shown {
  TIDEGATE_SHOWN_BY_ID, /* the key may be a secret, so `text` is empty */
  TIDEGATE_SHOWN_BY_ADDRESS,
  TIDEGATE_SHOWN_BY_LABEL,
  TIDEGATE_SHOWN_BY_KEY /* of which only the first 200 bytes are kept */
} tidegate_shown;

/* It and its strings last only as long as the call that is given it. */
typedef struct tidegate_note {
  const char *name;             /* of the rule. "" for a block on addresses */
  const char *title, *key_kind; /* from tidegate_limiter_options, or "" */
  const char *text;             /* a rule's, or else the client. It may hold any bytes */
  size_t text_length;
  tidegate_shown shown;
  uint64_t id; /* the client's, under every rule of the store: the start of `digest` */
  unsigned char digest[TIDEGATE_DIGEST_SIZE]; /* stands for the key, where a call says so */
  uint64_t rule_id;                           /* tells the texts of one name apart */
  int64_t count;                              /* of denials */
  int64_t at;    /* when the rule was last in use, the last denial came, or the block was made */
  int64_t until; /* when the denial or the block ends, or TIDEGATE_NEVER. A rule's note expires */
  bool name_is_generic, is_shadow;
  tidegate_showing showing;
  int ipv6_prefix;
  const char *detail; /* an override's rule, a tidegate_block's detail, or "" */
} tidegate_note;

typedef enum tidegate_query_kind {
  /* Whether a block covers the target. In an outage, those that were known before it count. */
  TIDEGATE_SCREEN,
  TIDEGATE_BLOCK,   /* replaces any block on the same target */
  TIDEGATE_UNBLOCK, /* the result's `blocked` says whether there was one on that very target */
  TIDEGATE_LIST_RULES,
  TIDEGATE_LIST_DENIALS,
  TIDEGATE_LIST_BLOCKS,
  /* Gives a key `rule` in place of any other under the limiter's name, in every call. Its limits
   * take after the limiter's own, as far as the text leaves that open, so that usage carries over.
   * It may have a cap only if the limiter has one. */
  TIDEGATE_OVERRIDE,
  TIDEGATE_REMOVE_OVERRIDE, /* the result's `overridden` says whether there was one */
  TIDEGATE_LIST_OVERRIDES
} tidegate_query_kind;

#define TIDEGATE_MAX_DETAIL 1000 /* bytes of an override's rule, or of a block's detail */

/* One of many blocks on addresses that are set together. */
typedef struct tidegate_block {
  const char *address;
  int64_t duration;   /* 0 lifts it */
  const char *detail; /* which is kept in its note, or NULL */
} tidegate_block;

/* Checks an address or a range as a block would, and writes it as notes show it. */
TIDEGATE_API tidegate_status tidegate_block_address(const char *address,
                                                    char text[TIDEGATE_ADDRESS_SIZE],
                                                    tidegate_error *error);

typedef struct tidegate_query {
  size_t size;
  tidegate_query_kind kind;
  tidegate_store *store;
  /* The target: an address, which for a block may be a range. Or else a key under the limiter's
   * name, for which every acquire and peek is then denied. */
  const char *address;
  const tidegate_limiter *limiter;
  const void *key;
  size_t key_length;
  bool key_is_digest;
  const char *label; /* by which to show the key, or NULL */
  int64_t duration;  /* of a block or an override, or TIDEGATE_FOREVER */
  /* Is given each note of a list, in no order and with nothing locked. */
  void (*each)(void *context, const tidegate_note *note);
  void *context;
  const char *rule; /* of an override */
  /* Unless it is NULL, SCREEN sets it to a limiter with the key's override, or else to NULL. That
   * lasts as long as `limiter`, and is closed with it. */
  tidegate_limiter **override;
  /* For BLOCK, in place of a target. Nothing is changed unless they are all valid. */
  const tidegate_block *blocks;
  size_t block_count;
} tidegate_query;

/* Sets the result's `now`, and for a target `allowed`, `blocked` and `retry_after`. For an
 * override it sets `overridden`, and `reset_after` to the time left. Only SCREEN works in an
 * outage. */
TIDEGATE_API tidegate_status tidegate_ask(const tidegate_query *query, tidegate_result *result,
                                          tidegate_error *error);

/* The same for a carried store. See exchange.h. */
TIDEGATE_API tidegate_exchange *tidegate_exchange_open_query(const tidegate_query *query,
                                                             tidegate_error *error);

/* False if it is known that no address is blocked, so that SCREEN may be left out. It does no I/O.
 */
TIDEGATE_API bool tidegate_store_may_block(tidegate_store *store);

/* The `digest` that notes of this key have. */
TIDEGATE_API void tidegate_key_digest(const tidegate_store *store, const void *key,
                                      size_t key_length,
                                      unsigned char digest[TIDEGATE_DIGEST_SIZE]);

/* A named limiter leaves its note when it is used. This leaves it now, or takes it away. */
TIDEGATE_API void tidegate_limiter_announce(tidegate_limiter *limiter, bool is_in_use);

/* Lets this user's other programs find the store, until it is closed. `user` says who has it open.
 * It does nothing for a store that no other program can reach, or if there is no place for it. */
TIDEGATE_API void tidegate_store_advertise(tidegate_store *store, const char *user);

/* Calls `each` for the stores that are advertised. Their URLs have no passwords. */
TIDEGATE_API void
tidegate_stores_find(void (*each)(void *context, const char *url, const char *user), void *context);

#endif
