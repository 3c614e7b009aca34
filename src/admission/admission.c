/* An admission's charges: adding them, keeping their figures, and summing them up. */
#include "admission/admission.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/exact.h"
#include "base/sized.h"
#include "core/decision.h"
#include "local/blocks.h"

tidegate_admission *tidegate_admission_open(tidegate_store *store, const tidegate_client *client,
                                            int64_t timeout, tidegate_error *error) {
  tidegate_admission *self = store && timeout >= 0 ? malloc(sizeof *self) : NULL;
  if (!self) {
    tg_fail_plainly(error, !store        ? TIDEGATE_ERR_ARGUMENT
                           : timeout < 0 ? TIDEGATE_ERR_TIMEOUT
                                         : TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  memset(self, 0, offsetof(tidegate_admission, address));
  self->charges = self->few;
  self->store = store;
  self->timeout = timeout;
  if (client) {
    self->has_client = true;
    memcpy(self->client_key, client->key, sizeof client->key);
    tidegate_admission_check_address(self, client->address);
  }
  return self;
}

void tidegate_admission_check_address(tidegate_admission *self, const char *address) {
  if (!tidegate_store_may_block(self->store))
    return;
  size_t length = strnlen(address, sizeof self->address - 1);
  memcpy(self->address, address, length);
  self->address[length] = '\0';
  self->must_check_address = true;
}

static tidegate_status check_item(const tidegate_admission *self, const tidegate_item *item,
                                  const tidegate_charge_options *options, tidegate_error *error) {
  if (!item->limiter || item->limiter->store != self->store)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the items of one call must be on one store");
  if (self->state.count == TIDEGATE_MAX_CHARGES)
    return tg_fail(error, TIDEGATE_ERR_RULE, "one request may meet at most 64 limits");
  if (item->cost < 0)
    return tg_fail_plainly(error, TIDEGATE_ERR_COST);
  if (options->has_timeout && options->timeout < 0)
    return tg_fail_plainly(error, TIDEGATE_ERR_TIMEOUT);
  return tg_item_check_key(item, false, error);
}

static bool make_room(tidegate_admission *self) {
  if (self->charges != self->few || self->state.count < sizeof self->few / sizeof(tg_charge *))
    return true;
  tg_charge **all = malloc(TIDEGATE_MAX_CHARGES * sizeof(tg_charge *));
  if (all)
    self->charges = memcpy(all, self->few, sizeof self->few);
  return all;
}

/* It has room for the figures of an override. */
static tg_charge *make_charge(const tidegate_item *item, const tidegate_charge_options *options) {
  size_t limits = item->limiter->name_bit ? TIDEGATE_MAX_LIMITS : item->limiter->rule.count;
  tg_charge *charge = malloc(sizeof *charge + limits * sizeof *charge->figures + item->key_length +
                             options->alias_length);
  if (!charge)
    return NULL;
  /* Member by member, since a copy of the whole item would wait for the stores that made it. */
  memset(charge, 0, sizeof *charge);
  charge->view.item.limiter = item->limiter;
  charge->view.item.key_length = item->key_length;
  charge->view.item.cost = charge->due = item->cost;
  charge->view.outcome = TIDEGATE_UNCHARGED;
  charge->view.context = options->context;
  charge->options = *options;
  char *key = (char *)(charge->figures + limits);
  charge->view.item.key = item->key_length ? memcpy(key, item->key, item->key_length) : key;
  if (options->alias)
    charge->options.alias = memcpy(key + item->key_length, options->alias, options->alias_length);
  if (options->is_authorization)
    charge->view.item.key_length =
        tidegate_authorization_key(key, item->key_length, &charge->token);
  return charge;
}

/* Any call meets the block and the override on its own key. But an unlimited key makes no call, a
 * bare token or an alias is not its key, and it is best to know of an override beforehand. */
static void plan_checks(tidegate_admission *self, const tg_charge *charge, uint64_t bit) {
  tidegate_store *store = self->store;
  const tidegate_limiter *limiter = charge->view.item.limiter;
  if (!limiter->name_bit || limiter->options.is_shadow)
    return;
  tidegate_item item = charge->view.item;
  if (charge->options.is_unlimited
          ? store->kind->may_block(store, &item)
          : tg_blocks_may_have(store->blocks ? store->blocks : store, &item))
    self->must_check_key |= bit;
  item.key = (const char *)item.key + charge->token;
  item.key_length -= charge->token;
  if (charge->token && store->kind->may_block(store, &item))
    self->must_check_token |= bit;
  item.key = charge->options.alias;
  item.key_length = charge->options.alias_length;
  if (item.key && store->kind->may_block(store, &item))
    self->must_check_alias |= bit;
}

static void classify(tidegate_admission *self, const tg_charge *charge, uint64_t bit) {
  const tidegate_charge_options *options = &charge->options;
  const tidegate_limiter *limiter = charge->view.item.limiter;
  bool is_shadow = limiter->options.is_shadow;
  if (options->is_unlimited)
    return;
  if (options->only_failures || options->failures) {
    self->only_failures |= bit;
    self->spared |= bit;
    self->state.counts_failures = true;
    if (limiter->failure_counter && !options->is_preflight && !options->waits)
      self->must_check_failures |= bit;
  } else if ((options->is_estimate || tg_limiter_has(limiter, TG_QUOTA)) &&
             !options->is_by_address) {
    /* It would only be refunded, and its denial would tell a stranger what the key has left. */
    if (self->is_refused)
      return;
    self->for_work |= bit;
  }
  self->unjudged |= bit & (self->only_failures | self->for_work);
  self->state.needs_response = self->unjudged;
  self->shadows |= is_shadow ? bit : 0;
  self->waiting_kind |= options->waits && !options->is_preflight ? bit : 0;
  self->pending |= bit;
}

tidegate_status tidegate_admission_add(tidegate_admission *self, tidegate_limiter *limiter,
                                       const void *key, size_t key_length, int64_t cost,
                                       const tidegate_charge_options *given,
                                       tidegate_error *error) {
  tidegate_charge_options options;
  if (!tg_sized_read(&options, sizeof options, given))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "options.size is not set");
  if (!key && !self->has_client)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the key is missing, and there is no client");
  if (!key)
    options.is_by_address = true;
  tidegate_item item = {limiter, key ? key : self->client_key,
                        key ? key_length : strlen(self->client_key), cost};
  tidegate_status status = check_item(self, &item, &options, error);
  if (status != TIDEGATE_OK)
    return status;
  tg_charge *charge = make_room(self) ? make_charge(&item, &options) : NULL;
  if (!charge)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  uint64_t bit = UINT64_C(1) << self->state.count;
  self->charges[self->state.count++] = charge;
  if (self->state.is_blocked)
    return TIDEGATE_OK;
  self->latest = (self->pending ? self->latest : 0) | bit;
  self->state.is_denied = false;
  plan_checks(self, charge, bit);
  classify(self, charge, bit);
  return TIDEGATE_OK;
}

void tg_admission_override(tidegate_admission *self, uint64_t bit, tidegate_limiter *limiter) {
  tg_charge *charge = tg_first_charge(self, bit);
  charge->view.item.limiter = limiter;
  charge->options.is_unlimited = false;
  self->must_check_failures &= ~bit;
  classify(self, charge, bit);
}

void tidegate_admission_set_wake(tidegate_admission *self, void (*wake)(void *context),
                                 void *context, const void *loop) {
  self->wake = wake;
  self->wake_context = context;
  self->loop = loop;
}

/* ---- Calls on the charges ---- */

tidegate_call *tg_admission_write_call(const tidegate_admission *self,
                                       tidegate_admission_step *step, tg_step_purpose purpose,
                                       tidegate_operation operation, uint64_t charges) {
  tg_admission_step *own = (tg_admission_step *)step->opaque;
  size_t count = 0;
  for (uint64_t left = charges; left; left &= left - 1, count++) {
    const tg_charge *charge = tg_first_charge(self, left);
    own->items[count] = charge->view.item;
    own->labels[count] = charge->options.label;
  }
  own->purpose = purpose;
  own->charges = charges;
  own->call = (tidegate_call){.size = sizeof own->call,
                              .operation = operation,
                              .items = own->items,
                              .count = count,
                              .charged_at = TIDEGATE_JUST_NOW,
                              .figures = own->figures,
                              .permit = &own->permit,
                              .labels = own->labels};
  step->action = TIDEGATE_ACTION_CALL;
  step->call = &own->call;
  step->query = NULL;
  return &own->call;
}

void tg_admission_take_figures(tidegate_admission *self, uint64_t charges,
                               const tidegate_result *result, const tidegate_figures *figures) {
  self->call_count++;
  self->decided |= charges;
  if (!(charges & self->shadows))
    self->now = tg_max(self->now, result->now);
  for (uint64_t left = charges; left; left &= left - 1) {
    tg_charge *charge = tg_first_charge(self, left);
    charge->view.result = *result;
    charge->view.result.overridden |= charge->view.item.limiter->base != NULL;
    charge->call = self->call_count;
    for (size_t i = 0; i < charge->view.item.limiter->rule.count; i++)
      charge->figures[i] = *figures++;
  }
}

void tg_admission_set_due(tidegate_admission *self, uint64_t charges, int64_t due) {
  for (uint64_t left = charges; left; left &= left - 1)
    tg_first_charge(self, left)->due = due;
  self->must_correct |= charges;
}

/* ---- What was decided ---- */

const tidegate_admission_state *tidegate_admission_get_state(const tidegate_admission *self) {
  return &self->state;
}

const tidegate_charge *tidegate_admission_get_charge(const tidegate_admission *self,
                                                     size_t number) {
  return number < self->state.count ? &self->charges[number]->view : NULL;
}

/* Time frees no permit, so a cap's figures stand. */
static void let_time_pass(const tidegate_limiter *limiter, int64_t passed,
                          tidegate_figures *figures) {
  for (size_t i = 0; i < limiter->rule.count; i++, figures++) {
    if (limiter->limits[i].family == TG_CAP || figures->next_after == TIDEGATE_NEVER)
      continue;
    figures->reset_after = tg_max(figures->reset_after - passed, 0);
    figures->next_after = tg_max(figures->next_after - passed, 0);
    figures->remaining += !figures->remaining && !figures->next_after;
  }
}

static void sum_up_figures(tidegate_summary *summary) {
  tidegate_result *result = &summary->result;
  const tidegate_figures *figures = summary->figures;
  result->remaining = INT64_MAX;
  result->reset_after = result->next_after = 0;
  for (size_t i = 0; i < summary->count; i++) {
    const tidegate_limiter *limiter = summary->items[i].limiter;
    for (size_t j = 0; j < limiter->rule.count; j++, figures++) {
      const tidegate_limit *limit = figures->limit ? figures->limit : &limiter->rule.limits[j];
      tg_result_include(result, tg_family_of(limit->algorithm), limit->count, figures);
    }
  }
  if (result->banned)
    result->remaining = 0;
}

bool tidegate_admission_summarize(const tidegate_admission *self, uint64_t charges,
                                  tidegate_summary *summary) {
  summary->charges = summary->count = summary->limit_count = 0;
  summary->result = self->state.is_denied ? self->denial : (tidegate_result){.allowed = true};
  /* A call's result covers all its charges, so it cannot stand for some of them. */
  bool is_one_call = !charges || !(self->decided & ~charges);
  if (!charges)
    charges =
        self->state.is_denied ? self->deniers : self->charged & ~self->shadows & ~self->refunded;
  unsigned call = 0;
  for (uint64_t left = charges & self->decided; left; left &= left - 1) {
    const tg_charge *charge = tg_first_charge(self, left);
    const tidegate_result *own = &charge->view.result;
    const tidegate_limiter *limiter = charge->view.item.limiter;
    if (summary->limit_count + limiter->rule.count > TIDEGATE_MAX_CALL_LIMITS)
      break;
    tidegate_figures *figures = summary->figures + summary->limit_count;
    for (size_t i = 0; i < limiter->rule.count; i++)
      figures[i] = charge->figures[i];
    int64_t passed = own->allowed ? self->now - own->now : 0;
    if (passed > 0)
      let_time_pass(limiter, passed, figures);
    is_one_call &= passed <= 0 && (!summary->count || charge->call == call);
    call = charge->call;
    if (!summary->count || summary->result.allowed) {
      bool was_degraded = summary->count && summary->result.degraded;
      summary->result = *own;
      summary->result.degraded |= was_degraded;
      summary->result.now += tg_max(passed, 0);
    }
    summary->items[summary->count++] = charge->view.item;
    summary->limit_count += limiter->rule.count;
    summary->charges |= tg_lowest(left);
  }
  if (!is_one_call)
    sum_up_figures(summary);
  return summary->count || self->state.is_denied;
}

void tidegate_admission_answer(const tidegate_admission *self, tidegate_answer *answer) {
  tidegate_summary summary;
  tidegate_admission_summarize(self, 0, &summary);
  /* With no items this fails, and leaves a bare 200. */
  tidegate_answer_format(summary.items, summary.count, &summary.result, summary.figures, answer);
}
