/* The module's directives, and how they are inherited. */
#include "module.h"

static void close_all(void *data) {
  main_settings *settings = data;
  for (directive *each = settings->directives; each; each = each->next) {
    policy_close(each->policies[0]);
    policy_close(each->policies[1]);
    config_free(each->settings);
  }
  tidegate_store_close(settings->store);
}

static void *create_main_settings(ngx_conf_t *cf) {
  ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, sizeof(main_settings));
  if (!cleanup)
    return NULL;
  *(main_settings *)cleanup->data = (main_settings){.ipv6_prefix = NGX_CONF_UNSET};
  cleanup->handler = close_all;
  return cleanup->data;
}

static void *create_location_settings(ngx_conf_t *cf) {
  location_settings *settings = ngx_palloc(cf->pool, sizeof *settings);
  if (settings)
    *settings = (location_settings){NGX_CONF_UNSET_PTR, NGX_CONF_UNSET_PTR, NGX_CONF_UNSET,
                                    NGX_CONF_UNSET, NGX_CONF_UNSET_MSEC};
  return settings;
}

static char *merge_location_settings(ngx_conf_t *cf, void *outer, void *inner) {
  (void)cf;
  location_settings *parent = outer, *self = inner;
  ngx_conf_merge_ptr_value(self->file, parent->file, NULL);
  ngx_conf_merge_ptr_value(self->limits, parent->limits, NULL);
  ngx_conf_merge_value(self->shadow, parent->shadow, 0);
  ngx_conf_merge_value(self->headers, parent->headers, 1);
  ngx_conf_merge_msec_value(self->timeout, parent->timeout, NGX_CONF_UNSET_MSEC);
  if (self->file)
    self->file->is_used[self->shadow] = true;
  for (ngx_uint_t i = 0; self->limits && i < self->limits->nelts; i++)
    ((directive **)self->limits->elts)[i]->is_used[self->shadow] = true;
  return NGX_CONF_OK;
}

static char *refuse(ngx_conf_t *cf, const char *message) {
  ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "tidegate: %s", message);
  return NGX_CONF_ERROR;
}

/* Takes over `settings`. They are kept in the order of the file. */
static directive *add_directive(ngx_conf_t *cf, config *settings) {
  directive **end =
      &((main_settings *)ngx_http_conf_get_module_main_conf(cf, ngx_http_tidegate_module))
           ->directives;
  while (*end)
    end = &(*end)->next;
  *end = ngx_pcalloc(cf->pool, sizeof **end);
  if (*end)
    (*end)->settings = settings;
  else
    config_free(settings);
  return *end;
}

static const char *word_at(const ngx_conf_t *cf, ngx_uint_t index) {
  return (const char *)((ngx_str_t *)cf->args->elts)[index].data;
}

static char *set_policy(ngx_conf_t *cf, ngx_command_t *command, void *data) {
  (void)command;
  location_settings *self = data;
  if (self->file != NGX_CONF_UNSET_PTR)
    return "is duplicate";
  self->file = NULL;
  if (strcmp(word_at(cf, 1), "off") == 0)
    return NGX_CONF_OK;
  ngx_str_t path = ((ngx_str_t *)cf->args->elts)[1];
  if (ngx_conf_full_name(cf->cycle, &path, 1) != NGX_OK)
    return NGX_CONF_ERROR;
  const main_settings *all = ngx_http_conf_get_module_main_conf(cf, ngx_http_tidegate_module);
  for (self->file = all->directives; self->file; self->file = self->file->next)
    if (self->file->is_file && ngx_strcmp(self->file->settings->name, path.data) == 0)
      return NGX_CONF_OK;

  config_error error;
  config *settings = config_read((const char *)path.data, &error);
  if (settings && !(self->file = add_directive(cf, settings)))
    return NGX_CONF_ERROR;
  if (!settings || !config_read_keys(settings, &error))
    return refuse(cf, error.message);
  self->file->is_file = true;
  return NGX_CONF_OK;
}

typedef struct parameters {
  config_line line;
  const char *shadow, *after_auth, *show_keys, *on_failure;
} parameters;

static char *read_parameters(ngx_conf_t *cf, parameters *given) {
  const struct {
    const char *start, **value;
  } known[] = {{"name=", &given->line.name},         {"key=", &given->line.key},
               {"failures=", &given->line.failures}, {"show_keys=", &given->show_keys},
               {"shadow", &given->shadow},           {"after_auth", &given->after_auth},
               {"on_failure=", &given->on_failure}};
  const size_t count = sizeof known / sizeof *known;
  for (ngx_uint_t i = 2; i < cf->args->nelts; i++) {
    const char *word = word_at(cf, i);
    size_t at = 0;
    while (at < count && strncmp(word, known[at].start, strlen(known[at].start)) != 0)
      at++;
    const char *value = at < count ? word + strlen(known[at].start) : NULL;
    bool is_sound =
        value && !*known[at].value && !strchr(known[at].start, '=') == !*value &&
        (known[at].value != &given->show_keys || !strcmp(value, "on") || !strcmp(value, "off"));
    if (!is_sound) {
      ngx_conf_log_error(
          NGX_LOG_EMERG, cf, 0,
          "tidegate: \"%s\" is not expected. A rule with spaces needs quotes, and "
          "may be followed once "
          "each by name=, key=, failures=, on_failure=, show_keys=on|off, shadow and after_auth",
          word);
      return NGX_CONF_ERROR;
    }
    *known[at].value = value;
  }
  return NGX_CONF_OK;
}

/* A variable gives one value of a header, cookie or parameter that a client may have repeated.
 * nginx itself joins the lines of these two headers. */
static void add_input(ngx_pool_t *pool, const char *variable, size_t length, config_rule *rule) {
  static const struct {
    const char *prefix;
    config_source source;
  } kinds[] = {
      {"http_", CONFIG_KEY_HEADER}, {"cookie_", CONFIG_KEY_COOKIE}, {"arg_", CONFIG_KEY_QUERY}};
  char *name = ngx_pcalloc(pool, length + 1);
  if (!name || !strcasecmp(memcpy(name, variable, length), "http_x_forwarded_for") ||
      !strcasecmp(name, "http_cookie"))
    return;
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    if (!strncasecmp(name, kinds[i].prefix, strlen(kinds[i].prefix)) &&
        rule->input_count < CONFIG_MAX_KEY_PARTS)
      rule->inputs[rule->input_count++] =
          (config_key_part){kinds[i].source, name + strlen(kinds[i].prefix)};
}

static void find_inputs(ngx_pool_t *pool, const char *text, config_rule *rule) {
  for (const char *at = strchr(text, '$'); at; at = strchr(at + 1, '$')) {
    bool has_braces = at[1] == '{';
    const char *name = at + 1 + has_braces, *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
      end++;
    add_input(pool, name, (size_t)(end - name), rule);
    rule->is_its_input = at == text && rule->input_count && (!*end || (has_braces && !end[1]));
  }
}

static char *compile_key(ngx_conf_t *cf, directive *limit, const char *text) {
  find_inputs(cf->pool, text, limit->settings->rules);
  ngx_str_t key = {strlen(text), (u_char *)text};
  limit->key = ngx_palloc(cf->pool, sizeof *limit->key);
  ngx_http_compile_complex_value_t compilation = {
      .cf = cf, .value = &key, .complex_value = limit->key};
  return limit->key && ngx_http_compile_complex_value(&compilation) == NGX_OK ? NGX_CONF_OK
                                                                              : NGX_CONF_ERROR;
}

static char *set_limit(ngx_conf_t *cf, ngx_command_t *command, void *data) {
  (void)command;
  location_settings *self = data;
  bool is_off = cf->args->nelts == 2 && strcmp(word_at(cf, 1), "off") == 0;
  if (is_off ? self->limits != NGX_CONF_UNSET_PTR : !self->limits)
    return "cannot be both off and set";
  if (self->limits == NGX_CONF_UNSET_PTR)
    self->limits = is_off ? NULL : ngx_array_create(cf->pool, 1, sizeof(directive *));
  if (is_off)
    return NGX_CONF_OK;
  parameters given = {.line.limit = word_at(cf, 1)};
  if (read_parameters(cf, &given) != NGX_CONF_OK)
    return NGX_CONF_ERROR;
  config_error error;
  config *settings = config_from_line(&given.line, "", &error);
  if (!settings)
    return refuse(cf, error.message);
  directive *limit = add_directive(cf, settings);
  directive **place = limit && self->limits ? ngx_array_push(self->limits) : NULL;
  if (!place)
    return NGX_CONF_ERROR;
  *place = limit;
  settings->rules->shadow = given.shadow;
  if (given.on_failure && !config_is_on_failure(given.on_failure))
    return refuse(cf, "on_failure must be local, allow or deny");
  settings->rules->on_failure = given.on_failure;
  limit->is_after_auth = given.after_auth;
  if (given.show_keys)
    settings->rules->showing =
        strcmp(given.show_keys, "on") == 0 ? TIDEGATE_SHOW_KEYS : TIDEGATE_SHOW_NOTHING;
  if (!given.line.name) {
    limit->location = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    limit->server = cf->cmd_type == NGX_HTTP_MAIN_CONF
                        ? NULL
                        : ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
  }
  return given.line.key ? compile_key(cf, limit, given.line.key) : NGX_CONF_OK;
}

/* Handlers run from the last to the first. The one before authentication must follow real_ip's, and
 * the one after it must precede try_files. */
static ngx_int_t finish_configuration(ngx_conf_t *cf) {
  main_settings *settings = ngx_http_conf_get_module_main_conf(cf, ngx_http_tidegate_module);
  if (!settings->directives && !settings->url.data && !settings->has_metrics)
    return NGX_OK;
  ngx_conf_init_value(settings->ipv6_prefix, 0);
  ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
  ngx_array_t *handlers = &core->phases[NGX_HTTP_PREACCESS_PHASE].handlers;
  response_watch(cf, settings);
  ngx_http_handler_pt *last = ngx_array_push(&core->phases[NGX_HTTP_PRECONTENT_PHASE].handlers);
  if (!last || !ngx_array_push(handlers))
    return NGX_ERROR;
  *last = request_limit_after_auth;
  ngx_http_handler_pt *first = handlers->elts;
  memmove(first + 1, first, (handlers->nelts - 1) * sizeof *first);
  *first = request_limit;
  if (store_open(cf, settings) != NGX_OK)
    return NGX_ERROR;
  return settings->has_metrics ? metrics_open(cf, settings) : NGX_OK;
}

#define ANYWHERE (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF)
#define OF_HTTP(member) NGX_HTTP_MAIN_CONF_OFFSET, offsetof(main_settings, member)
#define OF_LOCATION(member) NGX_HTTP_LOC_CONF_OFFSET, offsetof(location_settings, member)

static ngx_conf_num_bounds_t prefix_bounds = {ngx_conf_check_num_bounds, 1, 128};

static ngx_command_t commands[] = {
    {ngx_string("tidegate_store"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1, ngx_conf_set_str_slot,
     OF_HTTP(url), NULL},
    {ngx_string("tidegate_ipv6_prefix"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1, ngx_conf_set_num_slot,
     OF_HTTP(ipv6_prefix), &prefix_bounds},
    {ngx_string("tidegate_policy"), ANYWHERE | NGX_CONF_TAKE1, set_policy, OF_LOCATION(file), NULL},
    {ngx_string("tidegate_limit"), ANYWHERE | NGX_CONF_1MORE, set_limit, OF_LOCATION(limits), NULL},
    {ngx_string("tidegate_shadow"), ANYWHERE | NGX_CONF_FLAG, ngx_conf_set_flag_slot,
     OF_LOCATION(shadow), NULL},
    {ngx_string("tidegate_headers"), ANYWHERE | NGX_CONF_FLAG, ngx_conf_set_flag_slot,
     OF_LOCATION(headers), NULL},
    {ngx_string("tidegate_timeout"), ANYWHERE | NGX_CONF_TAKE1, ngx_conf_set_msec_slot,
     OF_LOCATION(timeout), NULL},
    {ngx_string("tidegate_metrics"), NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS, metrics_set_handler,
     NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL},
    ngx_null_command};

static ngx_http_module_t context = {.preconfiguration = variables_add,
                                    .postconfiguration = finish_configuration,
                                    .create_main_conf = create_main_settings,
                                    .create_loc_conf = create_location_settings,
                                    .merge_loc_conf = merge_location_settings};

ngx_module_t ngx_http_tidegate_module = {NGX_MODULE_V1,
                                         .ctx = &context,
                                         .commands = commands,
                                         .type = NGX_HTTP_MODULE,
                                         .init_process = store_start_tending,
                                         .exit_process = redis_stop};
