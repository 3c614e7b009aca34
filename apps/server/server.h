/* The HTTP server behind `tidegate serve`. */
#ifndef TIDEGATE_SERVER_SERVER_H
#define TIDEGATE_SERVER_SERVER_H

#include "policy/config.h"

/* The command line, which outranks the file. One of `limit` and `path` is set. */
typedef struct server_options {
  const char *limit, *path;
  const char *listen, *store; /* or NULL */
  config_proxy proxy;
} server_options;

/* Serves until SIGTERM or SIGINT, and returns the exit status. */
int server_run(const server_options *options);

#endif
