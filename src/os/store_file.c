#include "os/store_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "os/os.h"

#define MAX_LINKS 16
#define PROC_FILE_SYSTEM 0x9fa0
/* The bytes whose kernel locks stand for setting the file up, and for having it in use. */
#define SET_UP_BYTE 0
#define USE_BYTE 1
#define OPEN_FLAGS (O_RDWR | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

int tg_file_clear_of_streams(int file) {
  if (file < 0 || file > STDERR_FILENO)
    return file;
  int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(file);
  return moved;
}

void tg_path_append(char path[PATH_MAX], const char *name) {
  size_t length = strlen(path);
  snprintf(path + length, PATH_MAX - length, "/%s", name);
}

/* The directory's descriptor, or -1. errno is ENOENT if it is missing or not this user's alone. */
static int open_if_private(const char *parent, const char *name, char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%s/%s", parent, name);
  int directory = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (directory < 0) {
    if (errno == ENOTDIR || errno == ELOOP)
      errno = ENOENT;
    return -1;
  }
  struct stat status;
  int failure = fstat(directory, &status) ? errno : 0;
  if (!failure && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
    return directory;
  close(directory);
  errno = failure ? failure : ENOENT;
  return -1;
}

/* The first in order of name that is this user's, among those that start with `prefix`. */
static int find_private(const char *parent, const char *prefix, char path[PATH_MAX]) {
  struct dirent **names;
  int count = scandir(parent, &names, NULL, alphasort);
  if (count < 0)
    return -1;
  int directory = -1;
  int failure = ENOENT;
  for (int i = 0; i < count; i++) {
    if (directory < 0 && failure == ENOENT && !strncmp(names[i]->d_name, prefix, strlen(prefix))) {
      directory = open_if_private(parent, names[i]->d_name, path);
      failure = errno;
    }
    free(names[i]);
  }
  free(names);
  errno = failure;
  return directory;
}

/* The directory is tidegate-UID. If another user has taken that name, it is the first free one of
 * tidegate-UID.1, tidegate-UID.2 and so on, and stays in use after the squatter has gone. */
static int open_private(const char *parent, bool make, char path[PATH_MAX]) {
  char name[48];
  int stem = snprintf(name, sizeof name, "tidegate-%u", geteuid());
  int directory = open_if_private(parent, name, path);
  if (directory < 0 && errno == ENOENT) {
    memcpy(name + stem, ".", 2);
    directory = find_private(parent, name, path);
    name[stem] = '\0';
  }
  for (unsigned next = 1; make && directory < 0 && errno == ENOENT; next++) {
    snprintf(path, PATH_MAX, "%s/%s", parent, name);
    bool made = mkdir(path, 0700) == 0;
    if (!made && errno != EEXIST)
      return -1;
    directory = open_if_private(parent, name, path);
    if (made && directory < 0 && errno == ENOENT)
      errno = EPERM; /* the file system does not keep owners or modes */
    snprintf(name + stem, sizeof name - (size_t)stem, ".%u", next);
  }
  return directory;
}

int tg_directory_open_inner(const char *parent, const char *name, bool make, char path[PATH_MAX]) {
  int outer = open_private(parent, make, path);
  if (outer < 0)
    return -1;
  int directory = make && mkdirat(outer, name, 0700) && errno != EEXIST
                      ? -1
                      : openat(outer, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  close(outer);
  tg_path_append(path, name);
  return directory;
}

static tidegate_status fail_on(const char *name, bool make, tidegate_error *error) {
  if (make || errno != ENOENT)
    return tg_os_fail(error, "open the store", name);
  return tg_fail(error, TIDEGATE_ERR_MISSING, "there is no store %.200s", name);
}

tidegate_status tg_file_open_named(const char *name, bool make, char path[PATH_MAX], int *file,
                                   tidegate_error *error) {
  int directory = open_private(TG_RAM_DIRECTORY, make, path);
  if (directory < 0)
    return make ? tg_os_fail(error, "make", "a private directory in " TG_RAM_DIRECTORY)
                : fail_on(name, make, error);
  *file =
      tg_file_clear_of_streams(openat(directory, name, OPEN_FLAGS | (make ? O_CREAT : 0), 0600));
  tidegate_status status = *file < 0 ? fail_on(name, make, error) : TIDEGATE_OK;
  close(directory);
  tg_path_append(path, name);
  return status;
}

/* A path is followed one name at a time, by descriptor, so that what is checked is what is used. */
typedef struct walk {
  const char *path;
  gid_t group;
  bool make;
  tidegate_error *error;
  int directory;
  struct stat about_directory;
  char rest[PATH_MAX]; /* what is still to be followed from `directory` */
  int links;
} walk;

static tidegate_status fail_to_open(const walk *self) {
  return fail_on(self->path, self->make, self->error);
}

/* Refuses another user's entry in a directory that anyone can write to. That is the kernel's rule
 * under fs.protected_regular and fs.protected_symlinks, which may be off and leave directories out.
 */
static tidegate_status examine(const walk *self, int entry, const char *name, struct stat *about) {
  if (entry < 0 || fstat(entry, about))
    return fail_to_open(self);
  if (self->about_directory.st_mode & S_IWOTH && about->st_uid != geteuid() && about->st_uid != 0 &&
      about->st_uid != self->about_directory.st_uid && about->st_gid != self->group)
    return tg_fail(self->error, TIDEGATE_ERR_SYSTEM,
                   "cannot open the store %.70s: %.30s belongs to another user, in a directory "
                   "that anyone can write to; to trust its group, add ?group=%u to the URL",
                   self->path, name, about->st_gid);
  return TIDEGATE_OK;
}

/* Moves the next name out of `rest`. The root's name is "/". */
static void take_name(walk *self, char name[PATH_MAX]) {
  size_t length = *self->rest == '/' ? 1 : strcspn(self->rest, "/");
  memcpy(name, self->rest, length);
  name[length] = '\0';
  const char *after = self->rest + length + strspn(self->rest + length, "/");
  if (!*after && after > self->rest + length)
    after = "."; /* a trailing slash asks for a directory */
  memmove(self->rest, after, strlen(after) + 1);
}

static tidegate_status follow_link(walk *self, int link) {
  char target[PATH_MAX];
  ssize_t length = readlinkat(link, "", target, sizeof target);
  if (length < 0)
    return fail_to_open(self);
  size_t rest = strlen(self->rest);
  if (++self->links > MAX_LINKS || (size_t)length + 1 + rest >= sizeof self->rest) {
    errno = self->links > MAX_LINKS ? ELOOP : ENAMETOOLONG;
    return fail_to_open(self);
  }
  memmove(self->rest + length + 1, self->rest, rest + 1);
  memcpy(self->rest, target, (size_t)length);
  self->rest[length] = rest ? '/' : '\0';
  return TIDEGATE_OK;
}

/* Follows one name. Sets `file` if it was the last. */
static tidegate_status step(walk *self, int *file) {
  char name[PATH_MAX];
  take_name(self, name);
  if (*name == '/') /* the root lies in no directory, wherever the link to it was */
    self->about_directory.st_mode = 0;
  struct statfs system;
  if (fstatfs(self->directory, &system))
    return fail_to_open(self);
  /* Only the kernel knows where a link such as /proc/PID/root leads. */
  int no_follow = system.f_type == PROC_FILE_SYSTEM ? 0 : O_NOFOLLOW;
  int entry = openat(self->directory, name, O_PATH | O_CLOEXEC | no_follow);
  bool last = !*self->rest;
  struct stat about = {0};
  tidegate_status status =
      entry < 0 && last && errno == ENOENT ? TIDEGATE_OK : examine(self, entry, name, &about);
  if (status == TIDEGATE_OK && S_ISLNK(about.st_mode)) {
    status = follow_link(self, entry);
  } else if (status == TIDEGATE_OK && last) {
    /* Under fs.protected_regular, O_CREAT is refused on a trusted user's file too. */
    int flags = (OPEN_FLAGS & ~O_NOFOLLOW) | (entry < 0 && self->make ? O_CREAT : 0) | no_follow;
    *file = tg_file_clear_of_streams(openat(self->directory, name, flags, 0600));
    status = examine(self, *file, name, &about); /* it may have been planted since */
    bool is_new = status == TIDEGATE_OK && about.st_size == 0 && about.st_uid == geteuid();
    if (is_new && self->group != TG_NO_GROUP &&
        (fchown(*file, (uid_t)-1, self->group) || fchmod(*file, 0660)))
      status = tg_os_fail(self->error, "give its group", self->path);
  } else if (status == TIDEGATE_OK) {
    close(self->directory);
    self->directory = entry;
    self->about_directory = about;
    return TIDEGATE_OK;
  }
  if (entry >= 0)
    close(entry);
  return status;
}

tidegate_status tg_file_open_path(const char *path, gid_t group, bool make, int *file,
                                  tidegate_error *error) {
  walk self = {.path = path, .group = group, .make = make, .error = error};
  if (snprintf(self.rest, sizeof self.rest, "%s", path) >= PATH_MAX)
    return tg_fail(error, TIDEGATE_ERR_URL, "the store's path is over %d bytes", PATH_MAX - 1);
  self.directory = open("/", O_PATH | O_CLOEXEC);
  if (self.directory < 0)
    return fail_to_open(&self);
  *file = -1;
  tidegate_status status = TIDEGATE_OK;
  while (status == TIDEGATE_OK && *file < 0)
    status = step(&self, file);
  if (status != TIDEGATE_OK && *file >= 0)
    close(*file);
  close(self.directory);
  return status;
}

tidegate_status tg_file_open_anonymous(int *file, tidegate_error *error) {
  *file = tg_file_clear_of_streams(memfd_create("tidegate", MFD_CLOEXEC));
  return *file < 0 ? tg_os_fail(error, "create", "shared memory") : TIDEGATE_OK;
}

static int lock_byte(int file, off_t byte, short type) {
  return fcntl(file, F_OFD_SETLK,
               &(struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1});
}

static bool met_another_lock(void) {
  return errno == EAGAIN || errno == EACCES;
}

tidegate_status tg_file_lock(int file, int64_t timeout, const char *shown, tidegate_error *error) {
  int64_t deadline = tg_os_steady() + timeout;
  for (unsigned round = 0; lock_byte(file, SET_UP_BYTE, F_WRLCK); round++) {
    if (!met_another_lock())
      return tg_os_fail(error, "lock", shown);
    if (tg_os_steady() > deadline)
      return tg_fail(error, TIDEGATE_ERR_UNAVAILABLE,
                     "another process has stopped while setting up %.160s", shown);
    tg_os_back_off(round);
  }
  return TIDEGATE_OK;
}

tidegate_status tg_file_unlock(int file, const char *shown, tidegate_error *error) {
  return lock_byte(file, SET_UP_BYTE, F_UNLCK) ? tg_os_fail(error, "unlock", shown) : TIDEGATE_OK;
}

tidegate_status tg_file_use(int file, const char *shown, tidegate_error *error) {
  return lock_byte(file, USE_BYTE, F_RDLCK) ? tg_os_fail(error, "lock", shown) : TIDEGATE_OK;
}

bool tg_file_has_other_users(int file) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = USE_BYTE, .l_len = 1};
  return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

tidegate_status tg_file_use_alone(int file, bool *alone, const char *shown, tidegate_error *error) {
  *alone = lock_byte(file, USE_BYTE, F_WRLCK) == 0;
  return *alone || met_another_lock() ? TIDEGATE_OK : tg_os_fail(error, "lock", shown);
}

/* ---- State directories ---- */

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
