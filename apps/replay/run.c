#include "replay/run.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/message.h"
#include "common/store.h"
#include "replay/progress.h"
#include "replay/show/decisions.h"

/* Well over what an entry needs, so that no part of the table fills up by chance. */
#define BYTES_PER_ENTRY 80
#define LEAST_BYTES (1 << 20)

typedef struct run {
  replay_report *report;
  size_t index;
  FILE *decisions;
  int64_t now;
  tidegate_store *store;
  tidegate_limiter **limiters; /* the rule's one, or one for each of replay_traffic.limiters */
  size_t limiter_count;
  tidegate_error error;
} run;

static int64_t read_clock(void *context) {
  return *(const int64_t *)context;
}

/* An outage ends the run, with a message of its own. */
static void tell_warnings(void *context, tidegate_notice kind, const char *message) {
  if (kind == TIDEGATE_NOTICE_WARNING)
    app_store_notice(context, kind, message);
}

static tidegate_store *open_store(const char *url, size_t entries, int64_t *now) {
  tidegate_store_options options = {.clock = read_clock,
                                    .notice = tell_warnings,
                                    .context = now,
                                    .max_memory = LEAST_BYTES + BYTES_PER_ENTRY * entries,
                                    .one_shot = true,
                                    .isolated = true};
  return app_store_open(url, &options);
}

bool replay_check_store(const char *url) {
  int64_t now = 0;
  tidegate_store *store = open_store(url, 0, &now);
  tidegate_store_close(store);
  return store != NULL;
}

static size_t count_entries(const replay_traffic *traffic) {
  size_t entries = 0;
  for (const replay_scope *scope = traffic->scopes; scope < traffic->scopes + traffic->scope_count;
       scope++) {
    size_t overridden = scope->source ? scope->source->override_count : 0;
    entries += scope->keys.count * scope->rule.count + overridden * TIDEGATE_MAX_LIMITS;
  }
  return entries;
}

static bool open_limiters(run *pass) {
  const replay_traffic *traffic = pass->report->traffic;
  pass->limiter_count = traffic->settings ? traffic->models.count : 1;
  pass->limiters = replay_array(pass->limiter_count, sizeof(tidegate_limiter *));
  for (uint32_t i = 0; i < pass->limiter_count; i++) {
    tidegate_limiter_options options = {.size = sizeof options};
    tidegate_rule rule = traffic->scopes->rule;
    if (traffic->settings) {
      options.name = traffic->scopes[traffic->limiters[i].scope].source->name;
      rule = traffic->limiters[i].rule;
    }
    rule = replay_report_rule(pass->report, pass->index, rule);
    pass->limiters[i] = tidegate_limiter_open_rule(pass->store, &rule, &options, &pass->error);
    if (!pass->limiters[i])
      return false;
  }
  return true;
}

static bool is_real(run *pass, tidegate_status status, const tidegate_result *result) {
  if (status == TIDEGATE_OK && result->degraded)
    snprintf(pass->error.message, sizeof pass->error.message,
             "%s is out of reach, and what its outage policy decides is not a replay",
             tidegate_store_url(pass->store));
  return status == TIDEGATE_OK && !result->degraded;
}

static replay_tally *tally_of(const run *pass, size_t scope) {
  return &pass->report->sections[scope].tallies[pass->index];
}

static bool decide_by_rule(run *pass, replay_request request, replay_verdict *verdict) {
  const replay_traffic *traffic = pass->report->traffic;
  replay_bytes key = replay_set_get(&traffic->scopes->keys, request.key);
  replay_terms terms = replay_traffic_terms(traffic, request.terms);
  bool waits = terms.timeout != REPLAY_NO_WAITING;
  tidegate_item item = {*pass->limiters, key.data, key.length, terms.cost};
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_ACQUIRE,
                        .patience = waits ? TIDEGATE_TURN_WITHIN : TIDEGATE_ANY_QUEUE,
                        .timeout = waits ? terms.timeout : 0,
                        .items = &item,
                        .count = 1};
  verdict->limited = true;
  return is_real(pass, tidegate_perform(&call, &verdict->result, &pass->error), &verdict->result);
}

/* Decides the charges together, as rules that may deny, and adds each to its own rule's tally. */
static bool decide_charges(run *pass, replay_request request, const replay_charge *charges,
                           size_t count, replay_verdict *verdict) {
  const replay_traffic *traffic = pass->report->traffic;
  size_t scopes[TIDEGATE_MAX_CALL_LIMITS];
  policy_match match;
  match.count = match.enforced = count;
  for (size_t i = 0; i < count; i++) {
    scopes[i] = traffic->limiters[charges[i].limiter].scope;
    replay_bytes key = replay_set_get(&traffic->scopes[scopes[i]].keys, charges[i].key);
    match.items[i] = (tidegate_item){pass->limiters[charges[i].limiter], key.data, key.length,
                                     replay_traffic_terms(traffic, request.terms).cost};
  }
  policy_decision decision;
  if (!is_real(pass, policy_decide(traffic->rules, &match, &decision, &pass->error),
               &decision.result))
    return false;

  verdict->result = decision.result;
  verdict->limited = count > 0;
  verdict->denier_count = 0;
  for (size_t i = 0; i < count; i++) {
    request.key = charges[i].key;
    if (decision.outcomes[i] == POLICY_DENIED)
      verdict->deniers[verdict->denier_count++] = traffic->scopes[scopes[i]].source->name;
    if (decision.outcomes[i] != POLICY_UNCHARGED)
      replay_tally_add(tally_of(pass, scopes[i]), request, decision.result.allowed,
                       decision.result.delay);
  }
  return true;
}

/* Shadow rules are decided one by one, because the policy keeps quiet about their delays and their
 * failures, and a replay needs both. */
static bool decide_by_policy(run *pass, replay_request request, replay_verdict *verdict) {
  const replay_traffic *traffic = pass->report->traffic;
  replay_charge charges[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = replay_traffic_charges(traffic, request.terms, charges), enforced = 0;
  while (enforced < count &&
         !traffic->scopes[traffic->limiters[charges[enforced].limiter].scope].source->shadow)
    enforced++;
  if (!decide_charges(pass, request, charges, enforced, verdict))
    return false;
  replay_verdict shadow;
  for (size_t i = enforced; i < count && verdict->result.allowed; i++)
    if (!decide_charges(pass, request, &charges[i], 1, &shadow))
      return false;
  return true;
}

static bool decide_all(run *pass) {
  const replay_traffic *traffic = pass->report->traffic;
  const replay_requests *list = &traffic->scopes->requests;
  size_t progress_every = tidegate_store_is_remote(pass->store) ? 64 : 16384;
  const char *subject = pass->report->run_count == 1
                            ? "the traffic"
                            : tidegate_algorithm_name((tidegate_algorithm)pass->index);
  replay_verdict verdict;
  for (size_t i = 0; i < list->count; i++) {
    replay_request request = list->items[i];
    pass->now = request.time;
    if (!(traffic->settings ? decide_by_policy : decide_by_rule)(pass, request, &verdict))
      return false;
    replay_tally_add(tally_of(pass, 0), request, verdict.result.allowed, verdict.result.delay);
    if (pass->decisions)
      replay_decisions_row(pass->decisions, pass->report, pass->index, request, &verdict);
    if ((i + 1) & (progress_every - 1))
      continue;
    /* The rows themselves show progress, and would be garbled by it. */
    if (!pass->decisions || !isatty(fileno(pass->decisions)))
      replay_progress("replaying", subject, i + 1, i + 1, list->count);
  }
  return true;
}

static bool kept_every_key(run *pass) {
  tidegate_stats stats = {.size = sizeof stats};
  if (tidegate_store_stats(pass->store, &stats) != TIDEGATE_OK || stats.evictions == 0)
    return true;
  snprintf(pass->error.message, sizeof pass->error.message,
           "the store was too small for every key, so the figures would be wrong: raise the "
           "URL's max_memory, or leave it out");
  return false;
}

static bool make_run(run *pass, const char *url) {
  pass->store = open_store(url, count_entries(pass->report->traffic), &pass->now);
  if (!pass->store)
    return false;
  bool done = open_limiters(pass) && decide_all(pass) && kept_every_key(pass);
  replay_progress_clear();
  if (!done)
    app_say("%s", pass->error.message);
  for (size_t i = 0; i < pass->limiter_count; i++)
    tidegate_limiter_close(pass->limiters[i]);
  free(pass->limiters);
  tidegate_store_close(pass->store);
  return done;
}

bool replay_run(replay_report *report, const char *url, FILE *decisions) {
  if (decisions)
    replay_decisions_header(decisions, report);
  for (size_t i = 0; i < report->run_count; i++) {
    run pass = {.report = report, .index = i, .decisions = decisions};
    if (!make_run(&pass, url))
      return false;
    replay_report_measure(report, i);
  }
  return true;
}
