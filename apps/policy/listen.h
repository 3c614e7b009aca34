/* The text of a `listen` setting. */
#ifndef TIDEGATE_POLICY_LISTEN_H
#define TIDEGATE_POLICY_LISTEN_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#define LISTEN_FORMS "IP:PORT, [IPV6]:PORT, PORT or unix:/path"

typedef struct listen_address {
  socklen_t length;
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
  };
} listen_address;

/* A bare port, and "localhost", mean 127.0.0.1. */
bool listen_parse(const char *text, listen_address *address);

#endif
