/* Starting, reloading and stopping. */
#include "server/server.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/store.h"

#define GRPC_DEFAULT "127.0.0.1:8081"
#define TEND_INTERVAL 250000 /* microseconds */
#define TENDS_PER_ANNOUNCEMENT 240

/* Sums over the configuration's files. */
typedef struct files {
  uint64_t paths, identities, contents;
} files;

typedef struct process {
  const server_options *options;
  const char *listen, *store; /* as they were at the start, since a reload cannot change them */
  sigset_t signals;
  generation *latest; /* the main thread's own reference */
  bool has_run;
  app_state state; /* if the store is the default one */
  files files;     /* as they were when they were last read */
  files swapped;   /* and at the last look, if they differed */
  server server, admin;
  listener grpc_address;
} process;

static void add_file(files *sums, const char *path) {
  struct stat about = {0};
  if (!path)
    return;
  stat(path, &about);
  while (*path)
    sums->paths = sums->paths * 31 + (unsigned char)*path++;
  sums->identities = sums->identities * 31 + about.st_ino + ((uint64_t)about.st_dev << 32);
  sums->identities +=
      S_ISDIR(about.st_mode) ? (uint64_t)about.st_mtime : 0; /* it has other files */
  sums->contents = sums->contents * 31 + (uint64_t)about.st_size + ((uint64_t)about.st_mtime << 32);
}

static files look_at_files(const process *self) {
  const config *settings = self->latest->settings;
  files sums = {0};
  add_file(&sums, self->options->path);
  for (size_t i = 0; i < settings->rule_count; i++)
    add_file(&sums, settings->rules[i].keys_path);
  const server_options *options = self->options;
  const char *others[] = {options->envoy_path, options->tls_cert, options->tls_key,
                          options->tls_client_ca};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    add_file(&sums, others[i]);
  const envoy_config *envoy = self->latest->server.envoy;
  for (size_t i = 0; envoy && i < envoy->root.child_count; i++)
    add_file(&sums, envoy->root.children[i]->file);
  return sums;
}

static void refuse_reload(process *self, const char *cause) {
  log_say("the old rules stay: %s", cause);
  self->server.failed_reloads++;
}

/* Drops the counts of the rules that are gone, and starts those of the new ones. */
static void carry_over_metrics(tidegate_store *counters, const generation *old,
                               const generation *new) {
  for (size_t i = 0; old && i < old->settings->rule_count; i++)
    if (!config_find_rule(new->settings, old->settings->rules[i].name))
      tidegate_metrics_forget(counters, old->settings->rules[i].name);
  for (size_t i = 0; i < new->settings->rule_count; i++)
    tidegate_metrics_declare(counters, new->settings->rules[i].name);
  const envoy_config *envoy = new->server.envoy;
  if (!envoy)
    return;
  for (const envoy_limit *each = old ? old->server.envoy->limits : NULL; each; each = each->next)
    if (!envoy_config_has_label(envoy, each->label))
      tidegate_metrics_forget(counters, each->label);
  for (const envoy_limit *each = envoy->limits; each && each->index < CONFIG_MAX_RULES;
       each = each->next)
    if (each->rule)
      tidegate_metrics_declare(counters, each->label);
}

static void take_up(process *self, generation *rules) {
  if (self->latest)
    generation_announce(self->latest, false);
  carry_over_metrics(self->server.counters, self->latest, rules);
  generation_release(self->latest);
  self->latest = generation_retain(rules);
  generation_announce(rules, true);
  tidegate_store_hasten(self->server.store);
}

static void read_again(process *self) {
  if (!self->options->path && !self->options->envoy_path) {
    log_say("there is no file to reload, since the rule came from --limit");
    return;
  }
  config_error error;
  server_settings settings;
  if (!server_settings_read(self->options, &settings, &error)) {
    refuse_reload(self, error.message);
    return;
  }
  bool store_changed = strcmp(settings.store.text, self->store) != 0;
  if (!config_may_replace(settings.policy, self->latest->settings, &error) ||
      (store_changed && !server_check_store(&settings, &error))) {
    server_settings_free(&settings);
    refuse_reload(self, error.message);
    return;
  }
  if (strcmp(settings.listen, self->listen) != 0)
    log_say("warning: a change to listen takes effect only at a restart");
  if (store_changed)
    log_say("warning: a change to store takes effect only at a restart");
  size_t count = settings.policy->rule_count, keys = 0;
  for (size_t i = 0; i < count; i++)
    keys += config_key_count(&settings.policy->rules[i]);
  tidegate_error cause;
  generation *rules = generation_open(&settings, self->server.store, &cause);
  if (!rules) {
    refuse_reload(self, cause.message);
    return;
  }
  take_up(self, rules);
  generation_release(atomic_exchange(&self->admin.reloaded, generation_retain(rules)));
  generation_release(atomic_exchange(&self->server.reloaded, rules));
  self->server.reloads++;
  if (self->options->path)
    log_say("reloaded %s: %zu rule%s and %zu key%s", self->options->path, count,
            count == 1 ? "" : "s", keys, keys == 1 ? "" : "s");
  if (settings.envoy)
    log_say("reloaded %s: %zu limit%s", self->options->envoy_path, settings.envoy->limit_count,
            settings.envoy->limit_count == 1 ? "" : "s");
}

static void reload(process *self) {
  files before = look_at_files(self);
  read_again(self);
  files after = look_at_files(self);
  self->files = after.paths == before.paths ? before : after;
}

/* A file that is edited in place may be half written, but one that has been swapped in is whole.
 * Some editors make a new file and then fill it, so it must also stay as it is for a while. */
static void reload_if_swapped(process *self) {
  files now = look_at_files(self);
  if (now.identities != self->files.identities && !memcmp(&now, &self->swapped, sizeof now))
    reload(self);
  self->swapped = now;
}

static void handle_signals(void *context) {
  process *self = context;
  if (self->server.grpc)
    app_say("the gRPC address is %s", self->grpc_address.name);
  app_say("listening on %s, with the store %s", self->server.listener.name,
          tidegate_store_url(self->server.store));
  if (self->options->admin_listen)
    app_say("the admin address is %s", self->admin.listener.name);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, TEND_INTERVAL}, {0, TEND_INTERVAL}}, NULL);
  int number;
  for (unsigned tends = 0;
       sigwait(&self->signals, &number) == 0 && (number == SIGHUP || number == SIGALRM);)
    if (number == SIGHUP) {
      reload(self);
    } else {
      if (++tends % TENDS_PER_ANNOUNCEMENT == 0)
        generation_announce(self->latest, true);
      if (tends % 2 == 0)
        reload_if_swapped(self);
      leases_expire(self->server.leases);
      if (!tidegate_store_is_remote(self->server.store)) /* or else the transport does */
        tidegate_store_tend(self->server.store);
    }
  log_say("stopping, once the requests in hand are answered");
  /* A second SIGTERM or SIGINT now ends the process at once. */
  sigdelset(&self->signals, SIGHUP);
  sigdelset(&self->signals, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &self->signals, NULL);
}

/* Threads inherit the mask, so these reach only sigwait. An ignored signal need not reach it. */
static void block_signals(sigset_t *signals) {
  static const int handled[] = {SIGHUP, SIGALRM, SIGTERM, SIGINT};
  sigemptyset(signals);
  for (size_t i = 0; i < sizeof handled / sizeof *handled; i++)
    sigaddset(signals, handled[i]);
  pthread_sigmask(SIG_BLOCK, signals, NULL);
  for (size_t i = 0; i < sizeof handled / sizeof *handled; i++)
    signal(handled[i], SIG_DFL);
  signal(SIGPIPE, SIG_IGN);
}

static void on_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context;
  if (log_is_writable())
    app_store_notice(NULL, kind, message);
}

/* No later server is the successor of one whose port the system chose, so its file goes with it. */
static void remove_passing_state(const process *self) {
  if (self->server.listener.is_chosen && *self->state.url)
    unlink(self->state.path);
}

static tidegate_store *open_default_store(process *self, const tidegate_store_options *options,
                                          tidegate_error *error) {
  tidegate_store *store = NULL;
  if (app_state_of_server(NULL, self->server.listener.name, true, &self->state, error)) {
    remove_passing_state(self);
    store = tidegate_store_open_with(self->state.url, options, error);
    /* To pass over a file that is there would give everyone a new allowance. */
    struct stat about;
    if (store || (stat(self->state.path, &about) == 0 && about.st_size > 0))
      return store;
  }
  app_say("warning: usage is kept in memory, which a restart erases and no command can reach: %s",
          error->message);
  return tidegate_store_open_with("memory://", options, error);
}

static void advertise(const process *self) {
  char place[LISTEN_TEXT_SIZE + 8];
  snprintf(place, sizeof place, "on %s", self->server.listener.name);
  app_store_advertise(self->server.store, "serve",
                      self->options->path ? self->options->path : self->options->envoy_path, place);
}

/* Takes over `settings`. Returns false after printing an error. */
static bool open_rules(process *self, const server_settings *settings) {
  server *owner = &self->server;
  tidegate_error error;
  tidegate_store_options options = {.size = sizeof options, .notice = on_notice};
  owner->store = *self->store ? tidegate_store_open_with(self->store, &options, &error)
                              : open_default_store(self, &options, &error);
  size_t line = owner->store ? 0 : settings->store.line;
  if (owner->store)
    owner->rules = generation_open(settings, owner->store, &error);
  else
    server_settings_free(settings);
  if (line > 0)
    app_say("%s:%zu: %s", self->options->path, line, error.message);
  else if (!owner->rules)
    app_say("%s", error.message);
  if (!owner->rules)
    return false;
  take_up(self, owner->rules);
  self->files = look_at_files(self);
  tidegate_store_tend(owner->store);
  advertise(self);
  return true;
}

static void serve_front(void *context) {
  process *self = context;
  self->has_run = http_serve(&self->server, handle_signals, self);
}

/* The admin address answers for as long as the front does, so /healthz shows that it is stopping.
 */
static bool serve_both(process *self) {
  server *front = &self->server, *admin = &self->admin;
  front->front = admin->front = front;
  front->answers_operators = !self->options->admin_listen;
  if (front->answers_operators) {
    serve_front(self);
    return self->has_run;
  }
  admin->answers_operators = true;
  admin->store = front->store;
  admin->counters = front->counters;
  admin->leases = front->leases;
  admin->rules = generation_retain(front->rules);
  return http_serve(admin, serve_front, self) && self->has_run;
}

static int serve(process *self, const server_settings *settings) {
  server *owner = &self->server;
  if (!self->listen || !self->store || !listener_open(&owner->listener, self->listen)) {
    server_settings_free(settings);
    return self->listen && self->store ? APP_ERROR : app_error("out of memory");
  }
  const char *admin = self->options->admin_listen;
  bool has_admin = admin && listener_open(&self->admin.listener, admin);
  const char *grpc = self->options->grpc_listen ? self->options->grpc_listen : GRPC_DEFAULT;
  if (settings->envoy && has_admin == !!admin && listener_open(&self->grpc_address, grpc))
    owner->grpc_address = &self->grpc_address;
  int status = APP_ERROR;
  owner->counters = tidegate_store_open("memory://?max_memory=16MiB", NULL);
  if ((admin && !has_admin) || (settings->envoy && !owner->grpc_address))
    server_settings_free(settings);
  else if (open_rules(self, settings))
    status = owner->counters && (owner->leases = leases_open(owner->store)) && serve_both(self)
                 ? APP_DONE
                 : app_error("cannot start the server: out of memory, threads or descriptors");
  if (has_admin)
    listener_close(&self->admin.listener);
  if (owner->grpc_address)
    listener_close(owner->grpc_address);
  remove_passing_state(self);
  listener_close(&owner->listener);
  return status;
}

int server_run(const server_options *options) {
  config_error error;
  server_settings settings;
  if (!server_settings_read(options, &settings, &error))
    return app_error("%s", error.message);
  char *listen = strdup(settings.listen), *store = strdup(settings.store.text);
  process self = {.options = options, .listen = listen, .store = store};
  server *owner = &self.server;
  block_signals(&self.signals);
  int status = serve(&self, &settings);
  leases_close(owner->leases);
  generation_release(self.latest);
  generation_release(owner->reloaded);
  generation_release(owner->rules);
  generation_release(self.admin.reloaded);
  generation_release(self.admin.rules);
  tidegate_store_close(owner->counters);
  tidegate_store_close(owner->store);
  free(listen);
  free(store);
  return status;
}
