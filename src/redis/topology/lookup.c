#include "redis/topology/lookup.h"

#include "core/error.h"
#include "redis/protocol/replies.h"

void tg_lookup_start(tg_lookup *lookup, tg_redis *redis, bool by_call) {
  *lookup =
      (tg_lookup){.redis = redis, .by_call = by_call, .seeds_left = redis->settings.seed_count};
}

bool tg_lookup_write(tg_lookup *lookup, tg_commands *commands, tg_location *target) {
  const tg_settings *settings = &lookup->redis->settings;
  if (lookup->confirming) {
    *target = lookup->candidate;
    tg_commands_add(commands, "ROLE");
    return false;
  }
  tg_servers_seed(lookup->redis->servers, &lookup->seed);
  *target = lookup->seed;
  if (settings->layout == TG_CLUSTER)
    tg_commands_add(commands, "CLUSTER", "SLOTS");
  else
    tg_commands_add(commands, "SENTINEL", "get-master-addr-by-name", settings->master);
  return settings->layout == TG_SENTINEL;
}

static bool read_sentinel(tg_lookup *lookup, const tidegate_reply *reply, tidegate_error *fault) {
  if (tg_reply_primary(reply, &lookup->candidate)) {
    lookup->confirming = !tg_servers_is_owner(lookup->redis->servers, 0, &lookup->candidate);
    if (!lookup->confirming)
      lookup->seeds_left = 0;
    return true;
  }
  if (reply->kind == TIDEGATE_REPLY_NIL)
    tg_error_set(fault, TIDEGATE_ERR_CONFIGURATION, "it watches no master named \"%.64s\"",
                 lookup->redis->settings.master);
  else
    tg_reply_fault(reply, fault);
  return false;
}

bool tg_lookup_reply(tg_lookup *lookup, const tidegate_reply *reply, tidegate_error *fault) {
  tg_servers *servers = lookup->redis->servers;
  if (!lookup->confirming && lookup->redis->settings.layout == TG_SENTINEL)
    return read_sentinel(lookup, reply, fault);
  if (lookup->confirming ? tg_reply_may_be_primary(reply)
                         : tg_servers_map(servers, reply, &lookup->seed)) {
    if (lookup->confirming)
      tg_servers_moved(servers, 0, &lookup->candidate);
    lookup->seeds_left = 0;
    return true;
  }
  if (!lookup->confirming && tg_reply_refuses_command(reply)) {
    tg_servers_leave_to(servers, &lookup->seed);
    lookup->seeds_left = 0;
    return true;
  }
  if (reply->kind == TIDEGATE_REPLY_ARRAY)
    tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE, "%s",
                 lookup->confirming ? "it is not a primary" : "it has no map of the slots");
  else
    tg_reply_fault(reply, fault);
  return false;
}

void tg_lookup_fail(tg_lookup *lookup, const tidegate_error *fault) {
  if (lookup->fault.status != TIDEGATE_ERR_CONFIGURATION)
    lookup->fault = *fault;
  tg_servers_seed_failed(lookup->redis->servers, &lookup->seed);
  lookup->confirming = false;
  if (--lookup->seeds_left == 0)
    tg_servers_lost(lookup->redis->servers, &lookup->fault, lookup->by_call);
}
