/* The HTTP server behind `tidegate serve`. */
#ifndef TIDEGATE_SERVER_SERVER_H
#define TIDEGATE_SERVER_SERVER_H

#include "server/settings.h"

/* Serves until it is told to stop. Returns the exit status. */
int server_run(const server_options *options);

#endif
