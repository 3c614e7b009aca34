#include "cli/default_store.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"

/* A relative path would give each working directory an allowance of its own. */
static const char *if_absolute(const char *path) {
  return path && path[0] == '/' ? path : NULL;
}

static const char *home_directory(void) {
  const char *home = if_absolute(getenv("HOME"));
  if (home)
    return home;
  const struct passwd *user = getpwuid(getuid());
  return user ? if_absolute(user->pw_dir) : NULL;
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

bool cli_default_store(char url[CLI_DEFAULT_URL_SIZE]) {
  const char *state = if_absolute(getenv("XDG_STATE_HOME"));
  const char *base = state ? state : home_directory();
  if (!base) {
    app_say("there is no home directory for the store: give --store, or set TIDEGATE_STORE");
    return false;
  }
  char directory[PATH_MAX];
  int length =
      snprintf(directory, sizeof directory, "%s%s/tidegate", base, state ? "" : "/.local/state");
  errno = ENAMETOOLONG;
  if (length >= PATH_MAX || !make_directories(directory)) {
    app_say("cannot create %s: %s; give --store, or set TIDEGATE_STORE", directory,
            strerror(errno));
    return false;
  }

  char *end = stpcpy(url, "shared://");
  for (const unsigned char *c = (unsigned char *)directory; *c; c++) {
    if (*c <= ' ' || *c > '~' || strchr("%?#@", *c))
      end += snprintf(end, sizeof "%FF", "%%%02X", *c);
    else
      *end++ = (char)*c;
  }
  memcpy(end, "/store", sizeof "/store");
  return true;
}
