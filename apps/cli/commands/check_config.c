/* `tidegate check-config`. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"
#include "envoy/config.h"
#include "server/runtime/settings.h"

/* ---- --envoy-config ---- */

#define MOST_CHOICES 20

typedef struct shown_text {
  char text[2 * TIDEGATE_MAX_NAME];
} shown_text;

static shown_text show(const char *text) {
  shown_text safe;
  app_safe_text(safe.text, sizeof safe.text, text, strlen(text));
  return safe;
}

static void print_limit(const envoy_limit *limit) {
  tidegate_rule rule;
  char text[TIDEGATE_RULE_TEXT_SIZE] = "unlimited";
  if (limit->rule &&
      tidegate_rule_parse(limit->rule, TIDEGATE_TOKEN_BUCKET, &rule, NULL) == TIDEGATE_OK)
    tidegate_rule_format(&rule, text);
  printf("%s  %s%s", show(limit->label).text, text, limit->is_shadow ? ", shadow" : "");
  for (size_t i = 0; i < limit->replaces.count; i++)
    printf("%s%s", i ? " and " : ", replaces ", show(limit->replaces.items[i]).text);
  putchar('\n');
}

static void print_choices(const char *introduction, const envoy_node *parent) {
  for (size_t i = 0; i < parent->child_count && i < MOST_CHOICES; i++) {
    const envoy_node *child = parent->children[i];
    printf("%s%s%s%s", i ? ", " : introduction, show(child->key).text, *child->value ? "=" : "",
           show(child->value).text);
  }
  if (parent->child_count)
    puts(parent->child_count > MOST_CHOICES ? ", and more" : "");
}

static int explain(const envoy_config *files, char *const *words, size_t count) {
  Envoy__Entry entries[ENVOY_MAX_ENTRIES], *listed[ENVOY_MAX_ENTRIES];
  Envoy__Descriptor descriptor = {.n_entries = count - 1, .entries = listed};
  for (size_t i = 0; i < descriptor.n_entries; i++) {
    const char *word = words[i + 1], *sign = strchr(word, '=');
    if (!sign)
      return app_usage_error("write each entry as KEY=VALUE, not '%s'", word);
    entries[i] = (Envoy__Entry){.key = {(size_t)(sign - word), (uint8_t *)word},
                                .value = envoy_bytes(sign + 1)};
    listed[i] = &entries[i];
  }
  const envoy_node *node = envoy_find_domain(files, envoy_bytes(*words)), *path[ENVOY_MAX_ENTRIES];
  if (!node) {
    printf("no limit: there is no domain %s\n", show(*words).text);
    print_choices("the domains are ", &files->root);
    return APP_DENIED;
  }
  size_t depth = envoy_match(node, &descriptor, path);
  for (size_t i = 0; i < depth; i++) {
    node = path[i];
    printf("%s matches %s:%zu\n", show(words[i + 1]).text, show(node->file).text, node->line);
  }
  if (depth == descriptor.n_entries && node->limit) {
    print_limit(node->limit);
    return APP_DONE;
  }
  if (depth < descriptor.n_entries)
    printf("no limit: %s matches nothing%s\n", show(words[depth + 1]).text,
           depth ? " beneath that" : "");
  else
    puts("no limit: that descriptor has no rate_limit");
  print_choices("the next entry may be ", node);
  return APP_DENIED;
}

/* `words` are a domain and its entries, if there are any. */
static int check_envoy(const char *path, char *const *words, size_t count) {
  if (count == 1 || count > ENVOY_MAX_ENTRIES + 1)
    return app_usage_error("give a DOMAIN and from 1 to %d entries, each as KEY=VALUE",
                           ENVOY_MAX_ENTRIES);
  config_error error;
  envoy_config *files = envoy_config_read(path, &error);
  if (!files)
    return app_error("%s", error.message);
  for (const envoy_limit *limit = files->limits; limit && !count; limit = limit->next)
    print_limit(limit);
  int status = count ? explain(files, words, count) : APP_DONE;
  envoy_config_free(files);
  return status;
}

/* ---- A policy file ---- */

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
    return check_envoy(envoy_path, operands.items, (size_t)operands.count);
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
