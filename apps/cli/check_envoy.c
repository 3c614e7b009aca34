/* check-config --envoy-config. */
#include <stdio.h>

#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"
#include "common/text.h"
#include "envoy/config.h"

#define MOST_CHOICES 20

typedef struct shown {
  char text[2 * TIDEGATE_MAX_NAME];
} shown;

static shown show(const char *text) {
  shown safe;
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

int cli_check_envoy(const char *path, char *const *words, size_t count) {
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
