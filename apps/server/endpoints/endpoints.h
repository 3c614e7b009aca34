/* The endpoints, and who may use them. */
#ifndef TIDEGATE_SERVER_ENDPOINTS_ENDPOINTS_H
#define TIDEGATE_SERVER_ENDPOINTS_ENDPOINTS_H

#include "server/runtime/request.h"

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

/* ---- access.c ---- */

/* Who may use which endpoint. Each check returns false after refusing the request. */

/* Whether the peer's forwarding headers count. */
bool access_trusts_peer(const request *self);

/* `forwarded` says that a trusted peer sent X-Forwarded-For. */
bool access_check(request *self, const request_head *head, bool forwarded);

/* `privileged` is for a call that can give a client more, or take all of it away. */
bool access_api(request *self, const request_head *head, bool privileged);

/* Only that it is a POST, and from no web page. */
bool access_post(request *self, const request_head *head);

#endif
