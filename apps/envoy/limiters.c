/* A configuration's limits on a store, and those that calls bring as overrides. */
#include "envoy/call.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/message.h"

#define WAYS 4 /* places that an override's limiter may have, the last used first */

static bool open_refundable(envoy_limiter *self, tidegate_store *store,
                            const tidegate_limiter_options *options, tidegate_error *error) {
  const tidegate_rule *whole = tidegate_limiter_rule(self->whole);
  tidegate_rule rest = {0};
  bool has_rolling = false;
  for (const tidegate_limit *limit = whole->limits; limit < whole->limits + whole->count; limit++)
    if (limit->algorithm == TIDEGATE_ROLLING_WINDOW)
      has_rolling = true;
    else if (limit->algorithm != TIDEGATE_BAN)
      rest.limits[rest.count++] = *limit;
  if (has_rolling && !rest.count)
    return true;
  self->refundable =
      has_rolling ? tidegate_limiter_open_rule(store, &rest, options, error) : self->whole;
  return self->refundable != NULL;
}

static envoy_limiter *open_limiter(const envoy_limiters *all, const envoy_limit *limit,
                                   const char *terms, tidegate_error *error) {
  envoy_limiter *self = calloc(1, sizeof *self + strlen(terms) + 1);
  if (!self)
    return app_fail(error, TIDEGATE_ERR_MEMORY, "out of memory");
  memcpy(self->terms, terms, strlen(terms) + 1);
  self->users = 1;
  tidegate_limiter_options options = {.size = sizeof options,
                                      .name = limit->name,
                                      .key_kind = "descriptor",
                                      .is_shadow = limit->is_shadow || all->are_shadows};
  self->whole = tidegate_limiter_open(all->store, limit->rule, &options, error);
  if (self->whole && open_refundable(self, all->store, &options, error))
    return self;
  envoy_limiter_release(self);
  return NULL;
}

void envoy_limiter_release(envoy_limiter *self) {
  if (!self || --self->users)
    return;
  if (self->refundable != self->whole)
    tidegate_limiter_close(self->refundable);
  tidegate_limiter_close(self->whole);
  free(self);
}

envoy_limiters *envoy_limiters_open(const envoy_config *files, tidegate_store *store,
                                    bool as_shadows, tidegate_error *error) {
  envoy_limiters *self = calloc(1, sizeof *self + files->limit_count * sizeof(envoy_limiter *));
  if (!self)
    return app_fail(error, TIDEGATE_ERR_MEMORY, "out of memory");
  self->files = files;
  self->store = store;
  self->are_shadows = as_shadows;
  for (const envoy_limit *limit = files->limits; limit; limit = limit->next)
    if (limit->rule && !(self->own[limit->index] = open_limiter(self, limit, "", error))) {
      envoy_limiters_close(self);
      return NULL;
    }
  return self;
}

void envoy_limiters_close(envoy_limiters *self) {
  for (size_t i = 0; self && i < self->files->limit_count; i++)
    envoy_limiter_release(self->own[i]);
  for (size_t i = 0; self && i < ENVOY_KEPT_OVERRIDES; i++)
    envoy_limiter_release(self->overrides[i]);
  free(self);
}

void envoy_limiters_announce(const envoy_limiters *self, bool is_in_use) {
  for (size_t i = 0; i < self->files->limit_count; i++)
    if (self->own[i])
      tidegate_limiter_announce(self->own[i]->whole, is_in_use);
}

envoy_limiter *envoy_override_retain(envoy_limiters *self, const char *name, const char *rule,
                                     tidegate_error *error) {
  char terms[ENVOY_RULE_SIZE + TIDEGATE_MAX_NAME + 2];
  snprintf(terms, sizeof terms, "%s %s", rule, name);
  size_t hash = 0, way = 0;
  for (const char *at = terms; *at; at++)
    hash = hash * 31 + (unsigned char)*at;
  envoy_limiter **set = self->overrides + hash % (ENVOY_KEPT_OVERRIDES / WAYS) * WAYS;
  while (way < WAYS && !(set[way] && strcmp(set[way]->terms, terms) == 0))
    way++;
  envoy_limiter *found =
      way < WAYS ? set[way]
                 : open_limiter(self, &(envoy_limit){.rule = rule, .name = name}, terms, error);
  if (!found)
    return NULL;
  if (way == WAYS)
    envoy_limiter_release(set[--way]);
  memmove(set + 1, set, way * sizeof(envoy_limiter *));
  *set = found;
  found->users++;
  return found;
}
