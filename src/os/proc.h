/* What /proc says of the machine and its processes. Linux only. */
#ifndef TG_OS_PROC_H
#define TG_OS_PROC_H

#include <sys/types.h>

#include <tidegate.h>

#define TG_BOOT_ID_SIZE 36

typedef struct tg_boot {
  char id[TG_BOOT_ID_SIZE]; /* the kernel's name for the present boot */
  int64_t clock_offset;     /* how far a time namespace sets tg_os_steady ahead of the machine's */
} tg_boot;

tidegate_status tg_boot_read(tg_boot *boot, tidegate_error *error);

/* The least of `bytes` and the memory that this process's control groups allow. */
uint64_t tg_cgroup_memory(uint64_t bytes);

/* The inode of this process's PID namespace, or 0 if it cannot be known. */
uint64_t tg_pid_namespace(void);

/* In clock ticks since the boot, which tells apart the processes that have had one ID. It is 0 for
 * a process that /proc hides, and -1 for one that has ended. */
int64_t tg_process_start(pid_t process);

/* The parent, if this process is a fork of it that has run no other program. Otherwise 0. */
pid_t tg_process_forker(void);

#endif
