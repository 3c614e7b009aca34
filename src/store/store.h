/* What every kind of store provides, and what the limiter keeps for it. */
#ifndef TG_STORE_STORE_H
#define TG_STORE_STORE_H

#include <stdatomic.h>

#include "os/os.h"
#include "store/note.h"
#include "table/fast_path.h"

typedef struct tg_plan tg_plan;
typedef struct tg_admin_call tg_admin_call;

typedef struct tg_store_kind {
  /* Sets each check's `before`, runs tg_decide, and stores each `after`, in one atomic step. In an
   * outage it applies the policy. On Redis, this and `ask` are exchanges instead. */
  tidegate_status (*decide)(tg_plan *plan, tidegate_result *result, tidegate_error *error);
  /* tidegate_acquire_batch, with its arguments checked and every result set to a denial. */
  tidegate_status (*acquire_batch)(tidegate_limiter *limiter, const tidegate_request *requests,
                                   size_t count, tidegate_result *results);
  /* What stands for a key in notes. */
  void (*digest)(const tidegate_store *store, const void *key, size_t length,
                 unsigned char digest[TIDEGATE_DIGEST_SIZE]);
  /* Keeps the note of a rule or a denial, without waiting. False if it should be offered again. */
  bool (*keep)(tidegate_store *store, tg_note_kind kind, const tidegate_note *note);
  tidegate_status (*ask)(tg_admin_call *admin_call, tidegate_error *error);
  /* False if it is known that the item's key has no block or override, or with NULL, that no
   * address is blocked. */
  bool (*may_block)(tidegate_store *store, const tidegate_item *item);
  void (*poll)(tidegate_store *store);
  /* Takes over the renewals of the plan's permit. NULL if permits need none. */
  tidegate_status (*keep_renewed)(const tg_plan *plan);
  /* Adds its own figures. */
  void (*count)(tidegate_store *store, tidegate_stats *stats);
  /* Frees `backend`. */
  void (*close)(tidegate_store *store);
  bool remote;
} tg_store_kind;

/* What on_failure says, from the most lenient to the strictest. */
typedef enum tg_on_failure {
  TG_ON_FAILURE_ALLOW,
  TG_ON_FAILURE_LOCAL,
  TG_ON_FAILURE_DENY
} tg_on_failure;

/* Leaves `on_failure` alone if the text is NULL. False if it names none. */
static inline bool tg_on_failure_parse(const char *text, tg_on_failure *on_failure) {
  static const char *const names[] = {"allow", "local", "deny"};
  for (tg_on_failure each = 0; text && each <= TG_ON_FAILURE_DENY; each++)
    if (strcmp(text, names[each]) == 0) {
      *on_failure = each;
      return true;
    }
  return !text;
}

struct tidegate_store {
  /* A store's open function sets these four. */
  const tg_store_kind *kind;
  void *backend;
  tg_table *table; /* NULL unless the store is local */
  uint64_t scope;  /* tells its state from other stores' in a fallback that they share */

  /* For Redis: local stores with a copy of its blocks, the changes that it has missed, and the
   * permits that this process renews. */
  tidegate_store *blocks, *journal, *permits;
  bool owns_fallback; /* so no other store's states are in it */
  tg_descriptor discovery_file;
  tidegate_store_options options; /* with its own strings, and the `fallback` in use or NULL */
  int64_t timeout;
  int64_t permit_ttl;
  tg_on_failure on_failure;
  char *url;
  char *prefix; /* a local store's, or NULL. Under each prefix, state is apart from all others' */
  /* Lets those who wait for a permit know that one is free. */
  void (*released)(const tidegate_item *items, size_t count, bool was_waited_for,
                   int64_t remaining);
  /* The limiter that stands for another under an override's rule. NULL if that cannot be had. */
  tidegate_limiter *(*open_override)(tidegate_limiter *base, const char *rule);
  atomic_size_t references;
  _Atomic uint64_t degraded;
};

/* How a local store knows one limit. An entry's id is the hash of its key xor the seed. */
typedef struct tg_seeds {
  uint64_t present;
  uint64_t version1; /* or 0, if that format had no such limit */
  uint64_t former;   /* of a quota in release 0.2, or 0 if that was the same */
  uint32_t class_tag;
} tg_seeds;

/* A limiter's name with only what needs no escape in either an HTTP header or JSON. */
#define TG_MOST_HEADER_NAME 64
typedef struct tg_header_name {
  unsigned char length;
  char text[TG_MOST_HEADER_NAME + 1];
} tg_header_name;

struct tidegate_limiter {
  tg_fast_path
      fast_path; /* first, so that it is its limiter. Its functions are NULL if there is none */
  tidegate_store *store;
  uint64_t name_bit;            /* tg_name_bit, or 0 if it leaves no notes */
  _Atomic int64_t announced_at; /* by the store's clock */
  tg_acquire_function
      *acquire_unnoted; /* what `fast_path.acquire` has been wrapped around, or NULL */
  int64_t most_cost;    /* that can fit under all the limits */
  unsigned families;    /* a bit for each that the rule has */
  tg_on_failure on_failure;
  tg_header_name header_name;
  tg_limit limits[TIDEGATE_MAX_LIMITS];
  tg_seeds seeds[TIDEGATE_MAX_LIMITS];
  tidegate_rule rule;
  tidegate_limiter *fallback; /* the same rule on the store's fallback, or NULL */
  /* If the rule has a ban: its rate limits again, with a state that only failed attempts charge. */
  tidegate_limiter *failure_counter;
  bool is_failure_counter;
  tidegate_limiter_options options; /* its strings are the limiter's own, and none is NULL */
  uint64_t rule_id;
  tidegate_limiter *base; /* NULL unless it stands for that one, under an override */
  /* Those that stand for a limiter are a tree below it, by the hashes of their texts. */
  _Atomic(tidegate_limiter *) overrides[4];
  uint64_t override_hash;
  atomic_bool has_warned_of_override;
  char name[]; /* followed by the other strings */
};

/* Each name has one of the upper 32 bits. */
#define TG_NAME_BITS (UINT64_MAX << 32)
static inline uint64_t tg_name_bit(const char *name, size_t length) {
  return UINT64_C(1) << (32 + tg_siphash(&(tg_secret){{0}}, name, length) % 32);
}

static inline void tg_item_digest(const tidegate_item *item, bool is_digest,
                                  unsigned char digest[TIDEGATE_DIGEST_SIZE]) {
  const tidegate_store *store = item->limiter->store;
  if (is_digest)
    memcpy(digest, item->key, TIDEGATE_DIGEST_SIZE);
  else
    store->kind->digest(store, item->key, item->key_length, digest);
}

static inline bool tg_limiter_has(const tidegate_limiter *limiter, tg_family family) {
  return limiter->families >> family & 1;
}

/* Passes a message to the user's notice function, if there is one. */
static inline void tg_store_notify(const tidegate_store *store, tidegate_notice kind,
                                   const char *message) {
  if (store->options.notice)
    store->options.notice(store->options.context, kind, message);
}

static inline tg_clock tg_store_clock(const tidegate_store *store) {
  return (tg_clock){.read = store->options.clock, .context = store->options.context};
}

#endif
