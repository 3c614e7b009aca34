/* Files that say which stores this user's processes have open. Each counts while it is locked. */
#ifndef TG_OS_ADVERTS_H
#define TG_OS_ADVERTS_H

#include "os/descriptor.h"

/* Leaves `file` alone on failure. */
void tg_advert_post(tg_descriptor *file, const char *url, const char *user);

void tg_adverts_each(void (*each)(void *context, const char *url, const char *user), void *context);

#endif
