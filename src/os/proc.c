#include "os/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/os.h"

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE = 3, FLAGS = 9, START_TIME = 22, START_STACK = 28 };
enum { FORKED_WITHOUT_EXEC = 0x40 };

/* Reads up to `size` bytes. A file that may be missing is then read as empty. */
static tidegate_status read_small(const char *path, bool optional, char *text, size_t size,
                                  tidegate_error *error) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return optional && errno == ENOENT ? TIDEGATE_OK : tg_os_fail(error, "open", path);
  tidegate_status status =
      read(file, text, size) < 0 ? tg_os_fail(error, "read", path) : TIDEGATE_OK;
  close(file);
  return status;
}

tidegate_status tg_boot_read(tg_boot *boot, tidegate_error *error) {
  *boot = (tg_boot){0};
  char offsets[128] = "";
  tidegate_status status =
      read_small("/proc/sys/kernel/random/boot_id", false, boot->id, sizeof boot->id, error);
  if (status == TIDEGATE_OK)
    status = read_small("/proc/self/timens_offsets", true, offsets, sizeof offsets - 1, error);
  char *at = strstr(offsets, "boottime");
  if (at) {
    boot->clock_offset = strtoll(at + strlen("boottime"), &at, 10) * TIDEGATE_SECOND;
    boot->clock_offset += strtoll(at, NULL, 10) / 1000;
  }
  return status;
}

/* A container may see its own group as the root, so every level up to that is tried. */
static uint64_t least_on_path(const char *root, char *group, const char *name, uint64_t bytes) {
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    char path[PATH_MAX], text[32] = "";
    *end = '\0';
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    read_small(path, true, text, sizeof text - 1, NULL);
    uint64_t limit = strtoull(text, NULL, 10);
    bytes = limit && limit < bytes ? limit : bytes;
  }
  return bytes;
}

uint64_t tg_cgroup_memory(uint64_t bytes) {
  char text[PATH_MAX / 2] = "", *rest = text;
  read_small("/proc/self/cgroup", true, text, sizeof text - 1, NULL);
  for (char *line; (line = strsep(&rest, "\n"));) {
    char *first_version = strstr(line, ":memory:");
    if (strncmp(line, "0::", 3) == 0)
      bytes = least_on_path("/sys/fs/cgroup", line + 3, "memory.max", bytes);
    else if (first_version)
      bytes = least_on_path("/sys/fs/cgroup/memory", first_version + strlen(":memory:"),
                            "memory.limit_in_bytes", bytes);
  }
  return bytes;
}

uint64_t tg_pid_namespace(void) {
  struct stat about;
  return stat("/proc/self/ns/pid", &about) ? 0 : about.st_ino;
}

/* STATE is a letter, and the rest are numbers. All are 0 if the process cannot be seen. */
static void read_fields(pid_t process, int64_t fields[START_STACK + 1]) {
  char path[32], text[1024] = "";
  snprintf(path, sizeof path, "/proc/%d/stat", process);
  read_small(path, true, text, sizeof text - 1, NULL);
  memset(fields, 0, (START_STACK + 1) * sizeof *fields);
  char *at = strrchr(text, ')'); /* the end of the command's name, which may hold anything */
  if (!at || strlen(at) < 3)
    return;
  fields[STATE] = (unsigned char)at[2];
  at += 3;
  for (int field = STATE + 1; field <= START_STACK; field++)
    fields[field] = strtoll(at, &at, 10);
}

int64_t tg_process_start(pid_t process) {
  int64_t fields[START_STACK + 1];
  read_fields(process, fields);
  bool ended = fields[STATE] ? fields[STATE] == 'Z' : getpgid(process) < 0 && errno == ESRCH;
  return ended ? -1 : fields[START_TIME];
}

/* Init or a subreaper that has adopted a daemon must not pass for the one that forked it. A fork
 * has its stack where its parent has. Another user's stack is hidden, and then the session tells,
 * since a daemon starts one of its own. */
pid_t tg_process_forker(void) {
  pid_t parent = getppid();
  int64_t own[START_STACK + 1], its[START_STACK + 1];
  read_fields(getpid(), own);
  read_fields(parent, its);
  if (!parent || !(own[FLAGS] & FORKED_WITHOUT_EXEC))
    return 0;
  bool same_session = getsid(0) == getsid(parent);
  if (!its[START_STACK])
    return same_session ? parent : 0;
  return own[START_STACK] == its[START_STACK] && (same_session || getsid(0) == getpid()) ? parent
                                                                                         : 0;
}
