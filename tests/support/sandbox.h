/* Keeps a test's files, mounts and stores away from everyone else's. Linux only. */
#ifndef TESTS_SUPPORT_SANDBOX_H
#define TESTS_SUPPORT_SANDBOX_H

/* Call first in main. The program becomes root in a mount namespace of its own, with an empty
 * /dev/shm. A user other than root is run again inside a user namespace, by unshare(1). */
void sandbox_enter(char **argv);

/* Mounts an empty file system in RAM, with options such as "size=1m". */
void sandbox_mount(const char *directory, const char *options);

/* Gives the calling child, and nobody else, another boot id, as some containers have. */
void sandbox_change_boot_id(void);

/* Users who exist only as the owners of a test's files and children. */
enum { NEIGHBOUR = 61001, STRANGER = 61002 };

/* Cmocka fixtures, which give a test an empty /dev/shm and an empty working directory on disk. */
int sandbox_set_up(void **state);
int sandbox_tear_down(void **state);
#define SANDBOXED(test) cmocka_unit_test_setup_teardown(test, sandbox_set_up, sandbox_tear_down)

#endif
