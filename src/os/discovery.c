#include "os/discovery.h"

#ifdef TIDEGATE_PORTABLE

void tg_discovery_post(tg_descriptor *file, const char *url, const char *user) {
  (void)file, (void)url, (void)user;
}

void tg_discovery_each(void (*each)(void *context, const char *url, const char *user),
                       void *context) {
  (void)each, (void)context;
}

#else

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/store_file.h"

#define SUBDIRECTORY ".running"
enum { MOST_TEXT = 16384, ATTEMPTS = 8 };

static int open_directory(bool make) {
  char path[PATH_MAX];
  return tg_directory_open_inner(TG_RAM_DIRECTORY, SUBDIRECTORY, make, path);
}

/* Gives each file that is in use to `each`, or with none, removes the others. */
static void go_through(int directory,
                       void (*each)(void *context, const char *url, const char *user),
                       void *context) {
  DIR *listing = directory < 0 ? NULL : fdopendir(directory);
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    int file = openat(directory, entry->d_name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    bool alone = true;
    char text[MOST_TEXT + 2] = "";
    if (file < 0)
      continue;
    tg_file_use_alone(file, &alone, "", NULL);
    if (alone && !each)
      unlinkat(directory, entry->d_name, 0);
    if (!alone && each && read(file, text, MOST_TEXT) > 0)
      each(context, text, text + strlen(text) + 1);
    close(file);
  }
  if (listing)
    closedir(listing);
}

/* Workers share one file. Another process may be looking at it, or removing it. */
void tg_discovery_post(tg_descriptor *kept, const char *url, const char *user) {
  char text[MOST_TEXT], name[24];
  size_t length = (size_t)snprintf(text, sizeof text, "%.9000s%c%.5000s", url, '\0', user);
  snprintf(name, sizeof name, "%016" PRIx64, tg_siphash(&(tg_secret){{0}}, text, length));
  go_through(open_directory(true), NULL, NULL);
  int directory = open_directory(false);
  for (int attempt = 0; directory >= 0 && attempt < ATTEMPTS; attempt++) {
    int file =
        tg_file_clear_of_streams(openat(directory, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    struct stat about;
    if (file < 0)
      break;
    if (tg_file_use(file, "", NULL) == TIDEGATE_OK && fstat(file, &about) == 0 && about.st_nlink &&
        pwrite(file, text, length, 0) == (ssize_t)length) {
      tg_descriptor_keep(kept, file);
      break;
    }
    close(file);
    usleep(1000);
  }
  if (directory >= 0)
    close(directory);
}

void tg_discovery_each(void (*each)(void *context, const char *url, const char *user),
                       void *context) {
  go_through(open_directory(false), each, context);
}

#endif
