/* What a server's replies mean, other than the script's. No reply is trusted to be well formed. */
#ifndef TG_REDIS_REPLIES_H
#define TG_REDIS_REPLIES_H

#include <tidegate.h>

#include "redis/topology/location.h"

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

/* Reads where a MOVED or ASK error points. `address` starts as the server that sent it. */
bool tg_reply_redirect(const tidegate_reply *reply, tg_location *address);

typedef struct tg_slot_range {
  size_t first, last;
  bool has_owner; /* whose address is known */
  tg_location owner;
} tg_slot_range;

/* Reads one element of what `sender` answered to CLUSTER SLOTS. */
bool tg_reply_slot_range(const tidegate_reply *element, const tg_location *sender,
                         tg_slot_range *range);

/* Reads the answer to SENTINEL get-master-addr-by-name. */
bool tg_reply_primary(const tidegate_reply *reply, tg_location *address);

/* Whether the answer to ROLE leaves it possible that the server is a primary. */
bool tg_reply_may_be_primary(const tidegate_reply *reply);

/* Whether the answer to MGET has the first key, and not all the others. */
bool tg_reply_lacks_keys(const tidegate_reply *reply);

/* Whether the answer to INFO names a policy that evicts keys, and which. */
#define TG_POLICY_SIZE 32
bool tg_reply_evicts(const tidegate_reply *reply, char policy[TG_POLICY_SIZE]);

#endif
