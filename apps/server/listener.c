#include "server/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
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
