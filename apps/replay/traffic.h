/* The requests that were read, and which rules each of them meets. */
#ifndef REPLAY_TRAFFIC_H
#define REPLAY_TRAFFIC_H

#include <string.h>

#include "replay/gaps.h"
#include "replay/notes.h"
#include "replay/read/entry.h"
#include "replay/routes.h"

/* A key of one of a policy's rules, as it was first met. */
typedef struct replay_key {
  uint32_t client;   /* in the whole's keys */
  uint32_t limiter;  /* an index in replay_traffic.limiters */
  const char *label; /* from a file of keys, or NULL */
  bool is_by_address;
} replay_key;

/* The part of the traffic that one rule sees, under that rule's keys. */
typedef struct replay_scope {
  tidegate_rule rule; /* with any ban last. Of no limits, for the whole of a policy's traffic */
  const config_rule *source; /* NULL for the whole traffic */
  replay_set keys;
  replay_requests requests;
  replay_key *details; /* with a source */
  size_t detail_room;
} replay_scope;

/* What a request asks for. In the set, its charges follow it. */
typedef struct replay_demand {
  int64_t cost, timeout;
  int64_t duration;                /* 0 unless there is a cap */
  int32_t status;                  /* 0 unless some rule depends on it */
  int16_t is_denied, is_preflight; /* as in policy_match */
} replay_demand;

/* One of a policy's rules that a request meets. */
typedef struct replay_charge {
  uint32_t limiter; /* an index in replay_traffic.limiters */
  uint32_t key;     /* an id in the keys of that limiter's scope */
} replay_charge;

/* A rule's own limits, or those of one of its overrides. */
typedef struct replay_limiter {
  size_t scope;
  bool is_override;   /* or a plan */
  tidegate_rule rule; /* as written, since a default burst depends on the algorithm */
} replay_limiter;

typedef struct replay_traffic {
  /* The first has every request, by client. A policy adds one for each of its rules. */
  replay_scope *scopes;
  size_t scope_count;
  replay_set demands; /* so that a request need only hold an id */
  tidegate_proxy_options proxies;
  bool has_cap, reads_statuses;
  bool has_costs;            /* other than 1 */
  uint64_t without_duration; /* requests, if it has */
  replay_gaps gaps;
  uint64_t unreadable; /* lines of the input */
  replay_set sources;  /* of replay_source */

  /* For a rule only: the keys of the last requests, which have no ids yet. */
  replay_bytes pending[REPLAY_SET_BATCH];
  size_t pending_count, pending_length;
  char *pending_text;
  replay_routes *routes; /* that are to be filled in, or NULL */

  /* For a policy only. */
  const config *settings;
  policy *rules;
  policy_match match;
  replay_set models;        /* the limiters of `rules` that were met, which are never charged */
  replay_limiter *limiters; /* what each of those stands for */
  size_t limiter_room;
  uint64_t exempt;
  uint64_t listed; /* requests that the file's `deny` refuses */
  replay_set listed_clients;
} replay_traffic;

void replay_traffic_for_rule(replay_traffic *traffic, const tidegate_rule *rule);

/* `settings` must outlive the traffic. Returns false after printing an error. Either way, free the
 * traffic afterwards. */
bool replay_traffic_for_policy(replay_traffic *traffic, const config *settings);

/* For replay_input.add. */
bool replay_traffic_add(void *context, const replay_entry *entry, replay_cause *cause);

/* Puts the requests in order, and notes where the input falls short of what the rules need. `tick`
 * is that of the input's clock. Returns false after printing that there is nothing to go by. */
bool replay_traffic_finish(replay_traffic *traffic, int64_t tick, replay_notes *notes);

static inline replay_demand replay_traffic_demand(const replay_traffic *traffic, uint32_t id) {
  replay_demand demand;
  memcpy(&demand, replay_set_get(&traffic->demands, id).data, sizeof demand);
  return demand;
}

static inline int64_t replay_traffic_end(const replay_traffic *traffic, replay_request request) {
  int64_t duration = replay_traffic_demand(traffic, request.demand).duration;
  return duration > INT64_MAX - request.time ? INT64_MAX : request.time + duration;
}

/* Returns how many there are. */
size_t replay_traffic_charges(const replay_traffic *traffic, uint32_t demand,
                              replay_charge charges[TIDEGATE_MAX_CALL_LIMITS]);

/* A printable name for a key, which gives away no header or cookie. The caller frees it. */
char *replay_traffic_label(const replay_traffic *traffic, const replay_scope *scope, uint32_t key);

void replay_traffic_free(replay_traffic *traffic);

#endif
