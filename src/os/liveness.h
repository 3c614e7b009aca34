/* Who holds a lock or a permit in a table, and whether they are still alive.
 *
 * A lock word holds its owner's id, a random number that each process draws when it opens a table
 * and again after a fork. On a shared file, the process also holds a kernel lock on the byte whose
 * offset is that id. The kernel drops it when the process dies, and there is none after a reboot or
 * on a copy, so an id whose byte is unlocked is dead. A child that cannot take such a lock goes
 * by its process ID instead. In private memory, any id but one's own was left by the parent of a
 * fork. */
#ifndef TG_OS_LIVENESS_H
#define TG_OS_LIVENESS_H

#include <tidegate.h>

#include "os/fork.h"
#include "os/os.h"

typedef struct tg_liveness {
  tg_fork_hook hook; /* first, so that a hook is its liveness */
  uint64_t id;       /* never 0, and below 2^56 */
  const tg_descriptor *file;
  void *pin; /* the mapping that keeps the kernel lock, or NULL */
} tg_liveness;

/* `file` must outlast the liveness, which must not move. */
tidegate_status tg_liveness_open(tg_liveness *liveness, const tg_descriptor *file,
                                 tidegate_error *error);
void tg_liveness_close(tg_liveness *liveness);

/* False whenever it cannot be known. */
bool tg_liveness_is_dead(const tg_liveness *liveness, uint64_t id);

#endif
