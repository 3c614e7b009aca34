/* The text of a `listen` setting. */
#ifndef TIDEGATE_SERVER_LISTEN_H
#define TIDEGATE_SERVER_LISTEN_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#define LISTEN_FORMS "IP:PORT, [IPV6]:PORT, PORT or unix:/path"
#define LISTEN_DEFAULT "127.0.0.1:8429"
#define LISTEN_TEXT_SIZE 128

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

/* Returns the port, or 0 for a Unix socket. */
unsigned listen_format(const listen_address *address, char text[LISTEN_TEXT_SIZE]);

#endif
