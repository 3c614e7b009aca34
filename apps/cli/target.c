#include "cli/target.h"

#include <string.h>

#include "common/message.h"
#include "common/options.h"
#include "common/store.h"

static const char *conflict(const cli_target *target) {
  if (target->config && (target->limit || target->name))
    return "--config takes the place of --limit and --name";
  if (target->rule && !target->config)
    return "--rule names a rule of a --config file; rule text goes in --limit";
  if (target->key && !target->limit && !target->config)
    return "give --limit RULE, or --config FILE with --rule NAME";
  return NULL;
}

static bool open_chosen_store(cli_target *target) {
  const char *url = app_store_url(target->store_url, NULL);
  app_state state;
  tidegate_error error;
  if (!url && !app_state_of_shell(target->need < CLI_TAKES_AS_EMPTY, &state, &error)) {
    app_say("%s; give --store, or set TIDEGATE_STORE", error.message);
    return false;
  }
  if (!cli_target_open_store(target, url ? url : state.url))
    return false;
  if (!target->store_url && cli_target_is_private(target) && target->need != CLI_NEEDS_STORE)
    app_say("warning: TIDEGATE_STORE is a memory store, which no other command will see");
  return true;
}

static void close_limiter(cli_target *target) {
  tidegate_limiter_close(target->item.limiter);
}

static bool open_limit(cli_target *target) {
  tidegate_rule rule;
  tidegate_error error;
  if (tidegate_rule_parse(target->limit, target->algorithm, &rule, &error) == TIDEGATE_OK) {
    if (!open_chosen_store(target))
      return false;
    tidegate_limiter_options options = {.size = sizeof options, .name = target->name};
    target->item.limiter = tidegate_limiter_open_rule(target->store, &rule, &options, &error);
  }
  if (!target->item.limiter) {
    app_say("%s", error.message);
    return false;
  }
  target->item.key = target->key;
  target->item.key_length = strlen(target->key);
  target->release = close_limiter;
  return true;
}

bool cli_target_open(cli_target *target) {
  const char *fault = conflict(target);
  if (fault) {
    app_usage_error("%s", fault);
    return false;
  }
  target->item.cost = 1;
  if (target->cost && !app_read_integer("--cost", target->cost, 0, INT64_MAX, &target->item.cost))
    return false;
  if (target->config)
    return cli_target_open_configured(target);
  return target->key ? open_limit(target) : open_chosen_store(target);
}

void cli_target_close(cli_target *target) {
  if (target->release)
    target->release(target);
  tidegate_store_close(target->store);
}

int cli_call_once(cli_target *target, tidegate_call call, const char *verb, cli_style style) {
  tidegate_result result;
  bool decided = cli_target_open(target) && cli_target_perform(target, call, &result);
  cli_target_close(target);
  return decided ? cli_report(verb, &result, style) : APP_ERROR;
}
