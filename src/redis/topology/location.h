/* Where a server listens. */
#ifndef TG_REDIS_LOCATION_H
#define TG_REDIS_LOCATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TG_HOST_SIZE 256
#define TG_LOCATION_TEXT_SIZE (TG_HOST_SIZE + 16)

typedef struct tg_location {
  char host[TG_HOST_SIZE];
  int port; /* 0 if `host` is the path of a Unix socket */
} tg_location;

/* Reads nothing but decimal digits. -1 if they are not that, or pass `most`. */
int tg_number_parse(const char *text, size_t length, int most);

/* Sets a TCP address, unless the host or the port could not be one. Drops brackets. */
bool tg_location_set(tg_location *address, const char *host, size_t length, int64_t port);

/* Reads "host:port" or "[host]:port", or a host alone if there is a `default_port`. */
bool tg_location_parse(tg_location *address, const char *text, size_t length, int default_port);

bool tg_location_is(const tg_location *address, const char *host, int port);

/* Returns `text`. */
const char *tg_location_format(const tg_location *address, char text[TG_LOCATION_TEXT_SIZE]);

#endif
