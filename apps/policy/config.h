/* The server's configuration file, read and checked. It is plain data, tied to no store. */
#ifndef TIDEGATE_POLICY_CONFIG_H
#define TIDEGATE_POLICY_CONFIG_H

#include <tidegate.h>

#define CONFIG_MAX_BYTES (8 << 20)
#define CONFIG_MAX_RULES 1024
#define CONFIG_MAX_OVERRIDES 100000 /* over all rules */
#define CONFIG_MAX_HEADERS 16       /* in one match */
#define CONFIG_MAX_KEY_PARTS 8

/* What is expected, for messages. */
#define CONFIG_PROXIES "nginx, caddy, traefik or envoy"
#define CONFIG_TOKEN_FORM "at least 16 ASCII characters, with no space"

typedef enum config_proxy {
  CONFIG_PROXY_UNSET,
  CONFIG_PROXY_NGINX,
  CONFIG_PROXY_CADDY,
  CONFIG_PROXY_TRAEFIK,
  CONFIG_PROXY_ENVOY
} config_proxy;

typedef enum config_source {
  CONFIG_KEY_IP,
  CONFIG_KEY_GLOBAL,
  CONFIG_KEY_PATH,
  CONFIG_KEY_HEADER,
  CONFIG_KEY_COOKIE
} config_source;

typedef struct config_key_part {
  config_source source;
  const char *name; /* of the header or cookie */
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

typedef struct config_override {
  const char *key; /* as the store knows it. It may be a secret */
  const char *limit;
  size_t line;
} config_override;

typedef struct config_rule {
  const char *name; /* letters, digits and "_.:-" */
  size_t line;
  config_list methods, hosts, paths;
  size_t header_count;
  config_header *headers; /* all must match */
  size_t part_count;
  config_key_part parts[CONFIG_MAX_KEY_PARTS];
  tidegate_rule limit;
  size_t override_count;
  config_override *overrides; /* sorted by key */
  bool never_matches;         /* it is for calls that name it */
  bool has_cap;               /* in its limit or an override */
  bool shadow;
  tidegate_showing showing;
  bool name_is_generic; /* as in tidegate_limiter_options */
} config_rule;

typedef struct config {
  const char *listen, *store, *token; /* NULL if the file has none */
  size_t store_line;
  config_proxy proxy;
  tidegate_proxy_options proxies;   /* ready for tidegate_client_find; holds ipv6_prefix too */
  tidegate_networks *exempt, *deny; /* or NULL */
  tidegate_showing showing;         /* for the rules that do not say */
  int64_t timeout;                  /* the longest that a leaky bucket may hold a request */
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

/* One rule named "default", which matches everything and is keyed by address. */
config *config_from_limit(const char *limit, config_error *error);

/* Reading leaves the store's URL unchecked. This checks it, and connects to nothing. */
bool config_check_store(const config *settings, const char *name, config_error *error);

/* Refuses what needs to see a request end, which `serve` never does. */
bool config_check_for_server(const config *settings, const char *name, config_error *error);

/* NULL is allowed. */
void config_free(config *settings);

/* The rule of that name, or NULL. */
const config_rule *config_find_rule(const config *settings, const char *name);

/* The override for a key as the store knows it, or NULL. */
const config_override *config_find_override(const config_rule *rule, const char *key);

/* CONFIG_PROXY_UNSET if there is no proxy of that name. */
config_proxy config_proxy_named(const char *name);

/* As written in a key: "ip", or "header:" with the name to follow. */
const char *config_source_name(config_source source);

/* Whether its `match` leaves any request out. */
bool config_has_match(const config_rule *rule);

/* The rule's key as it is written, such as "ip" or "header:X-Api-Key,path". */
#define CONFIG_KEY_KIND_SIZE 200
void config_key_kind(const config_rule *rule, char kind[CONFIG_KEY_KIND_SIZE]);

/* Starts the words with which a program that runs this file advertises its store. */
#define CONFIG_USER_SIZE 4400
void config_describe_user(const char *program, const char *path, char user[CONFIG_USER_SIZE]);

bool config_has_cap(const tidegate_rule *limit);

bool config_token_is_valid(const char *token);

#endif
