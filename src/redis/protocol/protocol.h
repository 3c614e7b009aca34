/* What is said to Redis and heard from it, apart from the scripts' own arguments and replies. */
#ifndef TG_REDIS_PROTOCOL_H
#define TG_REDIS_PROTOCOL_H

#include "store/store.h"

/* ---- The names of keys. This is a stored format: see docs/formats.md ---- */

#define TG_SLOTS 16384
#define TG_DIGEST_SIZE 16
/* What follows the prefix: "1:{", four hex digits, "}" and the digest in hex. */
#define TG_KEY_SUFFIX_SIZE (8 + 2 * TG_DIGEST_SIZE)

typedef struct tg_key {
  /* Chooses the cluster slot. It comes from the caller's key alone, so that all the limits on one
   * key can be decided in one script call. */
  uint16_t tag;
  bool has_old; /* a name from an earlier release, which is read while there is nothing under this
                   one */
  unsigned char digest[TG_DIGEST_SIZE], old_digest[TG_DIGEST_SIZE];
} tg_key;

/* Writes one key for each of the plan's checks. */
void tg_keys_make(const tg_plan *plan, tg_key *keys);

void tg_key_format(uint16_t tag, const unsigned char *digest, char suffix[TG_KEY_SUFFIX_SIZE]);

static inline bool tg_key_equal(const tg_key *a, const tg_key *b) {
  return memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}

uint16_t tg_tag_slot(uint16_t tag);

/* BLAKE2b (RFC 7693) with no key and a 128-bit digest, as `b2sum -l 128` computes. The hosts that
 * use one Redis share no secret, so their hash must resist an attacker who knows all of it. */
void tg_blake2b(const void *bytes, size_t length, unsigned char digest[TG_DIGEST_SIZE]);

/* ---- Commands and replies. No reply is trusted to be well formed ---- */

/* Starts and counts a command, whose words follow by tg_commands_word. */
void tg_commands_begin(tg_buffer *commands, size_t words);
void tg_commands_word(tg_buffer *commands, const void *word, size_t length);

/* Adds a command whose words are strings. */
#define tg_commands_add(commands, ...)                                                             \
  tg_commands_add_list(commands, (const char *const[]){__VA_ARGS__, NULL})
void tg_commands_add_list(tg_buffer *commands, const char *const *words);

/* Whether it is an error that starts with `code`. */
bool tg_reply_is_error(const tidegate_reply *reply, const char *code);

/* Describes a reply that is not the one hoped for: ERR_CONFIGURATION if waiting will not help, and
 * otherwise ERR_UNAVAILABLE. */
void tg_reply_fault(const tidegate_reply *reply, tidegate_error *fault);

/* Whether it is an error after which the script has surely written nothing. A proxy's own errors
 * leave that open. */
bool tg_reply_shows_no_change(const tidegate_reply *reply);

/* Whether the server does not offer the command, or not to this user. */
bool tg_reply_refuses_command(const tidegate_reply *reply);

bool tg_reply_is_by_acl(const tidegate_reply *reply);

/* Whether the script itself has failed, or the ACL has refused one of a cap's commands. Other calls
 * may still succeed. `fault` then says why. */
bool tg_reply_refuses_script(const tidegate_reply *reply, tidegate_error *fault);

/* Whether the answer to MGET has the first key, and not all the others. */
bool tg_reply_lacks_keys(const tidegate_reply *reply);

/* Whether the answer to INFO names a policy that evicts keys, and which. */
#define TG_MAXMEMORY_POLICY_SIZE 32
bool tg_reply_evicts(const tidegate_reply *reply, char policy[TG_MAXMEMORY_POLICY_SIZE]);

#endif
