/* A store URL, split into its parts. */
#ifndef TG_STORE_URL_H
#define TG_STORE_URL_H

#include <tidegate.h>

#define TG_MAX_URL 8192
#define TG_MAX_URL_OPTIONS 16

typedef struct tg_url_option {
  const char *name;
  const char *value;
  bool taken;
} tg_url_option;

/* The parts are percent-decoded and point into `text`. */
typedef struct tg_url {
  const char *scheme;   /* in lower case */
  const char *user;     /* NULL if absent or empty */
  const char *password; /* NULL if absent or empty */
  const char *host;     /* the rest of the authority, such as "a:1,b:2". May be "" */
  const char *path;     /* "" or from its leading slash */
  size_t option_count;
  tg_url_option options[TG_MAX_URL_OPTIONS];
  char shown[TG_MAX_URL + 8]; /* the URL as given, with its password hidden */
  char text[TG_MAX_URL + 8];
} tg_url;

tidegate_status tg_url_parse(const char *text, tg_url *url, tidegate_error *error);

/* The value of a query option, or NULL. Asking for an option marks it as known. */
const char *tg_url_take(tg_url *url, const char *name);

/* Fails if there is an option that nobody took. A store calls this before it creates anything. */
tidegate_status tg_url_finish(const tg_url *url, tidegate_error *error);

#endif
