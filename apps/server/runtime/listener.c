#include "server/runtime/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"

#define LOOPBACK_NETWORK 127

bool listener_describe(const struct sockaddr *address, char text[TIDEGATE_ADDRESS_SIZE]) {
  text[0] = '\0';
  if (address->sa_family == AF_INET) {
    const struct in_addr *ip = &((const struct sockaddr_in *)address)->sin_addr;
    inet_ntop(AF_INET, ip, text, TIDEGATE_ADDRESS_SIZE);
    return ntohl(ip->s_addr) >> 24 == LOOPBACK_NETWORK;
  }
  if (address->sa_family == AF_INET6) {
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
    inet_ntop(AF_INET6, ip, text, TIDEGATE_ADDRESS_SIZE);
    return IN6_IS_ADDR_LOOPBACK(ip) ||
           (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == LOOPBACK_NETWORK);
  }
  return true;
}

/* A killed server leaves its socket behind. Anything else at that path is not ours to remove. */
static void remove_stale_socket(const listen_address *address) {
  struct stat status;
  if (lstat(address->local.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode))
    return;
  int probe = socket(AF_UNIX, SOCK_STREAM, 0);
  if (probe < 0)
    return;
  fcntl(probe, F_SETFL, O_NONBLOCK);
  if (connect(probe, &address->any, address->length) != 0 && errno == ECONNREFUSED)
    unlink(address->local.sun_path);
  close(probe);
}

static bool bind_address(int descriptor, listen_address *address) {
  if (address->any.sa_family == AF_UNIX) {
    remove_stale_socket(address);
    /* Like loopback it is open to every user, so its directory decides who may connect. */
    mode_t mask = umask(0111);
    bool bound = bind(descriptor, &address->any, address->length) == 0;
    umask(mask);
    return bound;
  }
  return setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
         bind(descriptor, &address->any, address->length) == 0 &&
         getsockname(descriptor, &address->any, &address->length) == 0;
}

bool listener_open(listener *self, const char *text) {
  listen_address *address = &self->address;
  if (!listen_parse(text, address)) {
    app_say("an address to listen on must be " LISTEN_FORMS ", not '%s'", text);
    return false;
  }
  int family = address->any.sa_family;
  self->is_chosen = !listen_format(address, self->name) && family != AF_UNIX;
  self->socket = socket(family, SOCK_STREAM, 0);
  if (self->socket < 0 || !bind_address(self->socket, address) ||
      listen(self->socket, SOMAXCONN) != 0 || fcntl(self->socket, F_SETFL, O_NONBLOCK) != 0) {
    app_say("cannot listen on %s: %s", text, strerror(errno));
    if (self->socket >= 0)
      close(self->socket);
    return false;
  }
  char ip[TIDEGATE_ADDRESS_SIZE];
  self->local = listener_describe(&address->any, ip);
  self->port = listen_format(address, self->name);
  return true;
}

void listener_close(listener *self) {
  close(self->socket);
  /* A successor may have taken the path while this server was finishing its requests. */
  if (self->address.any.sa_family == AF_UNIX)
    remove_stale_socket(&self->address);
}

/* ---- The text of a `listen` setting ---- */

static bool parse_path(const char *path, listen_address *address) {
  size_t length = strlen(path);
  if (length == 0 || length >= sizeof address->local.sun_path)
    return false;
  address->local.sun_family = AF_UNIX;
  memcpy(address->local.sun_path, path, length + 1);
  address->length = sizeof address->local;
  return true;
}

bool listen_parse(const char *text, listen_address *address) {
  memset(address, 0, sizeof *address);
  if (strncmp(text, "unix:", 5) == 0 || text[0] == '/')
    return parse_path(text[0] == '/' ? text : text + 5, address);

  const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
  unsigned long port = strtoul(digits, NULL, 10);
  if (!*digits || digits[strspn(digits, "0123456789")] || port > 65535)
    return false;
  char host[INET6_ADDRSTRLEN + 2] = "127.0.0.1";
  size_t length = colon ? (size_t)(colon - text) : 0;
  if (length >= sizeof host)
    return false;
  if (colon && strncmp(text, "localhost:", length + 1) != 0) {
    memcpy(host, text, length);
    host[length] = '\0';
  }
  if (host[0] == '[' && host[length - 1] == ']') {
    host[length - 1] = '\0';
    address->v6.sin6_family = AF_INET6;
    address->v6.sin6_port = htons((uint16_t)port);
    address->length = sizeof address->v6;
    return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
  }
  address->v4.sin_family = AF_INET;
  address->v4.sin_port = htons((uint16_t)port);
  address->length = sizeof address->v4;
  return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

unsigned listen_format(const listen_address *address, char text[LISTEN_TEXT_SIZE]) {
  int family = address->any.sa_family;
  if (family == AF_UNIX) {
    snprintf(text, LISTEN_TEXT_SIZE, "unix:%s", address->local.sun_path);
    return 0;
  }
  char ip[INET6_ADDRSTRLEN];
  bool is_ipv4 = family == AF_INET;
  unsigned port = ntohs(is_ipv4 ? address->v4.sin_port : address->v6.sin6_port);
  inet_ntop(family, is_ipv4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, ip,
            sizeof ip);
  snprintf(text, LISTEN_TEXT_SIZE, is_ipv4 ? "%s:%u" : "[%s]:%u", ip, port);
  return port;
}
