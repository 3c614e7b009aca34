#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "table/local.h"

size_t tg_limiter_identity(const tidegate_limiter *limiter, size_t index,
                           unsigned char identity[TG_MAX_IDENTITY]) {
  const tidegate_limit *limit = &limiter->rule.limits[index];
  size_t name = strlen(limiter->name);
  /* A named window keeps its counts when only N changes. */
  bool any_count = name && tg_is_window(limit->algorithm);
  tg_store_word(identity, (uint64_t)limit->algorithm);
  tg_store_word(identity + 8, any_count ? 0 : (uint64_t)limit->count);
  tg_store_word(identity + 16, (uint64_t)limit->window);
  tg_store_word(identity + 24, (uint64_t)limit->burst);
  memcpy(identity + 32, limiter->name, name);
  return 32 + name;
}

/* An entry's id is the hash of its key xor its limit's seed. Seeds have a secret of their own, so
 * that no key can be chosen to cancel one. */
static tg_secret seed_secret(const tidegate_store *store) {
  tg_secret secret = store->table ? store->table->secret : (tg_secret){{0}};
  secret.words[0] = ~secret.words[0];
  if (store->prefix && *store->prefix)
    secret.words[1] = tg_siphash(&secret, store->prefix, strlen(store->prefix));
  return secret;
}

static tidegate_status check(const tidegate_store *store, const tidegate_rule *rule,
                             const tidegate_limiter_options *options, tidegate_error *error) {
  if (!store || !rule)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the %s is missing", store ? "rule" : "store");
  if (options && options->size != sizeof *options)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "options.size is not set");
  if (options && options->name && strlen(options->name) > TIDEGATE_MAX_NAME)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the name is over %d bytes", TIDEGATE_MAX_NAME);
  if (rule->count < 1 || rule->count > TIDEGATE_MAX_LIMITS)
    return tg_fail(error, TIDEGATE_ERR_RULE, "a rule has one to eight limits");
  for (size_t i = 0; i < rule->count; i++) {
    const char *fault = tg_limit_fault(rule, i);
    if (fault)
      return tg_fail(error, TIDEGATE_ERR_RULE, "bad limit: %s", fault);
  }
  return TIDEGATE_OK;
}

tidegate_limiter *tidegate_limiter_open_rule(tidegate_store *store, const tidegate_rule *rule,
                                             const tidegate_limiter_options *options,
                                             tidegate_error *error) {
  if (check(store, rule, options, error) != TIDEGATE_OK)
    return NULL;
  const char *name = options && options->name ? options->name : "";
  tidegate_limiter *limiter = calloc(1, sizeof *limiter + strlen(name) + 1);
  if (!limiter) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  memcpy(limiter->name, name, strlen(name) + 1);
  atomic_fetch_add(&store->references, 1);
  limiter->store = store;
  limiter->table = store->table;
  limiter->rule.count = rule->count;
  tg_secret secret = seed_secret(store);
  for (size_t i = 0; i < rule->count; i++) {
    limiter->rule.limits[i] = rule->limits[i];
    limiter->rule.limits[i].burst = tg_limit_burst(&rule->limits[i]);
    limiter->limits[i] = tg_limit_prepare(&rule->limits[i]);
    unsigned char identity[TG_MAX_IDENTITY];
    limiter->seeds[i] = tg_siphash(&secret, identity, tg_limiter_identity(limiter, i, identity));
  }
  limiter->direct = tg_direct_path(limiter);
  if (store->options.fallback) {
    limiter->fallback = tidegate_limiter_open_rule(store->options.fallback, rule, options, error);
    if (!limiter->fallback) {
      tidegate_limiter_close(limiter);
      return NULL;
    }
  }
  return limiter;
}

tidegate_limiter *tidegate_limiter_open(tidegate_store *store, const char *rule,
                                        const tidegate_limiter_options *options,
                                        tidegate_error *error) {
  tidegate_rule parsed;
  tidegate_algorithm algorithm =
      options && options->size == sizeof *options ? options->algorithm : TIDEGATE_TOKEN_BUCKET;
  if (tidegate_rule_parse(rule, algorithm, &parsed, error) != TIDEGATE_OK)
    return NULL;
  return tidegate_limiter_open_rule(store, &parsed, options, error);
}

void tidegate_limiter_close(tidegate_limiter *limiter) {
  if (!limiter)
    return;
  tidegate_limiter_close(limiter->fallback);
  tidegate_store_close(limiter->store);
  free(limiter);
}

const tidegate_rule *tidegate_limiter_rule(const tidegate_limiter *limiter) {
  return limiter ? &limiter->rule : NULL;
}
