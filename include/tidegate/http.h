/* Client addresses, the parts of a request, and HTTP answers. Include <tidegate.h> for this. */
#ifndef TIDEGATE_HTTP_H
#define TIDEGATE_HTTP_H

#define TIDEGATE_ADDRESS_SIZE 64

/* Turns an address into a key such as "203.0.113.7" or "2001:db8::/64". Drops a port, brackets and
 * a zone, reads an IPv4-mapped address as IPv4, and groups IPv6 by `ipv6_prefix` bits, where 0
 * means 64. Fails with ERR_ADDRESS. */
TIDEGATE_API tidegate_status tidegate_address_key(const char *address, size_t length,
                                                  int ipv6_prefix, char key[TIDEGATE_ADDRESS_SIZE]);

/* A list of addresses and CIDR ranges, for trusted proxies and exemptions. */
typedef struct tidegate_networks tidegate_networks;

TIDEGATE_API tidegate_networks *tidegate_networks_open(const char *const *ranges, size_t count,
                                                       tidegate_error *error);
TIDEGATE_API bool tidegate_networks_contain(const tidegate_networks *networks, const char *address);
TIDEGATE_API void tidegate_networks_close(tidegate_networks *networks);

/* The trusted_proxies setting. It is unset while `trusted` is NULL and `hops` is 0. */
typedef struct tidegate_proxy_options {
  size_t size;
  const tidegate_networks *trusted; /* besides loopback and Unix sockets. May be empty */
  int hops;                         /* or: how many proxies there are, counting the peer */
  int ipv6_prefix;
} tidegate_proxy_options;

typedef struct tidegate_client {
  char address[TIDEGATE_ADDRESS_SIZE]; /* the whole address, to match against ranges */
  char key[TIDEGATE_ADDRESS_SIZE];
} tidegate_client;

/* Finds who sent a request. `peer` is the connection's address: NULL, "" or a path for a Unix
 * socket. A peer that is some other name stands for itself. `forwarded_for` is NULL, or every
 * X-Forwarded-For header joined by commas. It is read from the right, for as long as the hop that
 * wrote it is trusted. With the setting unset, fails with ERR_PROXY if that ends at a private
 * address and the header names a further hop. */
TIDEGATE_API tidegate_status tidegate_client_find(const char *peer, const char *forwarded_for,
                                                  const tidegate_proxy_options *options,
                                                  tidegate_client *client, tidegate_error *error);

/* ---- Requests -------------------------------------------------------------------------------- */

typedef struct tidegate_header {
  const char *name;
  const char *value;
} tidegate_header;

/* Whether a browser asks on its own if a page may send the real request. */
TIDEGATE_API bool tidegate_is_preflight(const char *method, const tidegate_header *headers,
                                        size_t count);

/* Ignores case, and takes "_" for "-" as applications behind CGI and WSGI do. */
TIDEGATE_API bool tidegate_header_is(const char *name, const char *other);

/* Browsers do repeat cookies, and nobody knows which value an application will read. So charge each
 * value of a cookie or a parameter, up to this many. A header must have only one. */
#define TIDEGATE_MAX_VALUES 4

/* The different values that a request gives one name. Start it zeroed. */
typedef struct tidegate_values {
  bool ignores_case; /* in the names of cookies and parameters. The caller sets it */
  size_t count;
  struct {
    const char *start;
    size_t length;
  } items[TIDEGATE_MAX_VALUES];
} tidegate_values;

/* Each finds what may be a key. False if there are too many values, and the request should be
 * refused with 400. The values point into the headers, or for the last into `space`, which must be
 * as long as the target. */
TIDEGATE_API bool tidegate_find_header(const tidegate_header *headers, size_t count,
                                       const char *name, tidegate_values *values);
TIDEGATE_API bool tidegate_find_cookie(const tidegate_header *headers, size_t count,
                                       const char *name, tidegate_values *values);
TIDEGATE_API bool tidegate_find_parameter(const char *target, const char *name, char *space,
                                          tidegate_values *values);

/* Takes one byte of a URL, or one escape, and moves past it. "%00" stays as written, because it
 * would end the string. */
TIDEGATE_API char tidegate_url_take_byte(const char **cursor);

/* Rewrites the value of an Authorization header, so that the letter case of its scheme and the
 * spaces after that make no new key. Returns its new length, which is no greater. `token` gets the
 * offset of what follows the scheme, or 0 if there is no scheme. */
TIDEGATE_API size_t tidegate_authorization_key(char *value, size_t length, size_t *token);

/* A set of HTTP statuses. All zeros is empty. */
typedef struct tidegate_statuses {
  uint64_t words[10];
} tidegate_statuses;

/* Adds statuses and classes of them, such as "401, 5xx". Fails with ERR_ARGUMENT. */
TIDEGATE_API tidegate_status tidegate_statuses_add(tidegate_statuses *statuses, const char *text,
                                                   tidegate_error *error);

/* ---- HTTP answers ---------------------------------------------------------------------------- */

/* Points into itself, so do not copy it. Its headers are printable ASCII. */
typedef struct tidegate_answer {
  int status; /* 200 or 429. 403 for a block, and 503 for a denial by on_failure=deny */
  size_t header_count;
  tidegate_header headers[12]; /* a denial's include Retry-After, unless never, and Content-Type */
  const char *body;            /* application/problem+json for a denial, else "" */
  char storage[TIDEGATE_MAX_CALL_LIMITS * 384];
} tidegate_answer;

/* Formats the result of a call on `items`, whose keys are not read. `figures` may be NULL if there
 * is one limit in all. A policy is named after its limiter, or "default". */
TIDEGATE_API tidegate_status tidegate_answer_format(const tidegate_item *items, size_t count,
                                                    const tidegate_result *result,
                                                    const tidegate_figures *figures,
                                                    tidegate_answer *answer);

#endif
