#include "os/state_directory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* It must be writable, so that a file which cannot be kept up is not read either. */
static bool find_in(const char *parent, const char *name, bool make, char path[PATH_MAX]) {
  int directory = parent && *parent == '/' ? tg_directory_open_inner(parent, name, make, path) : -1;
  if (directory < 0)
    return false;
  bool is_writable = faccessat(directory, ".", W_OK, AT_EACCESS) == 0;
  close(directory);
  return is_writable;
}

static bool find_in_service_state(const char *name, bool make, char path[PATH_MAX]) {
  const char *list = secure_getenv("STATE_DIRECTORY");
  char first[PATH_MAX] = "";
  if (list)
    snprintf(first, sizeof first, "%.*s", (int)strcspn(list, ":"), list);
  return find_in(first, name, make, path);
}

/* Root may have kept another user's HOME, in which it must leave nothing. */
static bool find_in_user_state(const char *name, bool make, char path[PATH_MAX]) {
  const char *named = secure_getenv("XDG_STATE_HOME"), *home = secure_getenv("HOME");
  char parent[PATH_MAX];
  struct stat about;
  if (named && *named == '/') {
    snprintf(parent, sizeof parent, "%s", named);
  } else if (home && *home == '/' && stat(home, &about) == 0 && about.st_uid == geteuid()) {
    snprintf(parent, sizeof parent, "%s/.local", home);
    if (make)
      mkdir(parent, 0700);
    snprintf(parent, sizeof parent, "%s/.local/state", home);
  } else {
    return false;
  }
  if (make)
    mkdir(parent, 0700);
  return find_in(parent, name, make, path);
}

bool tg_state_directory_in_ram(const char *name, bool make, char path[PATH_MAX]) {
  return find_in(TG_RAM_DIRECTORY, name, make, path);
}

bool tg_state_directory_on_disk(const char *preferred, const char *name, bool make,
                                char path[PATH_MAX]) {
  return find_in(preferred, name, make, path) || find_in_service_state(name, make, path) ||
         find_in_user_state(name, make, path) || find_in("/var/tmp", name, make, path);
}

size_t tg_file_system_size(const char *path) {
  struct statvfs system;
  return statvfs(path, &system) == 0 && system.f_blocks ? system.f_blocks * system.f_frsize
                                                        : SIZE_MAX;
}
