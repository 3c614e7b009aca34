/* A policy file, read and checked. It is plain data, tied to no store. Include policy.h for this.
 */
#ifndef TIDEGATE_POLICY_CONFIG_CONFIG_H
#define TIDEGATE_POLICY_CONFIG_CONFIG_H

#include <string.h>

#include <tidegate.h>

#define CONFIG_MAX_BYTES (8 << 20)
#define CONFIG_MAX_RULES 1024
#define CONFIG_MAX_OVERRIDES 100000 /* over all rules */
#define CONFIG_MAX_HEADERS 16       /* in one match */
#define CONFIG_MAX_KEY_PARTS 8

typedef enum config_source {
  CONFIG_KEY_IP,
  CONFIG_KEY_GLOBAL,
  CONFIG_KEY_PATH,
  CONFIG_KEY_HEADER,
  CONFIG_KEY_COOKIE,
  CONFIG_KEY_QUERY,
  CONFIG_KEY_GIVEN /* with the request, by the program */
} config_source;

typedef struct config_key_part {
  config_source source;
  const char *name; /* of the header, cookie or parameter, or words for what is given */
} config_key_part;

/* Alternatives. An empty list matches every request. */
typedef struct config_list {
  size_t count;
  const char **items;
} config_list;

typedef struct config_header {
  const char *name;
  const char *value; /* NULL: any value */
} config_header;

/* All its parts must hold. */
typedef struct config_condition {
  config_list methods, hosts, paths;
  size_t header_count;
  config_header *headers;
} config_condition;

/* Another limit, for one key or for a plan's. */
typedef struct config_tier {
  const char *name;  /* the plan, or the key as the store knows it, which may be a secret */
  const char *limit; /* NULL for unlimited */
  size_t line;
  size_t index; /* among the rule's limits, of which its own is 0 */
} config_tier;

typedef struct config_rule {
  const char *name;  /* letters, digits and "_.:-" */
  const char *title; /* or NULL */
  size_t line;
  config_condition match;
  size_t unless_count;
  config_condition *unless;
  size_t part_count;
  config_key_part parts[CONFIG_MAX_KEY_PARTS];
  /* For a key that is given: the headers, cookies and parameters from which the program makes it.
   */
  size_t input_count;
  config_key_part inputs[CONFIG_MAX_KEY_PARTS];
  bool is_its_input; /* it is the one of those, with nothing added */
  tidegate_rule limit;
  size_t override_count, plan_count;
  config_tier *overrides, *plans; /* the first are sorted by key */
  const char *keys_path;          /* or NULL */
  size_t keys_line;
  struct config_keys *keys;    /* once config_read_keys has read them */
  tidegate_statuses *failures; /* NULL if every request counts */
  bool never_matches;          /* it is for calls that name it */
  bool has_cap, has_quota;     /* in any of its limits */
  bool shadow;
  const char *on_failure; /* or NULL, for the store's */
  tidegate_showing showing;
  bool name_is_generic; /* as in tidegate_limiter_options */
} config_rule;

bool config_is_on_failure(const char *text);

/* A field that is for the program which runs the policy. `text` is NULL if the file has none. */
typedef struct config_text {
  const char *name, *text;
  size_t line;
} config_text;
#define CONFIG_TEXTS 4

typedef struct config {
  const char *name; /* of the file, for messages */
  config_text texts[CONFIG_TEXTS];
  tidegate_proxy_options proxies;   /* ready for tidegate_client_find; holds ipv6_prefix too */
  tidegate_networks *exempt, *deny; /* or NULL */
  config_list cors_origins;
  tidegate_showing showing; /* for the rules that do not say */
  int64_t timeout;          /* the longest that a leaky bucket may hold a request */
  size_t rule_count;
  config_rule *rules;
  bool reads_methods, reads_paths; /* in some rule's match or key */
  struct config_block *blocks;     /* owns the memory of all the above */
} config;

/* Such as "limits.yaml:7: unknown field "limt" ...". Holds no secret. Print it with app_say. */
typedef struct config_error {
  char message[1024];
} config_error;

/* Each gives NULL on failure. `name` stands for the file in messages. */
config *config_read(const char *path, config_error *error);
config *config_parse(const char *text, size_t length, const char *name, config_error *error);

/* Reads the rules' files of keys, which a policy needs. */
bool config_read_keys(config *settings, config_error *error);

/* How many keys the rule's file has. */
size_t config_key_count(const config_rule *rule);

/* Fails if a file of keys is empty where `old` had some, as one that is being written would be. */
bool config_may_replace(const config *settings, const config *old, config_error *error);

/* One rule, which matches everything. All but `limit` may be NULL. */
typedef struct config_line {
  const char *limit;
  const char *name;     /* by default "default", which is generic */
  const char *key;      /* words for a key that is given, in place of the address */
  const char *failures; /* such as "401,403" */
} config_line;

config *config_from_line(const config_line *line, const char *name, config_error *error);

/* One with no rules. */
config *config_empty(const char *name, config_error *error);

/* NULL is allowed. */
void config_free(config *settings);

/* The field of that name, with each ${VARIABLE} in it replaced. False if one is not set. */
bool config_find_text(config *settings, const char *name, config_text *found, config_error *error);

/* Writes an error at a line of the file, where 0 is the whole. Gives false. */
__attribute__((format(printf, 4, 5))) bool
config_fail(const config *settings, size_t line, config_error *error, const char *format, ...);

/* The rule of that name, or NULL. */
static inline const config_rule *config_find_rule(const config *settings, const char *name) {
  for (size_t i = 0; i < settings->rule_count; i++)
    if (strcmp(settings->rules[i].name, name) == 0)
      return &settings->rules[i];
  return NULL;
}

/* The rule's key as it is written, such as "ip" or "header:X-Api-Key,path". */
#define CONFIG_KEY_KIND_SIZE 200
void config_key_kind(const config_rule *rule, char kind[CONFIG_KEY_KIND_SIZE]);

/* As written in a key: "ip", or "header:" with the name to follow. */
static inline const char *config_source_name(config_source source) {
  static const char *const sources[] = {
      [CONFIG_KEY_IP] = "ip",          [CONFIG_KEY_GLOBAL] = "global",
      [CONFIG_KEY_PATH] = "path",      [CONFIG_KEY_HEADER] = "header:",
      [CONFIG_KEY_COOKIE] = "cookie:", [CONFIG_KEY_QUERY] = "query:",
      [CONFIG_KEY_GIVEN] = "",
  };
  return sources[source];
}

bool config_has_cap(const tidegate_rule *limit);

#endif
