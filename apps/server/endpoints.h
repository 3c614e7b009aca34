#ifndef TIDEGATE_SERVER_ENDPOINTS_H
#define TIDEGATE_SERVER_ENDPOINTS_H

#include "request.h"

#define CHECK_PREFIX "/check"
#define API_PREFIX "/v1/"

extern const endpoint check_endpoint, api_endpoint, admin_endpoint, metrics_endpoint,
    health_endpoint;

/* NULL if it is no operator's call. */
const struct admin_call *admin_call_named(const char *name);

/* Turns the request over to admin_endpoint, or refuses it. */
bool admin_call_read(request *self, const struct admin_call *call, json_t *body);

#endif
