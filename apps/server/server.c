/* Starting, reloading and stopping. */
#include "server.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/state.h"
#include "common/store.h"
#include "http.h"

#define TEND_INTERVAL 250000 /* microseconds */
#define TENDS_PER_ANNOUNCEMENT 240

typedef struct process {
  const server_options *options;
  const char *listen, *store; /* as they were at the start, since a reload cannot change them */
  sigset_t signals;
  generation *latest; /* the main thread's own reference */
  app_state state;    /* if the store is the default one */
  server server;
} process;

static void refuse_reload(process *self, const char *cause) {
  log_say("the old rules stay: %s", cause);
  self->server.metrics.failed_reloads++;
}

static void take_up(process *self, generation *rules) {
  if (self->latest)
    policy_announce(self->latest->policy, false);
  generation_release(self->latest);
  self->latest = generation_retain(rules);
  policy_announce(rules->policy, true);
  tidegate_store_hasten(self->server.store);
}

static void reload(process *self) {
  if (!self->options->path) {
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
  if (store_changed && !server_check_store(&settings, &error)) {
    config_free(settings.policy);
    refuse_reload(self, error.message);
    return;
  }
  if (strcmp(settings.listen, self->listen) != 0)
    log_say("warning: a change to listen takes effect only at a restart");
  if (store_changed)
    log_say("warning: a change to store takes effect only at a restart");
  size_t count = settings.policy->rule_count;
  tidegate_error cause;
  generation *rules = generation_open(&settings, self->server.store, &cause);
  if (!rules) {
    refuse_reload(self, cause.message);
    return;
  }
  take_up(self, rules);
  generation_release(atomic_exchange(&self->server.reloaded, rules));
  self->server.metrics.reloads++;
  log_say("reloaded %s: %zu rule%s", self->options->path, count, count == 1 ? "" : "s");
}

static void handle_signals(void *context) {
  process *self = context;
  app_say("listening on %s, with the store %s", self->server.listener.name,
          tidegate_store_url(self->server.store));
  setitimer(ITIMER_REAL, &(struct itimerval){{0, TEND_INTERVAL}, {0, TEND_INTERVAL}}, NULL);
  int number;
  for (unsigned tends = 0;
       sigwait(&self->signals, &number) == 0 && (number == SIGHUP || number == SIGALRM);)
    if (number == SIGHUP) {
      reload(self);
    } else {
      if (++tends % TENDS_PER_ANNOUNCEMENT == 0)
        policy_announce(self->latest->policy, true);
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
  if (kind != TIDEGATE_NOTICE_WARNING)
    ((server *)context)->metrics.store_is_down = kind == TIDEGATE_NOTICE_OUTAGE;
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
  app_store_advertise(self->server.store, "serve", self->options->path, place);
}

/* Takes over `settings`. Returns false after printing an error. */
static bool open_rules(process *self, const server_settings *settings) {
  server *owner = &self->server;
  tidegate_error error;
  tidegate_store_options options = {.size = sizeof options, .notice = on_notice, .context = owner};
  owner->store = *self->store ? tidegate_store_open_with(self->store, &options, &error)
                              : open_default_store(self, &options, &error);
  size_t line = owner->store ? 0 : settings->store.line;
  if (owner->store)
    owner->rules = generation_open(settings, owner->store, &error);
  else
    config_free(settings->policy);
  if (line > 0)
    app_say("%s:%zu: %s", self->options->path, line, error.message);
  else if (!owner->rules)
    app_say("%s", error.message);
  if (!owner->rules)
    return false;
  take_up(self, owner->rules);
  tidegate_store_tend(owner->store);
  advertise(self);
  return true;
}

static int serve(process *self, const server_settings *settings) {
  server *owner = &self->server;
  if (!self->listen || !self->store || !listener_open(&owner->listener, self->listen)) {
    config_free(settings->policy);
    return self->listen && self->store ? APP_ERROR : app_error("out of memory");
  }
  int status = APP_ERROR;
  if (open_rules(self, settings))
    status = (owner->leases = leases_open(owner->store)) && http_serve(owner, handle_signals, self)
                 ? APP_DONE
                 : app_error("cannot start the server: out of memory, threads or descriptors");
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
  tidegate_store_close(owner->store);
  free(listen);
  free(store);
  return status;
}
