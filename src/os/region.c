#include "os/region.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static size_t whole_pages(size_t size) {
  size_t page = (size_t)getpagesize();
  return (size + page - 1) / page * page;
}

bool tg_region_map(tg_region *region, size_t size) {
  size_t length = whole_pages(size);
  char *room = mmap(NULL, length + TG_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED)
    return false;
  size_t lead = -(uintptr_t)room & (TG_HUGE_PAGE - 1);
  if (lead)
    munmap(room, lead);
  munmap(room + lead + length, TG_HUGE_PAGE - lead);
  region->memory = room + lead;
  region->size = size;
  if (region->file.number >= 0)
    return mmap(region->memory, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                region->file.number, 0) != MAP_FAILED;
#ifndef TIDEGATE_PORTABLE
  /* Where huge pages are the default, a few keys would take one. */
  madvise(region->memory, length, MADV_NOHUGEPAGE);
#endif
  return true;
}

static bool allocate(const tg_region *region, size_t from, size_t to) {
#ifdef TIDEGATE_PORTABLE
  (void)region, (void)from, (void)to;
  return false;
#else
  int cancellation, failure = EBADF;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation); /* the caller holds locks */
  bool is_ours = tg_descriptor_is_ours(&region->file);
  int file = is_ours        ? region->file.number
             : region->path ? open(region->path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)
                            : -1;
  if (is_ours || tg_descriptor_has_file_of(&region->file, file))
    do
      failure = posix_fallocate(file, (off_t)from, (off_t)(to - from));
    while (failure == EINTR);
  if (!is_ours && file >= 0)
    close(file);
  pthread_setcancelstate(cancellation, NULL);
  errno = failure;
  return !failure;
#endif
}

bool tg_region_back(const tg_region *region, size_t from, size_t to) {
  if (region->is_backed)
    return true;
  if (region->file.number >= 0)
    return allocate(region, from, to);
  return mprotect(region->memory, whole_pages(to), PROT_READ | PROT_WRITE) == 0;
}

void tg_region_make_huge(const tg_region *region, size_t offset) {
#ifdef TIDEGATE_PORTABLE
  (void)region, (void)offset;
#else
  madvise(region->memory + offset, TG_HUGE_PAGE, MADV_HUGEPAGE);
  madvise(region->memory + offset, 1, MADV_POPULATE_READ); /* a range with no page is refused */
  madvise(region->memory + offset, TG_HUGE_PAGE, MADV_COLLAPSE);
#endif
}

void tg_region_close(tg_region *region) {
  if (region->memory)
    munmap(region->memory, region->size);
  tg_descriptor_close(&region->file);
  free(region->path);
}
