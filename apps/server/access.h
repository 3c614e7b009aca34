/* Who may use which endpoint. Each check returns false after refusing the request. */
#ifndef TIDEGATE_SERVER_ACCESS_H
#define TIDEGATE_SERVER_ACCESS_H

#include "server/request.h"

/* Whether the peer's forwarding headers count. */
bool access_trusts_peer(const request *self);

/* `forwarded` says that a trusted peer sent X-Forwarded-For. */
bool access_check(request *self, const request_head *head, bool forwarded);

/* `privileged` is for a call that can give a client more, or take all of it away. */
bool access_api(request *self, const request_head *head, bool privileged);

/* Only that it is a POST, and from no web page. */
bool access_post(request *self, const request_head *head);

#endif
