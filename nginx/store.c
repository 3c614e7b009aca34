/* The store that a configuration uses, and the rules that are opened on it. */
#include "module.h"

#include <libgen.h>

#include "common/store.h"

#define TEND_INTERVAL 250 /* milliseconds */
#define TENDS_PER_ANNOUNCEMENT 240

static ngx_int_t refuse(const ngx_conf_t *cf, const char *message) {
  ngx_log_error(NGX_LOG_EMERG, cf->log, 0, "tidegate: %s", message);
  return NGX_ERROR;
}

static void log_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context;
  ngx_uint_t level = kind == TIDEGATE_NOTICE_OUTAGE ? NGX_LOG_ERR : NGX_LOG_WARN;
  ngx_log_error(level, ngx_cycle->log, 0, "tidegate: %s", message);
}

/* tidegate_store outranks the policy files. Sets "" for the default. */
static ngx_int_t choose_url(const ngx_conf_t *cf, const main_settings *settings, const char **url) {
  *url = settings->url.data ? (const char *)settings->url.data : "";
  for (const directive *each = settings->directives; each && !settings->url.data;
       each = each->next) {
    config_text named;
    config_error error;
    if (!config_find_text(each->settings, "store", &named, &error))
      return refuse(cf, error.message);
    if (named.text && **url && strcmp(named.text, *url) != 0)
      return refuse(cf, "the policy files name different stores: choose one with tidegate_store");
    *url = named.text ? named.text : *url;
  }
  if (ngx_strncasecmp((u_char *)*url, (u_char *)"memory:", strlen("memory:")) == 0)
    return refuse(
        cf, "each worker would have a memory store of its own: name none, and they share one");
  return NGX_OK;
}

/* The folder above nginx's for request bodies. "" if that is missing, or there is no server. */
static void find_state_folder(const ngx_conf_t *cf, char folder[PATH_MAX]) {
  const ngx_http_core_main_conf_t *core =
      ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
  ngx_http_core_srv_conf_t **servers = core->servers.elts;
  const ngx_http_core_loc_conf_t *first =
      core->servers.nelts ? (*servers)->ctx->loc_conf[ngx_http_core_module.ctx_index] : NULL;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s",
           first ? (const char *)first->client_body_temp_path->name.data : "");
  if (!first || !realpath(dirname(path), folder))
    *folder = '\0';
}

/* It lies beside nginx's folder for request bodies, and is named after the configuration file. */
static tidegate_store *open_default(ngx_conf_t *cf, const tidegate_store_options *options,
                                    tidegate_error *error) {
  char path[PATH_MAX] = "", name[32];
  if (!realpath((const char *)cf->cycle->conf_file.data, path))
    *path = '\0';
  snprintf(name, sizeof name, "tidegate-%08x", ngx_crc32_long((u_char *)path, strlen(path)));
  app_state state;
  tidegate_store *store = NULL;
  *error =
      (tidegate_error){TIDEGATE_ERR_SYSTEM, "the folder above client_body_temp_path is missing"};
  if (*options->state_directory && app_state_in(options->state_directory, name, &state, error))
    store = tidegate_store_open_with(state.url, options, error);
  if (store || error->status != TIDEGATE_ERR_SYSTEM)
    return store;
  ngx_log_error(NGX_LOG_WARN, cf->log, 0,
                "tidegate: usage is kept in RAM, which a reboot erases: %s", error->message);
  snprintf(path, sizeof path, "shared://nginx-%s", name);
  return tidegate_store_open_with(path, options, error);
}

static tidegate_store *open_url(ngx_conf_t *cf, const char *url, tidegate_error *error) {
  if (ngx_test_config || ngx_process == NGX_PROCESS_SIGNALLER)
    return app_store_open_inert(*url ? url : "memory://", error);
  char folder[PATH_MAX];
  find_state_folder(cf, folder);
  tidegate_store_options options = {
      .size = sizeof options, .notice = log_notice, .state_directory = folder};
  return *url ? tidegate_store_open_with(url, &options, error) : open_default(cf, &options, error);
}

/* Clients see a rule's name, so that is a hash of the place, and operators are shown the place. */
static ngx_int_t name_by_place(ngx_conf_t *cf, const main_settings *settings, directive *limit) {
  static ngx_str_t http = ngx_string("http"), server = ngx_string("server");
  const ngx_str_t *owner = !limit->server                   ? &http
                           : limit->server->server_name.len ? &limit->server->server_name
                                                            : &server;
  const ngx_str_t *path = &limit->location->name;
  u_char *title = ngx_pcalloc(cf->pool, owner->len + path->len + NGX_INT_T_LEN + 4),
         *name = ngx_pcalloc(cf->pool, 16);
  if (!title || !name)
    return NGX_ERROR;
  u_char *end = ngx_sprintf(title, path->len ? "%V %V" : "%V", owner, path);
  size_t length = (size_t)(end - title);
  ngx_uint_t ordinal = 1;
  for (const directive *each = settings->directives; each != limit; each = each->next) {
    const char *other = each->location ? each->settings->rules->title : "";
    ordinal += ngx_strncmp(other, title, length) == 0 && (!other[length] || other[length] == '#');
  }
  if (ordinal > 1)
    end = ngx_sprintf(end, "#%ui", ordinal);
  ngx_sprintf(name, "%08xD", ngx_crc32_long(title, (size_t)(end - title)));
  limit->settings->rules->title = (const char *)title;
  limit->settings->rules->name = (const char *)name;
  return NGX_OK;
}

static void announce(const main_settings *settings, bool is_in_use) {
  for (const directive *each = settings->directives; each; each = each->next)
    for (int shadow = 0; shadow < 2; shadow++)
      if (each->policies[shadow])
        policy_announce(each->policies[shadow], is_in_use);
}

static ngx_int_t open_policies(ngx_conf_t *cf, main_settings *settings, directive *each) {
  tidegate_error error;
  if (each->location && name_by_place(cf, settings, each) != NGX_OK)
    return NGX_ERROR;
  each->settings->proxies.ipv6_prefix = (int)settings->ipv6_prefix;
  for (int shadow = 0; shadow < 2; shadow++)
    if (each->is_used[shadow] &&
        !(each->policies[shadow] = policy_open(each->settings, settings->store, shadow, &error)))
      return refuse(cf, error.message);
  return NGX_OK;
}

ngx_int_t store_open(ngx_conf_t *cf, main_settings *settings) {
  const char *url, *file = NULL;
  const main_settings *old =
      ngx_is_init_cycle(cf->cycle->old_cycle)
          ? NULL
          : ngx_http_cycle_get_module_main_conf(cf->cycle->old_cycle, ngx_http_tidegate_module);
  tidegate_error error;
  if (choose_url(cf, settings, &url) != NGX_OK)
    return NGX_ERROR;
  for (const directive *each = settings->directives; each; each = each->next) {
    int prefix = each->settings->proxies.ipv6_prefix;
    if (prefix && settings->ipv6_prefix && prefix != settings->ipv6_prefix)
      return refuse(cf, "the policy files and tidegate_ipv6_prefix must agree on one prefix");
    settings->ipv6_prefix = prefix ? prefix : settings->ipv6_prefix;
    config_error fault;
    for (const directive *was = old && each->is_file ? old->directives : NULL; was; was = was->next)
      if (!config_may_replace(each->settings, was->settings, &fault))
        return refuse(cf, fault.message);
    file = file || !each->is_file ? file : each->settings->name;
  }
  if (!(settings->store = open_url(cf, url, &error)))
    return refuse(cf, error.message);
  settings->is_remote = tidegate_store_is_remote(settings->store);
  for (directive *each = settings->directives; each; each = each->next)
    if (open_policies(cf, settings, each) != NGX_OK)
      return NGX_ERROR;
  if (ngx_test_config || ngx_process == NGX_PROCESS_SIGNALLER)
    return NGX_OK;
  app_store_advertise(settings->store, "nginx", file, (const char *)cf->cycle->conf_file.data);
  if (old && old->store && !old->is_remote)
    announce(old, false);
  if (!settings->is_remote)
    announce(settings, true);
  return NGX_OK;
}

/* ---- In a worker ---- */

static struct {
  ngx_event_t timer;
  unsigned count;
  ngx_connection_t connection; /* for nginx's debug log, which reads one from every timer */
} tending;

static void on_timer(ngx_event_t *timer) {
  const main_settings *settings =
      ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_tidegate_module);
  if (!settings || !settings->store)
    return;
  if (ngx_worker == 0 && !ngx_exiting && tending.count++ % TENDS_PER_ANNOUNCEMENT == 0)
    announce(settings, true);
  if (settings->is_remote)
    tidegate_store_may_block(settings->store); /* which keeps an idle worker's blocks fresh */
  else
    tidegate_store_tend(settings->store);
  ngx_add_timer(timer, TEND_INTERVAL);
}

ngx_int_t store_start_tending(ngx_cycle_t *cycle) {
  if (ngx_process == NGX_PROCESS_HELPER)
    return NGX_OK;
  const main_settings *settings =
      ngx_http_cycle_get_module_main_conf(cycle, ngx_http_tidegate_module);
  tending.timer = (ngx_event_t){
      .handler = on_timer, .data = &tending.connection, .log = cycle->log, .cancelable = 1};
  ngx_add_timer(&tending.timer, 1);
  return settings && settings->is_remote ? redis_start(settings->store, cycle->log) : NGX_OK;
}
