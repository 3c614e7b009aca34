#include "common/store.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"

const char *app_store_url(const char *option, const char *otherwise) {
  if (option)
    return option;
  const char *variable = getenv("TIDEGATE_STORE");
  return variable && *variable ? variable : otherwise;
}

void app_store_warn_of_conflict(const char *path, const char *named) {
  const char *variable = app_store_url(NULL, NULL);
  if (named && variable && strcmp(named, variable) != 0)
    app_say("warning: TIDEGATE_STORE is ignored, because %s names another store", path);
}

void app_store_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context;
  app_say("%s%s", kind == TIDEGATE_NOTICE_WARNING ? "warning: " : "", message);
}

tidegate_store *app_store_open(const char *url, const tidegate_store_options *options) {
  tidegate_store_options chosen = options ? *options : (tidegate_store_options){0};
  chosen.size = sizeof chosen;
  if (!chosen.notice)
    chosen.notice = app_store_notice;
  tidegate_error error;
  tidegate_store *store = tidegate_store_open_with(url, &chosen, &error);
  if (!store)
    app_say("%s", error.message);
  return store;
}

/* Opening a shared store would create it, and an isolated Redis store cleans up on the server. */
tidegate_store *app_store_open_inert(const char *url, tidegate_error *error) {
  tidegate_store_options options = {.size = sizeof options,
                                    .one_shot = true,
                                    .isolated = strncasecmp(url, "shared:", 7) == 0,
                                    .keeps_no_notes = true};
  return tidegate_store_open_with(url, &options, error);
}

bool app_store_check(const char *url, tidegate_error *error) {
  tidegate_store *store = app_store_open_inert(url, error);
  tidegate_store_close(store);
  return store != NULL;
}

typedef struct file_words {
  char text[PATH_MAX + 16];
} file_words;

static file_words words_for(const char *path) {
  file_words words = {","};
  char whole[PATH_MAX];
  if (path && realpath(path, whole))
    snprintf(words.text, sizeof words.text, " with %s,", whole);
  return words;
}

void app_store_advertise(tidegate_store *store, const char *program, const char *path,
                         const char *place) {
  char user[2 * sizeof(file_words)];
  snprintf(user, sizeof user, "%.32s%s %.4000s", program, words_for(path).text, place);
  tidegate_store_advertise(store, user);
}

bool app_store_user_runs(const char *user, const char *path) {
  return strstr(user, words_for(path).text) != NULL;
}

/* ---- Default stores ---- */

/* A relative path would give each working directory an allowance of its own. */
static const char *if_absolute(const char *path) {
  return path && path[0] == '/' ? path : NULL;
}

static const char *own_home(void) {
  const struct passwd *user = getpwuid(geteuid());
  return user ? if_absolute(user->pw_dir) : NULL;
}

static const char *home_directory(void) {
  const char *home = if_absolute(getenv("HOME"));
  return home ? home : own_home();
}

/* Whether root would make the file, or folders for it, in a folder of another user's. */
static bool would_spoil(const char *directory, const char *name) {
  char path[2 * PATH_MAX];
  struct stat about;
  snprintf(path, sizeof path, "%s/%s", directory, name);
  if (geteuid() != 0 || stat(path, &about) == 0)
    return false;
  for (char *slash; (slash = strrchr(path, '/')) && slash > path;) {
    *slash = '\0';
    if (stat(path, &about) == 0)
      return about.st_uid != 0;
  }
  return false;
}

static bool make_directory(const char *path) {
  return mkdir(path, 0700) == 0 || errno == EEXIST;
}

static bool make_directories(char *path) {
  if (make_directory(path))
    return true;
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    bool made = make_directory(path);
    *slash = '/';
    if (!made)
      return false;
  }
  return make_directory(path);
}

static bool fail(tidegate_error *error, const char *directory) {
  error->status = TIDEGATE_ERR_SYSTEM;
  if (directory)
    snprintf(error->message, sizeof error->message, "cannot create %.180s: %s", directory,
             strerror(errno));
  else
    snprintf(error->message, sizeof error->message, "there is no home directory for the store");
  return false;
}

static bool find(const char *directory, const char *name, bool make, app_state *state,
                 tidegate_error *error) {
  const char *own = if_absolute(getenv("XDG_STATE_HOME"));
  const char *base = directory ? directory : own ? own : home_directory();
  if (!base)
    return fail(error, NULL);
  /* systemd joins several directories with colons. */
  int length = snprintf(state->path, sizeof state->path, "%.*s%s",
                        (int)strcspn(base, directory ? ":" : ""), base,
                        directory ? ""
                        : own     ? "/tidegate"
                                  : "/.local/state/tidegate");
  if (!directory && would_spoil(state->path, name) && own_home())
    length = snprintf(state->path, sizeof state->path, "%s/.local/state/tidegate", own_home());
  errno = ENAMETOOLONG;
  if ((size_t)length + strlen(name) + 1 >= PATH_MAX || (make && !make_directories(state->path)))
    return fail(error, state->path);
  snprintf(state->path + length, sizeof state->path - (size_t)length, "/%s", name);

  char *end = stpcpy(state->url, "shared://");
  for (const unsigned char *c = (unsigned char *)state->path; *c; c++)
    end += snprintf(end, sizeof "%FF",
                    *c <= ' ' || *c > '~' || strchr("%?#@'", *c) ? "%%%02X" : "%c", *c);
  return true;
}

bool app_state_in(const char *directory, const char *name, app_state *state,
                  tidegate_error *error) {
  return find(directory, name, false, state, error);
}

bool app_state_of_shell(bool make, app_state *state, tidegate_error *error) {
  return find(NULL, "store", make, state, error);
}

bool app_state_of_server(const char *directory, const char *address, bool make, app_state *state,
                         tidegate_error *error) {
  char name[NAME_MAX] = "serve-", *end = name + strlen(name);
  for (; *address && end < name + sizeof name - 2; address++) {
    *end++ = (char)(*address == '/' ? '_' : *address);
    if (*address == '_')
      *end++ = '~';
  }
  return find(directory ? directory : if_absolute(getenv("STATE_DIRECTORY")), name, make, state,
              error);
}
