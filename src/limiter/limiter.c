#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/sized.h"
#include "core/bucket.h"
#include "local/local.h"
#include "rule/scan.h"
#include "store/identity.h"
#include "store/registry.h"

/* Seeds have a secret of their own, so that no key can be chosen to cancel one. `scope` is that of
 * the store for which this one is the fallback, or 0. */
static tg_secret seed_secret(const tidegate_store *store, uint64_t scope) {
  tg_secret secret = store->table ? store->table->secret : (tg_secret){{0}};
  secret.words[0] = ~secret.words[0];
  if (store->prefix && *store->prefix)
    secret.words[1] = tg_siphash(&secret, store->prefix, strlen(store->prefix));
  if (scope)
    secret.words[0] = tg_siphash(&secret, &scope, sizeof scope);
  return secret;
}

static uint64_t seed_of(const tidegate_limiter *limiter, size_t index, tg_identity_form form,
                        const tg_secret *secret) {
  unsigned char identity[TG_MAX_IDENTITY];
  return tg_siphash(secret, identity, tg_limiter_identity(limiter, index, form, identity));
}

static void set_seeds(tidegate_limiter *limiter, uint64_t scope) {
  tg_secret secret = seed_secret(limiter->store, scope);
  for (size_t i = 0; i < limiter->rule.count; i++) {
    tg_family family = limiter->limits[i].family;
    uint64_t old = seed_of(limiter, i, TG_OLD_IDENTITY, &secret);
    bool has_former = family == TG_QUOTA && tg_identity_has_changed(limiter, i) && !scope &&
                      limiter->store->table && limiter->store->table->region.path;
    limiter->seeds[i] =
        (tg_seeds){seed_of(limiter, i, TG_PRESENT_IDENTITY, &secret),
                   family == TG_BUCKET || family == TG_WINDOW ? old : 0, has_former ? old : 0,
                   (uint32_t)seed_of(limiter, i, TG_CLASS_IDENTITY, &secret)};
  }
}

static tidegate_status set_limits(tidegate_limiter *limiter, const tidegate_rule *rule,
                                  tidegate_error *error) {
  limiter->rule.count = rule->count;
  limiter->most_cost = INT64_MAX;
  for (size_t i = 0; i < rule->count; i++) {
    const tidegate_limit *limit = &rule->limits[i];
    const tg_zone *zone = NULL;
    tidegate_status status = limit->algorithm == TIDEGATE_CALENDAR_QUOTA
                                 ? tg_zone_find(limit->calendar.zone, &zone, error)
                                 : TIDEGATE_OK;
    if (status != TIDEGATE_OK)
      return status;
    limiter->rule.limits[i] = *limit;
    limiter->rule.limits[i].burst = tg_limit_burst(limit);
    limiter->limits[i] = tg_limit_prepare(limit, zone);
    if (limiter->limits[i].family == TG_BUCKET && tg_identity_is_by_name(limiter))
      limiter->limits[i].mark = tg_bucket_mark(limit->count);
    limiter->most_cost = tg_min(limiter->most_cost, limiter->limits[i].most_cost);
    limiter->families |= 1U << limiter->limits[i].family;
  }
  return TIDEGATE_OK;
}

static void set_header_name(tg_header_name *shown, const char *name) {
  for (name = *name ? name : "default"; *name && shown->length < TG_MOST_HEADER_NAME; name++)
    shown->text[shown->length++] =
        (char)(*name >= ' ' && *name <= '~' && *name != '"' && *name != '\\' ? *name : '_');
}

/* Returns the copy, and moves `space` past it. */
static const char *copy_text(char **space, const char *text, size_t most) {
  size_t length = strnlen(text, most);
  *space += length + 1;
  return memcpy(*space - length - 1, text, length);
}

static tidegate_limiter *open_in_scope(tidegate_store *store, const tidegate_rule *rule,
                                       const tidegate_limiter_options *options, uint64_t scope,
                                       bool is_failure_counter, tidegate_error *error) {
  tidegate_limiter *limiter = calloc(1, sizeof *limiter + strlen(options->name) +
                                            strlen(options->title) + strlen(options->key_kind) + 3);
  if (!limiter) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  char *space = limiter->name;
  limiter->options = *options;
  limiter->options.name = copy_text(&space, options->name, TIDEGATE_MAX_NAME);
  limiter->options.title = copy_text(&space, options->title, TG_MOST_SHOWN);
  limiter->options.key_kind = copy_text(&space, options->key_kind, TG_MOST_SHOWN);
  limiter->on_failure = store->on_failure;
  tg_on_failure_parse(options->on_failure, &limiter->on_failure);
  limiter->options.on_failure = NULL;
  set_header_name(&limiter->header_name, limiter->name);
  atomic_fetch_add(&store->references, 1);
  limiter->store = store;
  limiter->is_failure_counter = is_failure_counter;
  tidegate_store *fallback = store->options.fallback;
  if (set_limits(limiter, rule, error) != TIDEGATE_OK ||
      (fallback &&
       !(limiter->fallback = open_in_scope(fallback, rule, options, scope + store->scope,
                                           is_failure_counter, error)))) {
    tidegate_limiter_close(limiter);
    return NULL;
  }
  set_seeds(limiter, scope);
  if (*limiter->name && !scope && !is_failure_counter && !store->options.keeps_no_notes)
    tg_registry_prepare(limiter);
  tg_local_choose_path(limiter);
  return limiter;
}

static bool open_failure_counter(tidegate_limiter *limiter, const tidegate_limiter_options *options,
                                 tidegate_error *error) {
  tidegate_rule rates = {0};
  for (size_t i = 0; i < limiter->rule.count; i++)
    if (tg_is_rate(limiter->limits[i].family))
      rates.limits[rates.count++] = limiter->rule.limits[i];
  limiter->failure_counter = open_in_scope(limiter->store, &rates, options, 0, true, error);
  return limiter->failure_counter;
}

static tidegate_status check(const tidegate_store *store, const tidegate_rule *rule,
                             const char *name, tidegate_error *error) {
  if (!store || !rule)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the %s is missing", store ? "rule" : "store");
  if (strlen(name) > TIDEGATE_MAX_NAME)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the name is over %d bytes", TIDEGATE_MAX_NAME);
  if (rule->count < 1 || rule->count > TIDEGATE_MAX_LIMITS)
    return tg_fail(error, TIDEGATE_ERR_RULE, "a rule has one to eight limits");
  const char *fault = NULL;
  for (size_t i = 0; !fault && i < rule->count; i++)
    fault = tg_limit_fault(rule, i);
  fault = fault ? fault : tg_rule_fault(rule);
  return fault ? tg_fail(error, TIDEGATE_ERR_RULE, "bad limit: %s", fault) : TIDEGATE_OK;
}

static bool read_options(tidegate_limiter_options *own, const tidegate_limiter_options *given,
                         tidegate_error *error) {
  bool is_sized = tg_sized_read(own, sizeof *own, given);
  bool is_valid =
      (unsigned)own->showing <= TIDEGATE_SHOW_NOTHING && tg_ipv6_prefix(own->ipv6_prefix) > 0;
  if (!is_sized || !is_valid)
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT,
                 is_sized ? "options.showing or ipv6_prefix is out of range"
                          : "options.size is not set");
  else if (!(is_valid = tg_on_failure_parse(own->on_failure, &(tg_on_failure){0})))
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "on_failure \"%.40s\" is not local, allow or deny",
                 own->on_failure);
  own->name = own->name ? own->name : "";
  own->title = own->title ? own->title : "";
  own->key_kind = own->key_kind ? own->key_kind : "";
  return is_sized && is_valid;
}

tidegate_limiter *tidegate_limiter_open_rule(tidegate_store *store, const tidegate_rule *rule,
                                             const tidegate_limiter_options *options,
                                             tidegate_error *error) {
  tidegate_limiter_options own;
  if (!read_options(&own, options, error) || check(store, rule, own.name, error) != TIDEGATE_OK)
    return NULL;
  tidegate_limiter *limiter = open_in_scope(store, rule, &own, 0, false, error);
  if (!limiter || !tg_limiter_has(limiter, TG_BAN) || open_failure_counter(limiter, &own, error))
    return limiter;
  tidegate_limiter_close(limiter);
  return NULL;
}

tidegate_limiter *tidegate_limiter_open(tidegate_store *store, const char *rule,
                                        const tidegate_limiter_options *options,
                                        tidegate_error *error) {
  tidegate_limiter_options own;
  tidegate_rule parsed;
  if (!read_options(&own, options, error) ||
      tidegate_rule_parse(rule, own.algorithm, &parsed, error) != TIDEGATE_OK)
    return NULL;
  return tidegate_limiter_open_rule(store, &parsed, options, error);
}

void tidegate_limiter_close(tidegate_limiter *limiter) {
  if (!limiter)
    return;
  for (size_t i = 0; i < sizeof limiter->overrides / sizeof *limiter->overrides; i++)
    tidegate_limiter_close(limiter->overrides[i]);
  tidegate_limiter_close(limiter->failure_counter);
  tidegate_limiter_close(limiter->fallback);
  tidegate_store_close(limiter->store);
  free(limiter);
}

const tidegate_rule *tidegate_limiter_rule(const tidegate_limiter *limiter) {
  return limiter ? &limiter->rule : NULL;
}

/* A quota's own reset_after comes first, since an earlier calendar may have laid out its period. */
int64_t tidegate_period_end(const tidegate_limit *limit, const tidegate_figures *figures,
                            const tidegate_result *result) {
  limit = figures->limit ? figures->limit : limit;
  tg_family family = tg_family_of(limit->algorithm);
  const tg_zone *zone;
  if (family == TG_WINDOW)
    return result->now - result->now % limit->window + limit->window;
  if (family != TG_QUOTA || tg_zone_find(limit->calendar.zone, &zone, NULL) != TIDEGATE_OK)
    return 0;
  if (figures->used && !result->unavailable)
    return result->now + figures->reset_after;
  tg_limit prepared = tg_limit_prepare(limit, zone);
  return tg_calendar_period(&prepared.calendar, result->now).end;
}
