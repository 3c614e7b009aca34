#include "library/failure/faults.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/vfs.h>
#include <unistd.h>

fault_plan faults;

static bool fails(const char *name, int error) {
  if (!faults.armed)
    return false;
  faults.calls++;
  if (faults.calls != faults.failing && !(faults.lasting && faults.failed))
    return false;
  if (!faults.failed)
    faults.failed = name;
  errno = error;
  return true;
}

int count_descriptors(void) {
  int count = 0;
  for (int file = 0; file < 256; file++)
    count += fstat(file, &(struct stat){0}) == 0;
  return count;
}

static void *count_block(void *block) {
  faults.blocks += faults.armed && block;
  return block;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(name, type, parameters)                                                               \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters

#define FALLIBLE(name, type, parameters, arguments, error, failure)                                \
  WRAP(name, type, parameters) {                                                                   \
    return fails(#name, error) ? failure : __real_##name arguments;                                \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Memory ---- */

WRAP(malloc, void *, (size_t size)) {
  return fails("malloc", ENOMEM) ? NULL : count_block(__real_malloc(size));
}

WRAP(calloc, void *, (size_t count, size_t size)) {
  return fails("calloc", ENOMEM) ? NULL : count_block(__real_calloc(count, size));
}

WRAP(realloc, void *, (void *block, size_t size)) {
  if (fails("realloc", ENOMEM))
    return NULL;
  return block ? __real_realloc(block, size) : count_block(__real_realloc(NULL, size));
}

WRAP(strdup, char *, (const char *text)) {
  return fails("strdup", ENOMEM) ? NULL : count_block(__real_strdup(text));
}

WRAP(scandir, int, (const char *path, struct dirent ***names, void *filter, void *order)) {
  if (fails("scandir", ENOMEM))
    return -1;
  int count = __real_scandir(path, names, filter, order);
  faults.blocks += faults.armed && count > 0 ? count + 1 : 0;
  return count;
}

WRAP(free, void, (void *block)) {
  faults.blocks -= faults.armed && block;
  __real_free(block);
}

static long pages_of(size_t size) {
  return ((long)size + getpagesize() - 1) / getpagesize();
}

WRAP(mmap, void *, (void *at, size_t size, int access, int flags, int file, off_t offset)) {
  if (fails("mmap", ENOMEM))
    return MAP_FAILED;
  faults.pages += faults.armed && !(flags & MAP_FIXED) ? pages_of(size) : 0;
  return __real_mmap(at, size, access, flags, file, offset);
}

WRAP(munmap, int, (void *at, size_t size)) {
  faults.pages -= faults.armed ? pages_of(size) : 0;
  return __real_munmap(at, size);
}

FALLIBLE(mprotect, int, (void *at, size_t size, int access), (at, size, access), ENOMEM, -1)
FALLIBLE(madvise, int, (void *at, size_t size, int advice), (at, size, advice), EAGAIN, -1)

/* ---- Files ---- */

static bool is_in_cgroup_file;

/* clang-tidy 14 loses sight of va_start in all but the first file of a run.
 * NOLINTBEGIN(clang-analyzer-valist.Uninitialized) */
WRAP(open, int, (const char *path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  is_in_cgroup_file = strstr(path, "cgroup");
  return fails(is_in_cgroup_file ? "cgroup" : "open", EMFILE) ? -1 : __real_open(path, flags, mode);
}

WRAP(openat, int, (int directory, const char *path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  return fails("openat", EMFILE) ? -1 : __real_openat(directory, path, flags, mode);
}

WRAP(fcntl, int, (int file, int command, ...)) {
  va_list rest;
  va_start(rest, command);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  return fails("fcntl", ENOLCK) ? -1 : __real_fcntl(file, command, argument);
}
/* NOLINTEND(clang-analyzer-valist.Uninitialized) */

FALLIBLE(memfd_create, int, (const char *name, unsigned flags), (name, flags), EMFILE, -1)
FALLIBLE(mkdir, int, (const char *path, mode_t mode), (path, mode), ENOSPC, -1)
FALLIBLE(stat, int, (const char *path, struct stat *about), (path, about), EIO, -1)
FALLIBLE(fstat, int, (int file, struct stat *about), (file, about), EIO, -1)
FALLIBLE(fstatfs, int, (int file, struct statfs *about), (file, about), EIO, -1)
FALLIBLE(readlinkat, ssize_t, (int link, const char *name, char *text, size_t size),
         (link, name, text, size), EIO, -1)
WRAP(read, ssize_t, (int file, void *bytes, size_t size)) {
  return fails(is_in_cgroup_file ? "cgroup" : "read", EIO) ? -1 : __real_read(file, bytes, size);
}
FALLIBLE(pread, ssize_t, (int file, void *bytes, size_t size, off_t at), (file, bytes, size, at),
         EIO, -1)
FALLIBLE(pwrite, ssize_t, (int file, const void *bytes, size_t size, off_t at),
         (file, bytes, size, at), ENOSPC, -1)
FALLIBLE(ftruncate, int, (int file, off_t size), (file, size), EIO, -1)
FALLIBLE(posix_fallocate, int, (int file, off_t at, off_t size), (file, at, size), 0, ENOSPC)
FALLIBLE(fdatasync, int, (int file), (file), EIO, -1)

/* ---- Sockets ---- */

FALLIBLE(getaddrinfo, int, (const char *host, const char *port, const void *hints, void *found),
         (host, port, hints, found), 0, EAI_AGAIN)
FALLIBLE(socket, int, (int family, int type, int protocol), (family, type, protocol), EMFILE, -1)
FALLIBLE(setsockopt, int, (int file, int level, int name, const void *value, socklen_t size),
         (file, level, name, value, size), ENOBUFS, -1)
FALLIBLE(getsockopt, int, (int file, int level, int name, void *value, socklen_t *size),
         (file, level, name, value, size), ENOBUFS, -1)
FALLIBLE(connect, int, (int file, const void *address, socklen_t size), (file, address, size),
         ENETUNREACH, -1)
FALLIBLE(poll, int, (struct pollfd * files, nfds_t count, int wait), (files, count, wait), EINTR,
         -1)
FALLIBLE(send, ssize_t, (int file, const void *bytes, size_t size, int flags),
         (file, bytes, size, flags), EPIPE, -1)
FALLIBLE(recv, ssize_t, (int file, void *bytes, size_t size, int flags), (file, bytes, size, flags),
         ECONNRESET, -1)

/* ---- The rest ---- */

FALLIBLE(getentropy, int, (void *bytes, size_t size), (bytes, size), ENOSYS, -1)
FALLIBLE(getpgid, pid_t, (pid_t process), (process), EPERM, -1)
FALLIBLE(sched_yield, int, (void), (), EPERM, -1)
FALLIBLE(nanosleep, int, (const struct timespec *span, struct timespec *left), (span, left), EINTR,
         -1)
FALLIBLE(pthread_atfork, int, (void (*before)(void), void (*parent)(void), void (*child)(void)),
         (before, parent, child), 0, ENOMEM)
FALLIBLE(pthread_condattr_init, int, (pthread_condattr_t * attributes), (attributes), 0, ENOMEM)
FALLIBLE(pthread_cond_init, int, (pthread_cond_t * condition, const pthread_condattr_t *attributes),
         (condition, attributes), 0, ENOMEM)
