/* The configuration of envoyproxy/ratelimit, read and checked, and the limit that a descriptor
 * meets in it. It is plain data, tied to no store. */
#ifndef TIDEGATE_ENVOY_CONFIG_H
#define TIDEGATE_ENVOY_CONFIG_H

#include <string.h>

#include "envoy.pb-c.h"
#include "policy/policy.h"

#define ENVOY_MAX_ENTRIES 16 /* in a descriptor */
#define ENVOY_MAX_LIMITS 100000
#define ENVOY_MAX_FILES 1024

typedef struct envoy_limit {
  const char *rule;       /* its text, or NULL for unlimited */
  const char *name;       /* in the store, such as "site:path,remote_address" */
  const char *label;      /* in the metrics, such as "site:path=/login,remote_address" */
  const char *given_name; /* in the file, or "" */
  config_list replaces;
  bool is_shadow;
  bool charges_always; /* a cost that comes with a call is charged even if the call is denied */
  size_t index;        /* among all the limits */
  struct envoy_limit *next;
} envoy_limit;

/* A descriptor of the file, or a domain, whose `key` is its name. */
typedef struct envoy_node {
  const char *key, *value; /* "" for any value */
  const char *file;
  size_t line;
  bool shares_count;  /* between all the values that match */
  envoy_limit *limit; /* or NULL */
  size_t child_count, wildcard_count;
  struct envoy_node **children;  /* by key and value */
  struct envoy_node **wildcards; /* those of them with a star, in the file's order */
} envoy_node;

typedef struct envoy_config {
  config *memory;
  envoy_node root; /* whose children are the domains */
  size_t limit_count;
  envoy_limit *limits; /* a list, in the files' order */
  const char **labels; /* theirs, sorted */
} envoy_config;

/* `path` is a file or a folder. Each gives NULL on failure. */
envoy_config *envoy_config_read(const char *path, config_error *error);
envoy_config *envoy_config_parse(const char *text, size_t length, const char *name,
                                 config_error *error);

/* NULL is allowed. */
void envoy_config_free(envoy_config *self);

bool envoy_config_has_label(const envoy_config *self, const char *label);

/* NULL if there is none. */
const envoy_node *envoy_find_domain(const envoy_config *self, ProtobufCBinaryData name);

/* Writes the node that each entry leads to, and returns how many have one. */
size_t envoy_match(const envoy_node *domain, const Envoy__Descriptor *descriptor,
                   const envoy_node *path[ENVOY_MAX_ENTRIES]);

/* Rule text for a count in so many units. False if there is no such unit. */
#define ENVOY_RULE_SIZE 80
bool envoy_unit_rule(uint32_t count, Envoy__Unit unit, uint64_t multiplier,
                     char text[ENVOY_RULE_SIZE]);

/* Copies the text, with `special`, a percent sign and any control character written as %XX.
 * Returns the end, and needs room for three times the length. */
char *envoy_escape(char *out, ProtobufCBinaryData text, char special);

/* Appends the domain at depth 0, or a key, to a limit's name. False if that would make it too long.
 */
bool envoy_extend_name(char name[TIDEGATE_MAX_NAME + 1], size_t depth, ProtobufCBinaryData part);

static inline ProtobufCBinaryData envoy_bytes(const char *text) {
  return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

#endif
