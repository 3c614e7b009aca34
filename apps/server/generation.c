#include "generation.h"

#include <stdlib.h>

generation *generation_open(const server_settings *server, tidegate_store *store,
                            tidegate_error *error) {
  config *settings = server->policy;
  generation *rules = calloc(1, sizeof *rules);
  if (!rules) {
    *error = (tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"};
    config_free(settings);
    return NULL;
  }
  rules->users = 1;
  rules->server = *server;
  rules->settings = settings;
  rules->policy = policy_open(settings, store, false, error);
  if (rules->policy)
    return rules;
  config_free(settings);
  free(rules);
  return NULL;
}

generation *generation_retain(generation *rules) {
  rules->users++;
  return rules;
}

void generation_release(generation *rules) {
  if (!rules || --rules->users > 0)
    return;
  policy_close(rules->policy);
  config_free(rules->settings);
  free(rules);
}
