/* Who may use which endpoint. */
#include "server/endpoints/endpoints.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool access_trusts_peer(const request *self) {
  const tidegate_proxy_options *proxies = &self->rules->settings->proxies;
  return self->peer_is_local || proxies->hops > 0 ||
         (proxies->trusted && tidegate_networks_contain(proxies->trusted, self->peer));
}

/* A page whose own name has been pointed at loopback may send any header but Host. A proxy sends
 * our address there, or the site's name without our port. */
static bool is_rebound(const request *self, const char *host) {
  const char *colon = host ? strrchr(host, ':') : NULL;
  unsigned port = self->server->listener.port;
  if (!self->peer_is_local || !colon || port == 0 || strtoul(colon + 1, NULL, 10) != port)
    return false;
  bool literal = host[0] == '[' || host + strspn(host, "0123456789.") == colon;
  return !literal && strncasecmp(host, "localhost:", 10) != 0;
}

static bool is_from_browser(const request_head *head) {
  const char *agent = request_header(head, "User-Agent");
  return request_header(head, "Origin") || request_header(head, "Sec-Fetch-Site") ||
         (agent && strncmp(agent, "Mozilla/", 8) == 0);
}

bool access_check(request *self, const request_head *head, bool forwarded) {
  if (is_rebound(self, request_header(head, "Host")))
    return request_refuse(self, MHD_HTTP_MISDIRECTED_REQUEST,
                          "on loopback, call this server by its IP address or as localhost");
  /* A proxy passes on its client's browser headers, but adds X-Forwarded-For. A page cannot add
   * that without a preflight request, which is refused here. */
  if (!forwarded && is_from_browser(head))
    return request_refuse(self, MHD_HTTP_FORBIDDEN,
                          "a browser's request must come with X-Forwarded-For, from a proxy that "
                          "is local or in trusted_proxies");
  return true;
}

/* Takes the same time wherever the two differ. */
static bool is_token(const char *given, const char *token) {
  size_t length = strlen(given), wanted = strlen(token);
  volatile size_t difference = length ^ wanted;
  for (size_t i = 0; i < length; i++)
    difference |= (unsigned char)(given[i] ^ token[i % wanted]);
  return difference == 0;
}

static bool has_token(const request_head *head, const char *token) {
  const char *value = request_header(head, "Authorization");
  return value && strncasecmp(value, "Bearer ", 7) == 0 &&
         is_token(value + 7 + strspn(value + 7, " "), token);
}

static bool is_json(const char *type) {
  static const char json[] = "application/json";
  return type && strcspn(type, "; ") == strlen(json) && strncasecmp(type, json, strlen(json)) == 0;
}

static bool check_no_page(request *self, const request_head *head) {
  return !(request_header(head, "Origin") || request_header(head, "Sec-Fetch-Site")) ||
         request_refuse(self, MHD_HTTP_FORBIDDEN, "web pages may not call this server");
}

bool access_post(request *self, const request_head *head) {
  if (strcmp(head->method, "POST") == 0)
    return check_no_page(self, head);
  request_refuse(self, MHD_HTTP_METHOD_NOT_ALLOWED, "use POST");
  request_reply_header(self, "Allow", "POST");
  return false;
}

bool access_api(request *self, const request_head *head, bool privileged) {
  if (!check_no_page(self, head))
    return false;
  if (privileged && !self->server->answers_operators)
    return request_refuse(self, MHD_HTTP_FORBIDDEN, "an operator's calls are at the admin address");
  const char *token = self->rules->server.token;
  if (privileged || !self->server->listener.local) {
    if (!token)
      return request_refuse(self, MHD_HTTP_FORBIDDEN, "%s off until a token is configured",
                            privileged ? "an operator's calls are"
                                       : "on an address other than loopback, /v1/ is");
    if (!has_token(head, token)) {
      request_refuse(self, MHD_HTTP_UNAUTHORIZED,
                     "send the token as \"Authorization: Bearer ...\"");
      request_reply_header(self, "WWW-Authenticate", "Bearer");
      return false;
    }
  }
  if (!access_post(self, head))
    return false;
  /* A page cannot send this type to another origin without a preflight request. */
  return is_json(request_header(head, "Content-Type")) ||
         request_refuse(self, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE,
                        "send \"Content-Type: application/json\"");
}
