#include "support/sandbox.h"

#include <err.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "support/children.h"
#include "support/store_files.h"

#define TEMPLATE "/tmp/tidegate-test-XXXXXX"

static char scratch[sizeof TEMPLATE];

void sandbox_enter(char **argv) {
  if (geteuid() != 0) {
    execlp("unshare", "unshare", "--map-root-user", "--map-auto", argv[0], (char *)NULL);
    err(1, "cannot run unshare");
  }
  if (unshare(CLONE_NEWNS) || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
      mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL))
    err(1, "cannot make a private mount namespace");
}

void sandbox_mount(const char *directory, const char *options) {
  assert_int_equal(mount("tmpfs", directory, "tmpfs", 0, options), 0);
}

void sandbox_change_boot_id(void) {
  static const char id[] = "00000000-1111-2222-3333-444444444444\n";
  assert_int_equal(unshare(CLONE_NEWNS), 0);
  sandbox_mount("/proc/sys/kernel/random", NULL);
  file_write("/proc/sys/kernel/random/boot_id", id, strlen(id));
}

int sandbox_set_up(void **state) {
  (void)state;
  sandbox_mount("/dev/shm", "mode=1777");
  memcpy(scratch, TEMPLATE, sizeof scratch);
  return !mkdtemp(scratch) || chdir(scratch);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about;
  (void)kind;
  (void)walk;
  return remove(path);
}

int sandbox_tear_down(void **state) {
  (void)state;
  return umount2("/dev/shm", MNT_DETACH) || chdir("/") ||
         nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
