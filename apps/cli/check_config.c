#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"
#include "common/text.h"
#include "server/settings.h"

static const char help[] =
    "Usage: tidegate check-config FILE\n"
    "       tidegate check-config --envoy-config PATH [DOMAIN KEY=VALUE...]\n"
    "\n"
    "Checks a configuration as 'tidegate serve' would, and lists its rules. A fault is reported\n"
    "with its line, and the exit status is then 2. The store is not contacted. For the nginx\n"
    "module, use 'nginx -t'.\n"
    "\n"
    "Options:\n"
    "  --envoy-config FILE\n"
    "                 check envoyproxy/ratelimit's YAML, in a file or a folder. Given a "
    "descriptor,\n"
    "                 say which limit it meets, or why it meets none and exit with 1\n"
    "\n"
    "Examples:\n"
    "  tidegate check-config /etc/tidegate/tidegate.yaml && systemctl reload tidegate\n";

static void print_list(const char *label, const config_list *list) {
  for (size_t i = 0; i < list->count; i++) {
    char shown[256];
    const char *item = *list->items[i] ? list->items[i] : "/";
    app_safe_text(shown, sizeof shown, item, strlen(item));
    printf("%s%s", i == 0 ? label : " or ", shown);
  }
}

/* Leaves out the values of headers and the keys of overrides, which may be secrets. */
static void print_rule(const config_rule *rule) {
  char limit[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(&rule->limit, limit);
  printf("%s: %s, key", rule->name, limit);
  for (size_t i = 0; i < rule->part_count; i++) {
    const config_key_part *part = &rule->parts[i];
    printf("%s%s%s", i == 0 ? " " : " and ", config_source_name(part->source),
           part->name ? part->name : "");
  }
  print_list(", method ", &rule->match.methods);
  print_list(", host ", &rule->match.hosts);
  print_list(", path ", &rule->match.paths);
  for (size_t i = 0; i < rule->match.header_count; i++)
    printf(", header %s", rule->match.headers[i].name);
  if (rule->unless_count)
    printf(", with exceptions");
  for (size_t i = 0; i < rule->plan_count; i++)
    print_list(i ? " and " : ", plan ", &(config_list){1, &rule->plans[i].name});
  if (rule->never_matches)
    printf(", only by name");
  if (rule->override_count > 0)
    printf(", %zu override%s", rule->override_count, rule->override_count == 1 ? "" : "s");
  puts(rule->shadow ? ", shadow" : "");
}

int cli_check_config(int argc, char **argv) {
  app_operands operands;
  const char *envoy_path = NULL;
  if (!app_parse(argc, argv, (app_option[]){{"envoy-config", .value = &envoy_path}, {0}}, help,
                 &operands))
    return operands.status;
  if (envoy_path)
    return cli_check_envoy(envoy_path, operands.items, (size_t)operands.count);
  if (operands.count != 1)
    return app_usage_error("name one configuration file");
  config_error error;
  server_settings settings;
  if (!server_settings_read(&(server_options){.path = operands.items[0]}, &settings, &error))
    return app_error("%s", error.message);
  bool valid = !settings.store.line || server_check_store(&settings, &error);
  for (size_t i = 0; valid && i < settings.policy->rule_count; i++)
    print_rule(&settings.policy->rules[i]);
  server_settings_free(&settings);
  return valid ? APP_DONE : app_error("%s", error.message);
}
