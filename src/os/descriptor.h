/* A descriptor that the library keeps between calls. A daemon may close every descriptor, and the
 * number may then come to name something of the program's, even the same file. */
#ifndef TG_OS_DESCRIPTOR_H
#define TG_OS_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct tg_descriptor {
  int number; /* or -1 */
  dev_t device;
  ino_t inode;
  off_t position; /* a file's, set to tell this opening of it from others. -1 for a socket */
} tg_descriptor;

/* False with errno set, and then `number` is closed. */
bool tg_descriptor_keep(tg_descriptor *descriptor, int number);

bool tg_descriptor_is_ours(const tg_descriptor *descriptor);

/* Whether `number` is open on the same file. */
bool tg_descriptor_has_file_of(const tg_descriptor *descriptor, int number);

/* Leaves the number alone unless it is still ours. */
void tg_descriptor_close(tg_descriptor *descriptor);

#endif
