/* Carries requests from libmicrohttpd to the endpoints, by way of a worker or a hold if need be. */
#ifndef TIDEGATE_SERVER_HTTP_H
#define TIDEGATE_SERVER_HTTP_H

#include "server/state.h"

/* Serves until `wait` returns, then finishes the requests in hand. False if it could not start. */
bool http_serve(server *owner, void (*wait)(void *context), void *context);

#endif
