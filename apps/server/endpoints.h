#ifndef TIDEGATE_SERVER_ENDPOINTS_H
#define TIDEGATE_SERVER_ENDPOINTS_H

#include "server/request.h"

#define CHECK_PREFIX "/check"
#define API_PREFIX "/v1/"

extern const endpoint check_endpoint, api_endpoint, admin_endpoint, metrics_endpoint,
    health_endpoint, envoy_endpoint;

/* Writes the answer to a call that is over, and counts and logs it. */
void envoy_conclude(server *owner, const envoy_call *call, int64_t started, const char *peer,
                    envoy_answer *answer);

/* NULL if it is no operator's call. */
const struct admin_call *admin_call_named(const char *name);

/* Turns the request over to admin_endpoint, or refuses it. */
bool admin_call_read(request *self, const struct admin_call *call, json_t *body);

#endif
