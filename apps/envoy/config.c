/* Reading the files. */
#include "envoy/config.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "policy/config/reader.h"

#define MOST_FOLDERS_DEEP 4

typedef struct reading {
  reader in;
  envoy_config *made;
  envoy_limit **last_limit;
} reading;

/* How a descriptor is known, with all those above it. */
typedef struct naming {
  size_t depth;
  char name[TIDEGATE_MAX_NAME + 1], label[TIDEGATE_MAX_NAME + 1];
} naming;

/* "" for a field that is absent or empty. */
static const char *text_or_empty(reader *in, const yaml_node_t *node, const char *what) {
  bool is_empty = !node || reader_is_blank(node) ||
                  (node->type == YAML_SCALAR_NODE && !node->data.scalar.length);
  return is_empty ? "" : reader_text(in, node, what);
}

static bool read_flag(reader *in, const yaml_node_t *node, const char *what, bool *flag) {
  static const char *const words[] = {"", "y", "n", "yes", "no", "on", "off", "true", "false"};
  const char *text = text_or_empty(in, node, what);
  for (size_t i = 0; text && i < sizeof words / sizeof *words; i++)
    if (strcasecmp(text, words[i]) == 0) {
      *flag = i % 2;
      return true;
    }
  return text &&
         reader_fail(in, reader_line(node), "%s must be true or false, not \"%.40s\"", what, text);
}

static bool read_replaces(reader *in, const yaml_node_t *list, envoy_limit *limit) {
  static const char *const names[] = {"name", NULL};
  limit->replaces.items = reader_allocate(in, reader_count(list), sizeof(char *));
  for (size_t i = 0; limit->replaces.items && i < reader_count(list); i++) {
    const yaml_node_t *item = reader_item(in, list, i), *field = NULL;
    const char *name = reader_fields(in, item, "replaces", names, &field)
                           ? text_or_empty(in, field, "name")
                           : NULL;
    if (!name)
      return false;
    if (!*name || strcmp(name, limit->given_name) == 0)
      return reader_fail(in, reader_line(item), "replaces must give the name of another limit");
    limit->replaces.items[limit->replaces.count++] = name;
  }
  return limit->replaces.items != NULL;
}

/* NULL on failure. As in ratelimit, a count that is left out is 0. */
static const char *read_unit_rule(reader *in, const yaml_node_t *unit, const yaml_node_t *count) {
  const char *name = reader_text(in, unit, "unit");
  const char *digits = name ? text_or_empty(in, count, "requests_per_unit") : NULL;
  if (!digits)
    return NULL;
  uint64_t number = 0;
  for (const char *at = digits; *at && number <= UINT32_MAX; at++)
    if (*at != '_')
      number = *at >= '0' && *at <= '9' ? number * 10 + (uint64_t)(*at - '0') : UINT64_MAX;
  const ProtobufCEnumDescriptor *units = &envoy__unit__descriptor;
  size_t found = 0;
  while (found < units->n_values && strcasecmp(units->values[found].name, name) != 0)
    found++;
  char text[ENVOY_RULE_SIZE];
  if (number > UINT32_MAX)
    reader_fail(in, reader_line(count),
                "requests_per_unit must be a whole number up to 4294967295, not \"%.40s\"", digits);
  else if (!envoy_unit_rule((uint32_t)number, (Envoy__Unit)found, 1, text))
    reader_fail(in, reader_line(unit),
                "unit must be second, minute, hour, day, week, month or year, not \"%.40s\"", name);
  else
    return reader_copy(in, text);
  return NULL;
}

static bool check_rule(reader *in, const yaml_node_t *node, const char *text) {
  tidegate_rule rule;
  tidegate_error cause;
  if (tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, &rule, &cause) != TIDEGATE_OK)
    return reader_fail(in, reader_line(node), "bad rule \"%.80s\": %s", text, cause.message);
  for (size_t i = 0; i < rule.count; i++)
    if (rule.limits[i].algorithm == TIDEGATE_LEAKY_BUCKET)
      return reader_fail(in, reader_line(node),
                         "Envoy would not wait for a leaky bucket's turn: use gcra");
  return !config_has_cap(&rule) ||
         reader_fail(in, reader_line(node),
                     "a rule here can have no cap, since Envoy does not say when a request ends");
}

static bool read_limit(reader *in, const yaml_node_t *node, envoy_limit *limit) {
  enum { UNIT, COUNT, UNLIMITED, NAME, REPLACES, RULE, CHARGE, FIELDS };
  static const char *const names[] = {
      "unit", "requests_per_unit", "unlimited", "name", "replaces", "rule", "charge", NULL};
  const yaml_node_t *fields[FIELDS] = {0};
  bool is_unlimited = false;
  const char *charge;
  if (!reader_fields(in, node, "rate_limit", names, fields) ||
      !read_flag(in, fields[UNLIMITED], "unlimited", &is_unlimited) ||
      !(limit->given_name = text_or_empty(in, fields[NAME], "name")) ||
      !read_replaces(in, fields[REPLACES], limit) ||
      !(charge = text_or_empty(in, fields[CHARGE], "charge")))
    return false;
  bool has_unit = !reader_is_blank(fields[UNIT]), has_rule = !reader_is_blank(fields[RULE]);
  if (has_unit + has_rule + is_unlimited != 1 || (has_rule && !reader_is_blank(fields[COUNT])))
    return reader_fail(in, reader_line(node),
                       "rate_limit needs just one of these: a unit with its requests_per_unit, a "
                       "rule, or \"unlimited: true\"");
  if (*charge && strcmp(charge, "always") != 0)
    return reader_fail(in, reader_line(fields[CHARGE]), "charge can only be \"always\"");
  limit->charges_always = has_unit || *charge;
  if (has_unit)
    return (limit->rule = read_unit_rule(in, fields[UNIT], fields[COUNT])) != NULL;
  return is_unlimited || ((limit->rule = reader_text(in, fields[RULE], "rule")) &&
                          check_rule(in, fields[RULE], limit->rule));
}

static bool add_limit(reading *self, const yaml_node_t *yaml, const naming *known,
                      envoy_node *node) {
  reader *in = &self->in;
  if (self->made->limit_count == ENVOY_MAX_LIMITS)
    return reader_fail(in, node->line, "there are more than %d limits", ENVOY_MAX_LIMITS);
  envoy_limit *limit = node->limit = reader_allocate(in, 1, sizeof *limit);
  if (!limit)
    return false;
  limit->index = self->made->limit_count++;
  *self->last_limit = limit;
  self->last_limit = &limit->next;
  return (limit->name = reader_copy(in, known->name)) &&
         (limit->label = reader_copy(in, known->label)) && read_limit(in, yaml, limit);
}

static int compare_nodes(const void *left, const void *right) {
  const envoy_node *one = *(envoy_node *const *)left, *other = *(envoy_node *const *)right;
  int order = strcmp(one->key, other->key);
  return order ? order : strcmp(one->value, other->value);
}

static bool sort_children(reader *in, envoy_node *parent, const char *what) {
  qsort(parent->children, parent->child_count, sizeof(envoy_node *), compare_nodes);
  for (size_t i = 1; i < parent->child_count; i++) {
    const envoy_node *one = parent->children[i - 1], *other = parent->children[i];
    if (compare_nodes(&one, &other) == 0) {
      in->name = other->file;
      return reader_fail(in, other->line, "the %s \"%.80s%s%.80s\" is also at %.200s:%zu", what,
                         one->key, *one->value ? "=" : "", one->value, one->file, one->line);
    }
  }
  return true;
}

static bool name_child(reader *in, const envoy_node *node, naming *known) {
  if (!*node->key)
    return reader_fail(in, node->line,
                       known->depth ? "a descriptor needs a key" : "the file needs a domain");
  if (known->depth > ENVOY_MAX_ENTRIES)
    return reader_fail(in, node->line, "descriptors are nested more than %d deep",
                       ENVOY_MAX_ENTRIES);
  if (!envoy_extend_name(known->name, known->depth, envoy_bytes(node->key)) ||
      !envoy_extend_name(known->label, known->depth++, envoy_bytes(node->key)))
    return reader_fail(in, node->line, "this and the keys above it are over %d bytes",
                       TIDEGATE_MAX_NAME);
  size_t used = strlen(known->label);
  if (*node->value && strlen(node->value) < TIDEGATE_MAX_NAME / 2 - used &&
      used < TIDEGATE_MAX_NAME / 2)
    snprintf(known->label + used, sizeof known->label - used, "=%s", node->value);
  return true;
}

static bool read_children(reading *self, const yaml_node_t *list, const naming *known,
                          envoy_node *parent);

static bool read_descriptor(reading *self, const yaml_node_t *yaml, naming known,
                            envoy_node *node) {
  enum { KEY, VALUE, LIMIT, CHILDREN, SHADOW, SHARE, DETAILED, TO_METRIC, QUOTA, METADATA, FIELDS };
  static const char *const names[] = {"key",
                                      "value",
                                      "rate_limit",
                                      "descriptors",
                                      "shadow_mode",
                                      "share_threshold",
                                      "detailed_metric",
                                      "value_to_metric",
                                      "quota_mode",
                                      "metadata",
                                      NULL};
  reader *in = &self->in;
  const yaml_node_t *fields[FIELDS] = {0};
  bool flags[FIELDS] = {0};
  *node = (envoy_node){.file = in->name, .line = reader_line(yaml)};
  if (!reader_fields(in, yaml, "a descriptor", names, fields) ||
      !(node->key = text_or_empty(in, fields[KEY], "key")) ||
      !(node->value = text_or_empty(in, fields[VALUE], "value")) || !name_child(in, node, &known))
    return false;
  for (size_t i = SHADOW; i <= QUOTA; i++)
    if (!read_flag(in, fields[i], names[i], &flags[i]))
      return false;
  if (flags[QUOTA] || !reader_is_blank(fields[METADATA]))
    return reader_fail(in, reader_line(fields[flags[QUOTA] ? QUOTA : METADATA]),
                       "%s is not supported: tidegate denies a call if any of its limits does, and "
                       "returns no metadata",
                       names[flags[QUOTA] ? QUOTA : METADATA]);
  if ((node->shares_count = flags[SHARE]) && !strchr(node->value, '*'))
    return reader_fail(in, reader_line(fields[SHARE]), "share_threshold needs a value with a *");
  if (!reader_is_blank(fields[LIMIT]) && !add_limit(self, fields[LIMIT], &known, node))
    return false;
  if (node->limit)
    node->limit->is_shadow = flags[SHADOW];
  return read_children(self, fields[CHILDREN], &known, node);
}

static bool read_children(reading *self, const yaml_node_t *list, const naming *known,
                          envoy_node *parent) {
  reader *in = &self->in;
  size_t count = reader_count(list);
  envoy_node *nodes = reader_allocate(in, count, sizeof *nodes);
  if (!nodes || !(parent->children = reader_allocate(in, 2 * count, sizeof(envoy_node *))))
    return false;
  parent->wildcards = parent->children + count;
  for (envoy_node *node = nodes; node < nodes + count; node++) {
    if (!read_descriptor(self, reader_item(in, list, parent->child_count), *known, node))
      return false;
    parent->children[parent->child_count++] = node;
    if (strchr(node->value, '*'))
      parent->wildcards[parent->wildcard_count++] = node;
  }
  return sort_children(in, parent, "descriptor");
}

static bool read_domain(reading *self) {
  enum { DOMAIN, CHILDREN, NAME, FIELDS };
  static const char *const names[] = {"domain", "descriptors", "name", NULL};
  reader *in = &self->in;
  const yaml_node_t *fields[FIELDS] = {0}, *yaml = yaml_document_get_root_node(&in->document);
  envoy_node *root = &self->made->root, *node = reader_allocate(in, 1, sizeof *node);
  if (!node || (!reader_is_blank(yaml) && !reader_fields(in, yaml, "the file", names, fields)))
    return false;
  *node = (envoy_node){.key = text_or_empty(in, fields[DOMAIN], "domain"),
                       .value = "",
                       .file = in->name,
                       .line = fields[DOMAIN] ? reader_line(fields[DOMAIN]) : 0};
  root->children[root->child_count++] = node;
  naming known = {0};
  return node->key && name_child(in, node, &known) &&
         read_children(self, fields[CHILDREN], &known, node);
}

static bool read_text(reading *self, const char *text, size_t length) {
  reader *in = &self->in;
  in->text = text;
  in->length = length;
  if (length > CONFIG_MAX_BYTES)
    return reader_fail(in, 0, "larger than %d MiB", CONFIG_MAX_BYTES >> 20);
  if (self->made->root.child_count == ENVOY_MAX_FILES)
    return reader_fail(in, 0, "there are more than %d files", ENVOY_MAX_FILES);
  if (!reader_load(in))
    return false;
  bool is_read = read_domain(self);
  yaml_document_delete(&in->document);
  return is_read;
}

static int is_visible(const struct dirent *entry) {
  return *entry->d_name != '.';
}

static bool read_path(reading *self, const char *path, int depth) {
  reader *in = &self->in;
  const char *name = reader_copy(in, path);
  if (!name)
    return false;
  in->name = name;
  struct dirent **entries;
  int count = scandir(path, &entries, is_visible, alphasort);
  if (count < 0) {
    size_t length;
    char *text = errno == ENOTDIR ? reader_read_file(path, CONFIG_MAX_BYTES, &length) : NULL;
    bool is_read = text ? read_text(self, text, length) : reader_fail(in, 0, "%s", strerror(errno));
    free(text);
    return is_read;
  }
  bool is_read = depth < MOST_FOLDERS_DEEP ||
                 reader_fail(in, 0, "folders are nested more than %d deep", MOST_FOLDERS_DEEP);
  for (int i = 0; i < count; i++) {
    char inner[PATH_MAX + NAME_MAX + 2];
    snprintf(inner, sizeof inner, "%.*s%s%s", PATH_MAX, path,
             path[strlen(path) - 1] == '/' ? "" : "/", entries[i]->d_name);
    is_read = is_read && read_path(self, inner, depth + 1);
    free(entries[i]);
  }
  free(entries);
  return is_read;
}

static bool start(reading *self, const char *name, config_error *error) {
  config *memory = config_empty(name, error);
  *self = (reading){
      .in = {
          .name = name, .settings = memory, .error = error, .more_depth = 2 * ENVOY_MAX_ENTRIES}};
  if (!memory || !(self->made = reader_allocate(&self->in, 1, sizeof *self->made)))
    return false;
  self->in.name = memory->name;
  self->made->memory = memory;
  self->last_limit = &self->made->limits;
  return (self->made->root.children =
              reader_allocate(&self->in, ENVOY_MAX_FILES, sizeof(envoy_node *)));
}

static int compare_labels(const void *one, const void *other) {
  return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static envoy_config *finish(reading *self, bool is_read) {
  reader *in = &self->in;
  envoy_config *made = self->made;
  if (!is_read || (!made->root.child_count && !reader_fail(in, 0, "the folder has no files")) ||
      !sort_children(in, &made->root, "domain") ||
      !(made->labels = reader_allocate(in, made->limit_count, sizeof(char *)))) {
    config_free(in->settings);
    return NULL;
  }
  for (const envoy_limit *limit = made->limits; limit; limit = limit->next)
    made->labels[limit->index] = limit->label;
  qsort(made->labels, made->limit_count, sizeof(char *), compare_labels);
  return made;
}

envoy_config *envoy_config_read(const char *path, config_error *error) {
  reading self;
  return finish(&self, start(&self, path, error) && read_path(&self, path, 0));
}

envoy_config *envoy_config_parse(const char *text, size_t length, const char *name,
                                 config_error *error) {
  reading self;
  return finish(&self, start(&self, name, error) && read_text(&self, text, length));
}

void envoy_config_free(envoy_config *self) {
  if (self)
    config_free(self->memory);
}

bool envoy_config_has_label(const envoy_config *self, const char *label) {
  return bsearch(&label, self->labels, self->limit_count, sizeof(char *), compare_labels) != NULL;
}
