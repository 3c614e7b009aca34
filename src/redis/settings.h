/* What a Redis URL says. */
#ifndef TG_REDIS_SETTINGS_H
#define TG_REDIS_SETTINGS_H

#include <tidegate.h>

#include "redis/topology/location.h"
#include "store/url.h"

#define TG_MAX_PREFIX 128
#define TG_MAX_SEEDS 64

typedef enum tg_layout { TG_SINGLE, TG_CLUSTER, TG_SENTINEL } tg_layout;

typedef struct tg_settings {
  tg_layout layout;
  tidegate_endpoint endpoint;
  const char *prefix;
  const char *master; /* the name by which Sentinel knows the primary */
  size_t seed_count;
  tg_location seeds[TG_MAX_SEEDS];
  char strings[TG_MAX_URL + 8];
} tg_settings;

/* Takes the URL's options, and fails on any that is left. */
tidegate_status tg_settings_read(tg_settings *settings, tg_url *url, tidegate_error *error);

#endif
