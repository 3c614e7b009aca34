/* The HTTP server behind `tidegate serve`. */
#ifndef TIDEGATE_SERVER_SERVER_H
#define TIDEGATE_SERVER_SERVER_H

#include "server/runtime/settings.h"
#include "server/runtime/state.h"

/* Serves until it is told to stop. Returns the exit status. */
int server_run(const server_options *options);

/* ---- http.c ---- */

/* Carries requests from libmicrohttpd to the endpoints, by way of a worker or a hold if need be. */

/* Serves until `wait` returns, then finishes the requests in hand. False if it could not start. */
bool http_serve(server *owner, void (*wait)(void *context), void *context);

#endif
