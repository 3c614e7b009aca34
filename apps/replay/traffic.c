#include "replay/traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/message.h"
#include "common/store.h"
#include "replay/client.h"
#include "replay/format.h"

static const replay_demand usual_demand = {.cost = 1, .timeout = REPLAY_NO_WAITING};

static void start(replay_traffic *traffic, size_t scope_count) {
  *traffic = (replay_traffic){.scope_count = scope_count, .proxies.size = sizeof traffic->proxies};
  traffic->scopes = replay_array(scope_count, sizeof *traffic->scopes);
  replay_set_add(&traffic->demands, &usual_demand, sizeof usual_demand);
}

static tidegate_rule with_ban_last(tidegate_rule rule) {
  for (size_t i = 0; i + 1 < rule.count; i++) {
    tidegate_limit limit = rule.limits[i];
    if (limit.algorithm == TIDEGATE_BAN) {
      rule.limits[i] = rule.limits[i + 1];
      rule.limits[i + 1] = limit;
    }
  }
  return rule;
}

static int64_t duration_of(replay_traffic *traffic, const replay_entry *entry) {
  bool is_known = entry->duration != REPLAY_NO_DURATION;
  traffic->without_duration += traffic->has_cap && !is_known;
  return traffic->has_cap && is_known ? entry->duration : 0;
}

void replay_traffic_for_rule(replay_traffic *traffic, const tidegate_rule *rule) {
  start(traffic, 1);
  traffic->scopes->rule = with_ban_last(*rule);
  traffic->has_cap = config_has_cap(rule);
  traffic->pending_text = replay_array(TIDEGATE_MAX_KEY, 1);
}

bool replay_traffic_for_policy(replay_traffic *traffic, const config *settings) {
  start(traffic, 1 + settings->rule_count);
  traffic->settings = settings;
  traffic->proxies = settings->proxies;
  for (size_t i = 0; i < settings->rule_count; i++) {
    const config_rule *rule = &settings->rules[i];
    traffic->scopes[1 + i] = (replay_scope){.rule = with_ban_last(rule->limit), .source = rule};
    traffic->has_cap |= rule->has_cap && !rule->never_matches;
    traffic->reads_statuses |= rule->failures || rule->has_quota;
  }

  /* Matching needs limiters now, but the real store can be sized only when all has been read. */
  tidegate_store *store =
      app_store_open("memory://", &(tidegate_store_options){.keeps_no_notes = true});
  if (!store)
    return false;
  tidegate_error error;
  traffic->rules = policy_open(settings, store, false, &error);
  tidegate_store_close(store);
  if (!traffic->rules)
    app_say("%s", error.message);
  return traffic->rules != NULL;
}

static void number_pending_keys(replay_traffic *traffic) {
  replay_scope *whole = traffic->scopes;
  uint32_t ids[REPLAY_SET_BATCH];
  size_t count = traffic->pending_count;
  replay_set_add_batch(&whole->keys, traffic->pending, count, ids);
  for (size_t i = 0; i < count; i++)
    whole->requests.items[whole->requests.count - count + i].key = ids[i];
  traffic->pending_count = traffic->pending_length = 0;
}

static bool add_to_rule(replay_traffic *traffic, const replay_entry *entry, replay_cause *cause) {
  tidegate_client space;
  replay_bytes key;
  if (!replay_client_key(&traffic->proxies, entry, &space, &key, cause))
    return false;
  if (entry->forwarded_for.length)
    replay_gaps_observe_peer(&traffic->gaps, entry, key);
  if (traffic->pending_count == REPLAY_SET_BATCH ||
      traffic->pending_length + key.length > TIDEGATE_MAX_KEY)
    number_pending_keys(traffic);
  key.data = memcpy(traffic->pending_text + traffic->pending_length, key.data, key.length);
  traffic->pending[traffic->pending_count++] = key;
  traffic->pending_length += key.length;

  replay_request request = {.time = entry->time};
  replay_demand demand = {
      .cost = entry->cost, .timeout = entry->timeout, .duration = duration_of(traffic, entry)};
  if (memcmp(&demand, &usual_demand, sizeof demand) != 0)
    request.demand = replay_set_add(&traffic->demands, &demand, sizeof demand);
  replay_requests *all = &traffic->scopes->requests;
  replay_requests_add(all, request);
  if (traffic->routes && entry->is_address) {
    number_pending_keys(traffic);
    replay_routes_add(traffic->routes, entry, all->items[all->count - 1].key);
  }
  return true;
}

static uint32_t add_limiter(replay_traffic *traffic, const policy_item *item, size_t scope) {
  uint32_t known = traffic->models.count;
  uint32_t id = replay_set_add(&traffic->models, &item->item.limiter, sizeof(tidegate_limiter *));
  if (id < known)
    return id;
  traffic->limiters = replay_reserve(traffic->limiters, &traffic->limiter_room, (size_t)id + 1,
                                     sizeof *traffic->limiters);
  traffic->limiters[id] = (replay_limiter){scope, item->tier != NULL, item->rule->limit};
  /* A limiter's own rule has its burst filled in, which would then hold under every algorithm. */
  if (item->tier)
    tidegate_rule_parse(item->tier->limit, TIDEGATE_TOKEN_BUCKET, &traffic->limiters[id].rule,
                        NULL);
  return id;
}

static replay_charge add_charge(replay_traffic *traffic, const policy_item *item, uint32_t client) {
  const tidegate_item *found = &item->item;
  size_t index = 1 + (size_t)(item->rule - traffic->settings->rules);
  replay_scope *scope = &traffic->scopes[index];
  uint32_t known = scope->keys.count;
  replay_charge charge = {add_limiter(traffic, item, index),
                          replay_set_add(&scope->keys, found->key, found->key_length)};
  if (charge.key == known) {
    scope->details = replay_reserve(scope->details, &scope->detail_room, scope->keys.count,
                                    sizeof *scope->details);
    scope->details[charge.key] =
        (replay_key){client, charge.limiter, item->label, item->is_by_address};
  }
  return charge;
}

static bool add_to_policy(replay_traffic *traffic, const replay_entry *entry, replay_cause *cause) {
  tidegate_client client;
  if (!replay_client_find(&traffic->proxies, entry, &client, cause))
    return false;
  policy_request http = entry->http;
  http.client = &client;
  policy_match *match = &traffic->match;
  tidegate_error error;
  if (policy_match_request(traffic->rules, &http, match, &error) != TIDEGATE_OK)
    return replay_refuse(cause, error.message);
  replay_gaps_observe(&traffic->gaps, entry);
  if (entry->forwarded_for.length)
    replay_gaps_observe_peer(&traffic->gaps, entry, (replay_bytes){client.key, strlen(client.key)});
  const tidegate_networks *proxies = traffic->proxies.trusted;
  traffic->gaps.from_proxies += proxies && tidegate_networks_contain(proxies, client.address);
  traffic->exempt += match->standing.is_exempt;
  traffic->listed += match->is_denied;
  if (match->is_denied)
    replay_set_add(&traffic->listed_clients, client.key, strlen(client.key));

  struct {
    replay_demand demand;
    replay_charge charges[TIDEGATE_MAX_CALL_LIMITS];
  } asked;
  asked.demand = (replay_demand){entry->cost,
                                 REPLAY_NO_WAITING,
                                 duration_of(traffic, entry),
                                 traffic->reads_statuses ? entry->status : 0,
                                 match->is_denied,
                                 match->is_preflight};
  replay_scope *whole = traffic->scopes;
  uint32_t key = replay_set_add(&whole->keys, client.key, strlen(client.key));
  size_t count = 0;
  for (const policy_item *item = match->items; item < match->items + match->count; item++)
    if (!item->is_unlimited)
      asked.charges[count++] = add_charge(traffic, item, key);
  uint32_t demand = replay_set_add(&traffic->demands, &asked,
                                   sizeof asked.demand + count * sizeof *asked.charges);

  replay_requests_add(&whole->requests, (replay_request){entry->time, key, demand});
  for (size_t i = 0; i < count; i++)
    replay_requests_add(
        &traffic->scopes[traffic->limiters[asked.charges[i].limiter].scope].requests,
        (replay_request){entry->time, asked.charges[i].key, demand});
  return true;
}

bool replay_traffic_add(void *context, const replay_entry *entry, replay_cause *cause) {
  replay_traffic *traffic = context;
  traffic->has_costs |= entry->cost != 1;
  return (traffic->settings ? add_to_policy : add_to_rule)(traffic, entry, cause);
}

bool replay_traffic_finish(replay_traffic *traffic, int64_t tick, replay_notes *notes) {
  number_pending_keys(traffic);
  bool coarse = false;
  for (size_t i = 0; i < traffic->scope_count; i++) {
    replay_scope *scope = &traffic->scopes[i];
    replay_requests_sort(&scope->requests);
    if (scope->requests.count && !coarse)
      coarse = replay_gaps_note_clock(&scope->rule, tick, notes);
  }
  const replay_requests *all = &traffic->scopes->requests;
  replay_gaps_note_span(all->items[0].time, all->items[all->count - 1].time, notes);
  replay_gaps_note_peers(&traffic->gaps, all->count, notes);
  if (traffic->settings)
    replay_gaps_note(&traffic->gaps, traffic->settings, notes);
  static const char remedy[] =
      "name their field with --duration, or give --format a format with request times";
  if (traffic->without_duration == all->count && traffic->scopes->rule.count == 1) {
    app_say("a cap needs to know how long requests last, and the input has no durations: %s",
            remedy);
    return false;
  }
  if (traffic->without_duration)
    replay_note(notes, "there is no duration for %s, which therefore fill no cap: %s",
                replay_counted(traffic->without_duration, "request").text, remedy);
  return true;
}

size_t replay_traffic_charges(const replay_traffic *traffic, uint32_t demand,
                              replay_charge charges[TIDEGATE_MAX_CALL_LIMITS]) {
  replay_bytes asked = replay_set_get(&traffic->demands, demand);
  size_t size = asked.length - sizeof(replay_demand);
  memcpy(charges, asked.data + sizeof(replay_demand), size);
  return size / sizeof *charges;
}

/* The name of a header, cookie or parameter whose value is in the key and may be a credential, or
 * NULL. */
static const char *secret_part(const config_rule *rule, replay_bytes key) {
  if (rule->part_count == 1 && key.length > 3 && memcmp(key.data, "ip:", 3) == 0)
    return NULL;
  for (const config_key_part *part = rule->parts; part < rule->parts + rule->part_count; part++)
    if (part->source == CONFIG_KEY_COOKIE || part->source == CONFIG_KEY_QUERY ||
        (part->source == CONFIG_KEY_HEADER && strcasecmp(part->name, "User-Agent") != 0))
      return part->name;
  return NULL;
}

char *replay_traffic_label(const replay_traffic *traffic, const replay_scope *scope, uint32_t key) {
  replay_bytes text = replay_set_get(&scope->keys, key);
  if (scope->source && scope->details[key].label)
    return replay_printable(scope->details[key].label, strlen(scope->details[key].label));
  if (!text.length)
    return replay_need(strdup(scope->source || scope->keys.count == 1 ? "(everyone)" : "(empty)"));
  const char *secret = scope->source ? secret_part(scope->source, text) : NULL;
  if (!secret)
    return replay_printable(text.data, text.length);

  char label[256];
  replay_bytes client = replay_set_get(&traffic->scopes->keys, scope->details[key].client);
  snprintf(label, sizeof label, "%.64s #%" PRIu32 " from %.*s", secret, key + 1, (int)client.length,
           client.data);
  return replay_printable(label, strlen(label));
}

void replay_traffic_free(replay_traffic *traffic) {
  replay_set_free(&traffic->sources);
  for (size_t i = 0; i < traffic->scope_count; i++) {
    replay_set_free(&traffic->scopes[i].keys);
    replay_requests_free(&traffic->scopes[i].requests);
    free(traffic->scopes[i].details);
  }
  free(traffic->scopes);
  free(traffic->pending_text);
  replay_set_free(&traffic->demands);
  replay_set_free(&traffic->models);
  replay_set_free(&traffic->listed_clients);
  free(traffic->limiters);
  replay_gaps_free(&traffic->gaps);
  policy_match_release(&traffic->match);
  policy_close(traffic->rules);
}
