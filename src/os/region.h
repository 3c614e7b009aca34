/* Address space that is reserved at once, and backed by memory or a file as it is needed. */
#ifndef TG_OS_REGION_H
#define TG_OS_REGION_H

#include <stddef.h>

#include "os/os.h"

#define TG_HUGE_PAGE ((size_t)2 << 20)

typedef struct tg_region {
  char *memory; /* on the boundary of a huge page */
  size_t size;
  tg_descriptor file; /* none for private memory */
  bool is_backed;     /* all of it, from the start */
  char *path;         /* by which to open the file again if the descriptor is lost, or NULL */
} tg_region;

/* These two return false with errno set. */
bool tg_region_map(tg_region *region, size_t size);
/* Touching a page of a file that its file system has no room for would raise SIGBUS. */
bool tg_region_back(const tg_region *region, size_t from, size_t to);

/* Asks for the TG_HUGE_PAGE bytes at `offset` to be one page, where the system can. */
void tg_region_make_huge(const tg_region *region, size_t offset);

void tg_region_close(tg_region *region);

#endif
