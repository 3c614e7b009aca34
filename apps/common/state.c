#include "common/state.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
