/* What other users can see of a store, or do to it. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define OWN_DIRECTORY "/dev/shm/tidegate-0"
#define PLANTED "belongs to another user"

static struct stat examine(const char *path) {
  struct stat about = {0};
  assert_int_equal(lstat(path, &about), 0);
  return about;
}

static void make_directory(const char *path, uid_t owner, mode_t mode) {
  assert_int_equal(mkdir(path, 0) || chown(path, owner, (gid_t)-1) || chmod(path, mode), 0);
}

static void make_file(const char *path, uid_t owner) {
  file_write(path, "", 0);
  assert_int_equal(chown(path, owner, (gid_t)-1) || chmod(path, 0666), 0);
}

static void make_link(const char *path, uid_t owner, const char *target) {
  assert_int_equal(symlink(target, path) || lchown(path, owner, (gid_t)-1), 0);
}

/* Takes one unit as `user`, who must then have `expected` left. */
static void take_as(uid_t user, const char *url, int64_t expected) {
  pid_t child = child_start();
  if (!child) {
    assert_int_equal(setuid(user), 0);
    tidegate_limiter *limiter = limiter_on(url, "10/day", NULL);
    take(limiter, "key", 1);
    assert_int_equal(remaining(limiter, "key"), expected);
    _exit(0);
  }
  child_finish(child);
}

static void files_are_private_whatever_the_umask(void **state) {
  (void)state;
  mode_t usual = umask(0);
  stats_of("shared://store" SMALL);
  stats_of(file_url("store" SMALL));
  umask(usual);
  assert_int_equal(examine(OWN_DIRECTORY).st_mode, S_IFDIR | 0700);
  assert_int_equal(examine(OWN_DIRECTORY "/store").st_mode, S_IFREG | 0600);
  assert_int_equal(examine("store").st_mode, S_IFREG | 0600);
}

static void a_name_is_one_store_whatever_the_environment(void **state) {
  (void)state;
  take_as(0, "shared://store" SMALL, 9);
  pid_t child = child_start();
  if (!child) {
    static const char *const names[] = {"HOME", "TMPDIR", "XDG_RUNTIME_DIR", "USER"};
    for (size_t i = 0; i < LENGTH(names); i++)
      setenv(names[i], "/nonexistent", 1);
    take_as(0, "shared://store", 8);
    _exit(0);
  }
  child_finish(child);
}

static void each_user_has_their_own_names(void **state) {
  (void)state;
  take_as(NEIGHBOUR, "shared://store" SMALL, 9);
  take_as(STRANGER, "shared://store" SMALL, 9);
  take_as(NEIGHBOUR, "shared://store", 8);
  assert_int_equal(seteuid(STRANGER), 0);
  int failure = open("/dev/shm/tidegate-61001/store", O_RDONLY) < 0 ? errno : 0;
  assert_int_equal(seteuid(0), 0);
  assert_int_equal(failure, EACCES);
}

static void a_name_cannot_leave_its_directory(void **state) {
  (void)state;
  static const char *const urls[] = {"shared://..", "shared://.", "shared://..%2Fout",
                                     "shared://a%2F..%2F..%2Fout"};
  for (size_t i = 0; i < LENGTH(urls); i++)
    assert_refused(urls[i], TIDEGATE_ERR_URL, "the store name");
  assert_refused("shared://../out", TIDEGATE_ERR_URL, "three slashes");
  assert_refused("shared://", TIDEGATE_ERR_URL, "three slashes");
  assert_int_equal(access(OWN_DIRECTORY, F_OK), -1);
}

static void names_that_another_user_took_first_are_passed_over(void **state) {
  (void)state;
  make_directory(OWN_DIRECTORY, STRANGER, 0755);
  make_file(OWN_DIRECTORY "/store", STRANGER);
  make_file(OWN_DIRECTORY ".1", STRANGER);
  make_directory("/dev/shm/elsewhere", 0, 0700);
  make_link(OWN_DIRECTORY ".2", STRANGER, "/dev/shm/elsewhere");
  make_directory(OWN_DIRECTORY ".3", 0, 0777);
  take_as(0, "shared://store" SMALL, 9);
  assert_int_equal(examine(OWN_DIRECTORY ".4/store").st_size, SMALL_BYTES);

  /* The store stays where it is after they have gone. */
  assert_int_equal(examine(OWN_DIRECTORY "/store").st_size, 0);
  assert_int_equal(unlink(OWN_DIRECTORY "/store") || rmdir(OWN_DIRECTORY), 0);
  assert_int_equal(rmdir("/dev/shm/elsewhere") || rmdir(OWN_DIRECTORY ".3"), 0);
  take_as(0, "shared://store", 8);
}

static void what_another_user_put_in_a_public_directory_is_refused(void **state) {
  (void)state;
  make_file("/dev/shm/file", STRANGER);
  assert_refused("shared:///dev/shm/file", TIDEGATE_ERR_SYSTEM, PLANTED);
  make_link("/dev/shm/mine", 0, "file");
  assert_refused("shared:///dev/shm/mine", TIDEGATE_ERR_SYSTEM, PLANTED);
  assert_int_equal(examine("/dev/shm/file").st_size, 0);

  make_directory("/dev/shm/elsewhere", 0, 0700);
  make_link("/dev/shm/link", STRANGER, "elsewhere/store");
  assert_refused("shared:///dev/shm/link", TIDEGATE_ERR_SYSTEM, PLANTED);
  make_link("/dev/shm/folder", STRANGER, "elsewhere");
  assert_refused("shared:///dev/shm/folder/store", TIDEGATE_ERR_SYSTEM, PLANTED);
  make_link("/dev/shm/via", 0, "folder");
  assert_refused("shared:///dev/shm/via/store", TIDEGATE_ERR_SYSTEM, PLANTED);

  make_directory("/dev/shm/theirs", STRANGER, 0755);
  make_link("/dev/shm/theirs/link", STRANGER, "../elsewhere/store");
  assert_refused("shared:///dev/shm/theirs/link", TIDEGATE_ERR_SYSTEM, PLANTED);
  make_file("/dev/shm/theirs/file", STRANGER);
  assert_refused("shared:///dev/shm/theirs/file", TIDEGATE_ERR_SYSTEM, PLANTED);
  assert_int_equal(rmdir("/dev/shm/elsewhere"), 0);
}

static void own_links_are_followed(void **state) {
  (void)state;
  make_directory("/dev/shm/real", 0, 0700);
  make_link("/dev/shm/folder", 0, "/dev/shm/real/");
  make_link("/dev/shm/link", 0, "folder/../real/store");
  take_as(0, "shared:///dev/shm/link" SMALL, 9);
  take_as(0, "shared:///dev/shm//folder/./store", 8);
  take_as(0, "shared:///dev/shm/real/store", 7);
  assert_refused("shared:///dev/shm/real/store/", TIDEGATE_ERR_SYSTEM, "Not a directory");
}

/* This is how an operator reaches a store inside a container. */
static void a_link_in_proc_leads_into_the_mounts_of_its_process(void **state) {
  (void)state;
  pid_t container = child_start();
  if (!container) {
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    sandbox_mount("/dev/shm", NULL);
    take_as(0, "shared:///dev/shm/store" SMALL, 9);
    _exit(raise(SIGSTOP));
  }
  child_await_stop(container);
  char url[64];
  snprintf(url, sizeof url, "shared:///proc/%d/root/dev/shm/store", container);
  take_as(0, url, 8);
  child_kill(container);
}

static void users_share_a_file_that_they_may_all_open(void **state) {
  (void)state;
  make_directory("/dev/shm/team", 0, 0711);
  make_file("/dev/shm/team/store", NEIGHBOUR);
  take_as(NEIGHBOUR, "shared:///dev/shm/team/store" SMALL, 9);
  take_as(STRANGER, "shared:///dev/shm/team/store", 8);
  take_as(0, "shared:///dev/shm/team/store", 7);
}

/* As two containers do, on a volume that anyone can write to. */
static void users_share_a_public_directory_through_a_group_that_they_name(void **state) {
  (void)state;
  const gid_t team = 61003;
  const uid_t users[] = {NEIGHBOUR, STRANGER};
  for (size_t i = 0; i < LENGTH(users); i++) {
    pid_t child = child_start();
    if (child) {
      child_finish(child);
      continue;
    }
    assert_int_equal(setgroups(1, &team) || setgid(users[i]) || setuid(users[i]) ||
                         prctl(PR_SET_DUMPABLE, 1),
                     0);
    if (i)
      assert_refused("shared:///dev/shm/store", TIDEGATE_ERR_SYSTEM, "add ?group=61003 to the URL");
    _exit(take(limiter_on("shared:///dev/shm/store?group=61003", "3/day", NULL), "key", 2) !=
          2 - (int)i);
  }
  assert_refused("shared:///dev/shm/store?group=61001", TIDEGATE_ERR_SYSTEM, PLANTED);
  assert_refused("shared:///dev/shm/store?group=staff", TIDEGATE_ERR_URL, "a group's number");
}

static void keys_are_not_stored_and_each_file_hashes_them_its_own_way(void **state) {
  (void)state;
  static const char key[] = "ada@example.org";
  static const char *const paths[] = {"one" SMALL, "two" SMALL};
  uint64_t ids[2] = {0};
  for (size_t i = 0; i < 2; i++) {
    tidegate_limiter *limiter = limiter_on(file_url(paths[i]), "10/day", NULL);
    take(limiter, key, 1);
    tidegate_limiter_close(limiter);
    uint64_t words[SMALL_BYTES / 8];
    file_read(i ? "two" : "one", words, sizeof words);
    for (size_t at = 0; at + 5 < sizeof key; at++)
      assert_null(memmem(words, sizeof words, key + at, 5));
    for (size_t group = 0; group < SMALL_GROUPS; group++)
      ids[i] |= words[(AT_GROUPS + group * GROUP_BYTES + IN_GROUP_INTENT) / 8];
  }
  assert_true(ids[0] && ids[1] && ids[0] != ids[1]);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(files_are_private_whatever_the_umask),
      SANDBOXED(a_name_is_one_store_whatever_the_environment),
      SANDBOXED(each_user_has_their_own_names),
      SANDBOXED(a_name_cannot_leave_its_directory),
      SANDBOXED(names_that_another_user_took_first_are_passed_over),
      SANDBOXED(what_another_user_put_in_a_public_directory_is_refused),
      SANDBOXED(own_links_are_followed),
      SANDBOXED(a_link_in_proc_leads_into_the_mounts_of_its_process),
      SANDBOXED(users_share_a_file_that_they_may_all_open),
      SANDBOXED(users_share_a_public_directory_through_a_group_that_they_name),
      SANDBOXED(keys_are_not_stored_and_each_file_hashes_them_its_own_way),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
