#include "server/runtime/generation.h"

#include <stdlib.h>

static void free_generation(generation *rules) {
  policy_close(rules->policy);
  envoy_limiters_close(rules->envoy);
  server_settings_free(&rules->server);
  free(rules);
}

generation *generation_open(const server_settings *server, tidegate_store *store,
                            tidegate_error *error) {
  generation *rules = calloc(1, sizeof *rules);
  if (!rules) {
    *error = (tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"};
    server_settings_free(server);
    return NULL;
  }
  rules->users = 1;
  rules->server = *server;
  rules->settings = server->policy;
  rules->policy = policy_open(server->policy, store, false, error);
  if (rules->policy && server->envoy)
    rules->envoy = envoy_limiters_open(server->envoy, store, server->envoy_shadow, error);
  if (rules->policy && (rules->envoy || !server->envoy))
    return rules;
  free_generation(rules);
  return NULL;
}

void generation_announce(const generation *rules, bool is_in_use) {
  policy_announce(rules->policy, is_in_use);
  if (rules->envoy)
    envoy_limiters_announce(rules->envoy, is_in_use);
}

generation *generation_retain(generation *rules) {
  rules->users++;
  return rules;
}

void generation_release(generation *rules) {
  if (rules && --rules->users == 0)
    free_generation(rules);
}
