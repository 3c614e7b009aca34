/* A target named by --config and --rule: the state that a server with that file uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/target.h"
#include "common/message.h"
#include "common/store.h"
#include "policy/policy.h"
#include "server/runtime/listener.h"

typedef struct configured {
  config *settings;
  policy *rules;
  policy_match match;
} configured;

static void release(cli_target *target) {
  configured *owner = target->owner;
  policy_match_release(&owner->match);
  policy_close(owner->rules);
  config_free(owner->settings);
  free(owner);
}

static const config_rule *find_rule(const cli_target *target, const config *settings) {
  const config_rule *rule = target->rule ? config_find_rule(settings, target->rule) : NULL;
  if (rule)
    return rule;
  char names[4096] = "";
  for (size_t i = 0; i < settings->rule_count; i++) {
    size_t used = strlen(names);
    snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", settings->rules[i].name);
  }
  if (target->rule)
    app_say("%s has no rule named '%s'; it has: %s", target->config, target->rule, names);
  else
    app_say("give --rule NAME; %s has: %s", target->config, names);
  return NULL;
}

typedef struct search {
  const char *path;
  app_state state;
  size_t found;
} search;

static void offer(void *context, const char *url, const char *user) {
  search *self = context;
  if (app_store_user_runs(user, self->path) && !strncmp(url, "shared:", strlen("shared:")) &&
      strcmp(url, self->state.url) != 0 && !self->found++)
    snprintf(self->state.url, sizeof self->state.url, "%s", url);
}

/* The server that is running with this file, or else the place where it would keep its state. */
static const char *find_default_store(const cli_target *target, config *settings, search *self) {
  self->path = target->config;
  tidegate_stores_find(offer, self);
  if (self->found == 1)
    return self->state.url;
  listen_address address;
  config_text listen;
  if (!config_find_text(settings, "listen", &listen, NULL) || !listen.text ||
      !listen_parse(listen.text, &address))
    listen_parse(LISTEN_DEFAULT, &address);
  char name[LISTEN_TEXT_SIZE];
  listen_format(&address, name);
  const char *const directories[] = {NULL, "/var/lib/tidegate"};
  for (size_t i = 0; !self->found && i < sizeof directories / sizeof *directories; i++)
    if (app_state_of_server(directories[i], name, false, &self->state, &(tidegate_error){0}) &&
        access(self->state.path, F_OK) == 0)
      return self->state.url;
  app_say("%s names no store, and %s: 'tidegate top' lists this user's stores, for --store",
          target->config,
          self->found ? "several servers use it" : "no server has left one for it here");
  return NULL;
}

/* Chooses as the server does. The shell's own default store would hold none of its state. */
static bool open_servers_store(cli_target *target, config *settings) {
  config_text named = {.text = target->store_url};
  config_error error;
  if (!named.text && !config_find_text(settings, "store", &named, &error)) {
    app_say("%s", error.message);
    return false;
  }
  app_store_warn_of_conflict(target->config, target->store_url ? NULL : named.text);
  const char *url = app_store_url(named.text, NULL);
  search found = {0};
  if (!(url || (url = find_default_store(target, settings, &found))) ||
      !cli_target_open_store(target, url))
    return false;
  if (target->store_url || !cli_target_is_private(target))
    return true;
  app_say("a server with %s keeps its state in its own memory, out of this command's reach: "
          "use its /v1/ endpoints, or give both a shared:// or Redis store",
          target->config);
  return false;
}

static bool find_item(cli_target *target, configured *owner, const config_rule *rule) {
  tidegate_error error;
  owner->rules = policy_open(owner->settings, target->store, false, &error);
  if (!owner->rules || policy_match_key(owner->rules, rule, target->key, strlen(target->key),
                                        &owner->match, &error) != TIDEGATE_OK) {
    app_say("%s", error.message);
    return false;
  }
  owner->match.items->item.cost = target->item.cost;
  target->item = owner->match.items->item;
  target->key_fault = policy_key_fault(owner->rules, rule, target->key);
  return true;
}

bool cli_target_open_configured(cli_target *target) {
  configured *owner = calloc(1, sizeof *owner);
  if (!owner) {
    app_say("out of memory");
    return false;
  }
  target->owner = owner;
  target->release = release;

  config_error error;
  owner->settings = config_read(target->config, &error);
  if (!owner->settings || (target->key && !config_read_keys(owner->settings, &error))) {
    app_say("%s", error.message);
    return false;
  }
  if (!target->key)
    return open_servers_store(target, owner->settings);
  const config_rule *rule = find_rule(target, owner->settings);
  return rule && open_servers_store(target, owner->settings) && find_item(target, owner, rule);
}
