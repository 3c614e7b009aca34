/* Files that say which stores this user's processes have open. Each counts while it is locked. */
#ifndef TG_OS_DISCOVERY_H
#define TG_OS_DISCOVERY_H

#include "os/os.h"

/* Leaves `file` alone on failure. */
void tg_discovery_post(tg_descriptor *file, const char *url, const char *user);

void tg_discovery_each(void (*each)(void *context, const char *url, const char *user),
                       void *context);

#endif
