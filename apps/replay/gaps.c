#include "replay/gaps.h"

#include <inttypes.h>
#include <string.h>

#include "replay/client.h"
#include "replay/format.h"

void replay_gaps_observe(replay_gaps *gaps, const replay_entry *entry) {
  gaps->method |= entry->http.method != NULL;
  gaps->host |= entry->http.host != NULL;
  gaps->path |= entry->http.target != NULL;
  gaps->status |= entry->status != 0;
  gaps->timeout |= entry->timeout != REPLAY_NO_WAITING;
  for (size_t i = 0; i < entry->http.header_count; i++) {
    const char *name = entry->http.headers[i].name;
    replay_set_add(&gaps->header_names, name, strlen(name) + 1);
  }
}

static bool has_header(const replay_gaps *gaps, const char *name) {
  for (uint32_t i = 0; i < gaps->header_names.count; i++)
    if (tidegate_header_is(replay_set_get(&gaps->header_names, i).data, name))
      return true;
  return false;
}

/* Something that the rule matches on and no request has, or NULL. */
static const char *missing_condition(const replay_gaps *gaps, const config_rule *rule) {
  for (size_t i = 0; i < rule->match.header_count; i++)
    if (!has_header(gaps, rule->match.headers[i].name))
      return rule->match.headers[i].name;
  return rule->match.hosts.count && !gaps->host       ? "the host"
         : rule->match.paths.count && !gaps->path     ? "the path"
         : rule->match.methods.count && !gaps->method ? "the method"
                                                      : NULL;
}

static const char *missing_key_part(const replay_gaps *gaps, const config_rule *rule) {
  for (const config_key_part *part = rule->parts; part < rule->parts + rule->part_count; part++) {
    if ((part->source == CONFIG_KEY_PATH || part->source == CONFIG_KEY_QUERY) && !gaps->path)
      return "the path";
    if (part->source == CONFIG_KEY_HEADER && !has_header(gaps, part->name) &&
        !(gaps->host && tidegate_header_is(part->name, "Host")))
      return part->name;
    if (part->source == CONFIG_KEY_COOKIE && !has_header(gaps, "Cookie"))
      return "a cookie";
  }
  return NULL;
}

void replay_gaps_note(const replay_gaps *gaps, const config *settings, replay_notes *notes) {
  for (size_t i = 0; i < settings->rule_count; i++) {
    const config_rule *rule = &settings->rules[i];
    const char *condition = missing_condition(gaps, rule), *part = missing_key_part(gaps, rule);
    if (condition)
      replay_note(notes, "rule %s matches on %s, which the input does not have, so it met nothing",
                  rule->name, condition);
    else if (part)
      replay_note(notes,
                  "rule %s is keyed by %s, which the input does not have, so the client's address "
                  "stands in for it",
                  rule->name, part);
    if (rule->failures && !gaps->status)
      replay_note(notes,
                  "rule %s counts failures, but the input has no statuses, so every request counts",
                  rule->name);
  }
  if (gaps->from_proxies)
    replay_note(notes,
                "%s came from trusted_proxies with no client beyond: if the log has a balancer's "
                "address in place of its clients', they all share one allowance here",
                replay_counted(gaps->from_proxies, "request").text);
  if (gaps->timeout)
    replay_note(notes, "the timeout column is not used: a policy has a timeout of its own");
}

void replay_gaps_observe_peer(replay_gaps *gaps, const replay_entry *entry, replay_bytes key) {
  if (replay_client_may_be_proxy(entry, key) && !gaps->forwarded++)
    memcpy(gaps->forwarder, key.data, key.length);
}

/* A few clients of any site come through proxies of their own. */
void replay_gaps_note_peers(const replay_gaps *gaps, size_t requests, replay_notes *notes) {
  if (20 * gaps->forwarded >= requests)
    replay_note(notes,
                "the X-Forwarded-For of %s was not used. If %s is your load balancer, all its "
                "clients count as one here: give its address or range to --trusted-proxies",
                replay_counted(gaps->forwarded, "request").text, gaps->forwarder);
}

void replay_gaps_free(replay_gaps *gaps) {
  replay_set_free(&gaps->header_names);
}

bool replay_gaps_note_clock(const tidegate_rule *rule, int64_t tick, replay_notes *notes) {
  for (const tidegate_limit *limit = rule->limits; limit < rule->limits + rule->count; limit++) {
    if (tick > 1 && limit->algorithm < TIDEGATE_ALGORITHMS && limit->count > limit->window / tick) {
      replay_note(notes,
                  "the input's clock ticks every %s, which is coarser than the interval of "
                  "%" PRId64 "/%s: requests within a tick look simultaneous, so more may be denied "
                  "or delayed here than in real traffic",
                  replay_period(tick).text, limit->count, replay_period(limit->window).text);
      return true;
    }
  }
  return false;
}

void replay_gaps_note_span(int64_t first, int64_t last, replay_notes *notes) {
  /* The numbers that spreadsheets give to the first days of 2000 and 2100. */
  if (first >= 36526 * TIDEGATE_SECOND && last < 73051 * TIDEGATE_SECOND)
    replay_note(notes, "the times were read as seconds, and all fall on 1970-01-01: if they are a "
                       "spreadsheet's day numbers, save them as ISO 8601 instead");
}
