#include "os/descriptor.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

bool tg_descriptor_keep(tg_descriptor *descriptor, int number) {
  static atomic_uint kept;
  struct stat about;
  if (fstat(number, &about)) {
    int failure = errno;
    close(number);
    descriptor->number = -1;
    errno = failure;
    return false;
  }
  off_t position = S_ISREG(about.st_mode) ? lseek(number, 1 + kept++ % (1U << 30), SEEK_SET) : -1;
  *descriptor = (tg_descriptor){number, about.st_dev, about.st_ino, position};
  return true;
}

/* A file system that fails is far likelier than a number that has changed hands. */
bool tg_descriptor_has_file_of(const tg_descriptor *descriptor, int number) {
  struct stat about;
  if (fstat(number, &about))
    return errno != EBADF;
  return about.st_dev == descriptor->device && about.st_ino == descriptor->inode;
}

bool tg_descriptor_is_ours(const tg_descriptor *descriptor) {
  return descriptor->number >= 0 && tg_descriptor_has_file_of(descriptor, descriptor->number) &&
         (descriptor->position < 0 ||
          lseek(descriptor->number, 0, SEEK_CUR) == descriptor->position);
}

void tg_descriptor_close(tg_descriptor *descriptor) {
  if (tg_descriptor_is_ours(descriptor))
    close(descriptor->number);
  descriptor->number = -1;
}
