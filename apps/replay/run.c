/* Puts the traffic through real limiters, on a store whose clock is the requests' own. */
#include "replay/report.h"

#include <stdlib.h>
#include <unistd.h>

#include <tidegate.h>

#include "common/message.h"
#include "common/store.h"
#include "policy/policy.h"
#include "replay/containers.h"
#include "replay/notes.h"
#include "replay/show/show.h"

/* ---- Permits ---- */

/* Under a policy it has an admission, which it owns. Under one rule it has an item and a permit. */
typedef struct replay_holder {
  int64_t end;
  tidegate_admission *admission;
  tidegate_item item;
  tidegate_permit permit;
} replay_holder;

/* Starts zeroed. */
typedef struct replay_holders {
  replay_holder *heap; /* the soonest to end first */
  size_t count, room;
} replay_holders;

static void replay_holders_add(replay_holders *self, replay_holder added) {
  if (!added.admission)
    tidegate_keep_renewed(&added.item, 1, &added.permit);
  self->heap = replay_reserve(self->heap, &self->room, self->count + 1, sizeof *self->heap);
  size_t at = self->count++;
  for (; at > 0 && self->heap[(at - 1) / 2].end > added.end; at = (at - 1) / 2)
    self->heap[at] = self->heap[(at - 1) / 2];
  self->heap[at] = added;
}

static replay_holder take_soonest(replay_holders *self) {
  replay_holder *heap = self->heap, soonest = *heap, last = heap[--self->count];
  size_t at = 0;
  for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
    child += child + 1 < self->count && heap[child + 1].end < heap[child].end;
    if (last.end <= heap[child].end)
      break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return soonest;
}

static bool release(replay_holder *held, tidegate_error *error) {
  if (held->admission) {
    tidegate_admission_end(held->admission);
    return tidegate_admission_perform(held->admission, &(int64_t){0}, error) == TIDEGATE_OK;
  }
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_RELEASE,
                        .items = &held->item,
                        .count = 1,
                        .permit = &held->permit};
  return tidegate_perform(&call, &(tidegate_result){0}, error) == TIDEGATE_OK;
}

/* Releases those that have ended by `now`, and keeps the rest from lapsing. */
static bool replay_holders_advance(replay_holders *self, tidegate_store *store, int64_t now,
                                   tidegate_error *error) {
  bool ok = true;
  while (ok && self->count && self->heap->end <= now) {
    replay_holder ended = take_soonest(self);
    ok = release(&ended, error);
    tidegate_admission_close(ended.admission);
  }
  if (self->count && tidegate_store_is_remote(store))
    tidegate_store_tend(store);
  return ok;
}

static void replay_holders_free(replay_holders *self) {
  while (self->count)
    tidegate_admission_close(self->heap[--self->count].admission);
  free(self->heap);
}

/* ---- The run ---- */

/* Well over what an entry needs, so that no part of the table fills up by chance. */
#define BYTES_PER_ENTRY 160
#define BYTES_PER_RECORD 128
#define LEAST_BYTES (1 << 20)

#define BATCH 64
#define PROGRESS_EVERY 256

typedef struct run {
  replay_report *report;
  size_t index;
  FILE *decisions;
  int64_t now;
  tidegate_store *store;
  tidegate_limiter **limiters; /* the rule's one, or one for each of replay_traffic.limiters */
  size_t limiter_count;
  replay_holders holders;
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

static tidegate_store *open_store(const char *url, size_t bytes, int64_t *now) {
  tidegate_store_options options = {.clock = read_clock,
                                    .notice = tell_warnings,
                                    .context = now,
                                    .max_memory = LEAST_BYTES + bytes,
                                    .one_shot = true,
                                    .isolated = true,
                                    .keeps_no_notes = true};
  return app_store_open(url, &options);
}

bool replay_check_store(const char *url) {
  int64_t now = 0;
  tidegate_store *store = open_store(url, 0, &now);
  tidegate_store_close(store);
  return store != NULL;
}

/* A store takes only as much of this as it needs. */
static size_t most_bytes(const replay_traffic *traffic) {
  size_t bytes = 0;
  for (const replay_scope *scope = traffic->scopes; scope < traffic->scopes + traffic->scope_count;
       scope++) {
    size_t overridden = scope->source ? scope->source->override_count : 0;
    bytes += (scope->keys.count * BYTES_PER_ENTRY + scope->requests.count * BYTES_PER_RECORD) *
             (overridden ? TIDEGATE_MAX_LIMITS : scope->rule.count);
  }
  return bytes;
}

static bool open_limiters(run *pass) {
  const replay_traffic *traffic = pass->report->traffic;
  pass->limiter_count = traffic->settings ? traffic->models.count : 1;
  pass->limiters = replay_array(pass->limiter_count, sizeof(tidegate_limiter *));
  for (uint32_t i = 0; i < pass->limiter_count; i++) {
    tidegate_limiter_options options = {.size = sizeof options};
    tidegate_rule rule = traffic->scopes->rule;
    if (traffic->settings) {
      const config_rule *source = traffic->scopes[traffic->limiters[i].scope].source;
      options.name = source->name;
      options.is_shadow = source->shadow;
      rule = traffic->limiters[i].rule;
    }
    rule = replay_report_rule(pass->report, pass->index, rule);
    pass->limiters[i] = tidegate_limiter_open_rule(pass->store, &rule, &options, &pass->error);
    if (!pass->limiters[i])
      return false;
  }
  return true;
}

static bool fail(run *pass, const char *cause) {
  snprintf(pass->error.message, sizeof pass->error.message, "%.100s: %s",
           tidegate_store_url(pass->store), cause);
  return false;
}

static bool is_real(run *pass, const tidegate_result *result) {
  return !result->degraded ||
         fail(pass, "out of reach, and what on_failure decides is not a replay");
}

static replay_tally *tally_of(const run *pass, size_t scope) {
  return &pass->report->sections[scope].tallies[pass->index];
}

static void record(run *pass, replay_request request, const replay_verdict *verdict) {
  replay_tally_add(tally_of(pass, 0), request, verdict->result->allowed, verdict->result->delay);
  if (pass->decisions)
    replay_decisions_row(pass->decisions, pass->report, pass->index, request, verdict);
}

static int64_t end_of(const run *pass, replay_request request, int64_t delay) {
  request.time += delay;
  return replay_traffic_end(pass->report->traffic, request);
}

static bool decide_one(run *pass, replay_request request, tidegate_result *result) {
  const replay_traffic *traffic = pass->report->traffic;
  replay_bytes key = replay_set_get(&traffic->scopes->keys, request.key);
  replay_demand demand = replay_traffic_demand(traffic, request.demand);
  bool waits = demand.timeout != REPLAY_NO_WAITING;
  tidegate_item item = {*pass->limiters, key.data, key.length, demand.cost};
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_ACQUIRE,
                        .patience = waits ? TIDEGATE_TURN_WITHIN : TIDEGATE_ANY_QUEUE,
                        .timeout = waits ? demand.timeout : 0,
                        .items = &item,
                        .count = 1,
                        .permit = &(tidegate_permit){0}};
  if (tidegate_perform(&call, result, &pass->error) != TIDEGATE_OK)
    return false;
  if (call.permit->id)
    replay_holders_add(&pass->holders, (replay_holder){end_of(pass, request, result->delay),
                                                       .item = item, .permit = *call.permit});
  return true;
}

/* Decides the first request, and with it those that can share its reading of the clock: a batch
 * overlaps their cache misses, or their round trips. Returns how many, or 0 on failure. */
static size_t decide_by_rule(run *pass, const replay_request *requests, size_t most) {
  const replay_traffic *traffic = pass->report->traffic;
  tidegate_request batch[BATCH];
  tidegate_result results[BATCH];
  size_t count = 0;
  for (; count < most && requests[count].time == pass->now; count++) {
    replay_demand demand = replay_traffic_demand(traffic, requests[count].demand);
    if (demand.timeout != REPLAY_NO_WAITING || traffic->has_cap)
      break;
    replay_bytes key = replay_set_get(&traffic->scopes->keys, requests[count].key);
    __builtin_prefetch(key.data);
    batch[count] = (tidegate_request){key.data, key.length, demand.cost};
  }
  if (count > 1) {
    tidegate_status status = tidegate_acquire_batch(*pass->limiters, batch, count, results);
    if (status != TIDEGATE_OK)
      return fail(pass, tidegate_status_message(status));
  } else {
    count = 1;
    if (!decide_one(pass, *requests, results))
      return 0;
  }
  for (size_t i = 0; i < count; i++) {
    if (!is_real(pass, &results[i]))
      return 0;
    record(pass, requests[i], &(replay_verdict){.result = &results[i], .limited = true});
  }
  return count;
}

static size_t scope_of(const replay_traffic *traffic, replay_charge charge) {
  return traffic->limiters[charge.limiter].scope;
}

static bool add_charges(run *pass, replay_demand demand, const replay_charge *charges, size_t count,
                        tidegate_admission *admission) {
  const replay_traffic *traffic = pass->report->traffic;
  policy_match match;
  match.is_denied = demand.is_denied;
  match.is_preflight = demand.is_preflight;
  match.count = count;
  for (size_t i = 0; i < count; i++) {
    const replay_scope *scope = &traffic->scopes[scope_of(traffic, charges[i])];
    replay_bytes key = replay_set_get(&scope->keys, charges[i].key);
    match.items[i] = (policy_item){
        .item = {pass->limiters[charges[i].limiter], key.data, key.length, demand.cost},
        .rule = scope->source,
        .is_by_address = scope->details[charges[i].key].is_by_address};
  }
  return policy_admit(&match, traffic->settings->timeout, admission, &pass->error) == TIDEGATE_OK;
}

/* Adds each charge to its own rule's tally, and the request to that of the whole. */
static bool tally_charges(run *pass, replay_request request, const replay_charge *charges,
                          size_t count, const tidegate_admission *admission) {
  tidegate_summary summary;
  tidegate_admission_summarize(admission, 0, &summary);
  const char *deniers[TIDEGATE_MAX_CHARGES];
  replay_verdict verdict = {.result = &summary.result, .deniers = deniers};
  for (size_t i = 0; i < count; i++) {
    const tidegate_charge *charge = tidegate_admission_get_charge(admission, i);
    const config_rule *rule = charge->context;
    if (charge->status != TIDEGATE_OK)
      return false;
    if (!is_real(pass, &charge->result))
      return false;
    verdict.limited |= !rule->shadow;
    if (charge->outcome == TIDEGATE_DENIED)
      deniers[verdict.denier_count++] = rule->name;
    replay_tally *tally = tally_of(pass, scope_of(pass->report->traffic, charges[i]));
    replay_request own = {request.time, charges[i].key, request.demand};
    if (charge->outcome == TIDEGATE_UNCHARGED)
      replay_requests_add(&tally->refusals, own);
    else
      replay_tally_add(tally, own, charge->result.allowed, charge->result.delay);
  }
  if (tidegate_admission_get_state(admission)->is_blocked)
    deniers[verdict.denier_count++] = "(deny)";
  record(pass, request, &verdict);
  return true;
}

/* A log does not say when a response began, so it counts at once. Permits last until its end. */
static bool respond(run *pass, int status, tidegate_admission *admission) {
  if (!pass->report->traffic->gaps.status)
    tidegate_admission_judge(admission, TIDEGATE_EVERY_CHARGE, TIDEGATE_FAILURE);
  tidegate_admission_respond(
      admission, &(tidegate_response){.size = sizeof(tidegate_response), .status = status});
  return tidegate_admission_perform(admission, &(int64_t){0}, &pass->error) == TIDEGATE_OK;
}

static bool decide_by_policy(run *pass, replay_request request) {
  const replay_traffic *traffic = pass->report->traffic;
  replay_demand demand = replay_traffic_demand(traffic, request.demand);
  replay_charge charges[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = replay_traffic_charges(traffic, request.demand, charges);
  tidegate_admission *admission = replay_need(tidegate_admission_open(pass->store, NULL, 0, NULL));
  const tidegate_admission_state *state = tidegate_admission_get_state(admission);
  int64_t delay = 0;
  bool is_done = add_charges(pass, demand, charges, count, admission) &&
                 tidegate_admission_perform(admission, &delay, &pass->error) == TIDEGATE_OK &&
                 tally_charges(pass, request, charges, count, admission) &&
                 (!state->needs_response || respond(pass, demand.status, admission));
  if (is_done && state->holds_permits)
    replay_holders_add(&pass->holders,
                       (replay_holder){end_of(pass, request, delay), .admission = admission});
  else
    tidegate_admission_close(admission);
  return is_done;
}

static bool decide_all(run *pass) {
  const replay_traffic *traffic = pass->report->traffic;
  const replay_requests *list = &traffic->scopes->requests;
  /* Rows on a terminal show progress themselves, and would be garbled by it. */
  bool quiet = pass->decisions && isatty(fileno(pass->decisions));
  const char *subject = pass->report->run_count == 1
                            ? "the traffic"
                            : tidegate_algorithm_name((tidegate_algorithm)pass->index);
  for (size_t done = 0, shown = 0; done < list->count;) {
    const replay_request *next = &list->items[done];
    size_t left = list->count - done;
    pass->now = next->time;
    if (!replay_holders_advance(&pass->holders, pass->store, pass->now, &pass->error))
      return false;
    size_t count = traffic->settings ? decide_by_policy(pass, *next)
                                     : decide_by_rule(pass, next, left < BATCH ? left : BATCH);
    if (!count)
      return false;
    done += count;
    if (!quiet && done - shown >= PROGRESS_EVERY)
      replay_progress("replaying", subject, shown = done, done, list->count);
  }
  return true;
}

static bool kept_every_key(run *pass) {
  tidegate_stats stats = {.size = sizeof stats};
  return tidegate_store_stats(pass->store, &stats) != TIDEGATE_OK || stats.evictions == 0 ||
         fail(pass, "too small for every key, so the figures would be wrong: raise the URL's "
                    "max_memory, or leave it out");
}

static bool make_run(run *pass, const char *url) {
  pass->store = open_store(url, most_bytes(pass->report->traffic), &pass->now);
  if (!pass->store)
    return false;
  bool done = open_limiters(pass) && decide_all(pass) && kept_every_key(pass);
  replay_progress_clear();
  if (!done && pass->error.status == TIDEGATE_ERR_RULE && pass->report->run_count > 1)
    app_say("--compare cannot make every limit a %s: %s",
            tidegate_algorithm_name((tidegate_algorithm)pass->index), pass->error.message);
  else if (!done)
    app_say("%s", pass->error.message);
  replay_holders_free(&pass->holders);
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
