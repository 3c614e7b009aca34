/* The listening socket, and the addresses at both ends of a connection. */
#ifndef TIDEGATE_SERVER_RUNTIME_LISTENER_H
#define TIDEGATE_SERVER_RUNTIME_LISTENER_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <tidegate.h>

/* ---- The text of a `listen` setting ---- */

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

/* ---- The socket ---- */

typedef struct listener {
  int socket;
  listen_address address;
  unsigned port;  /* 0 for a Unix socket */
  bool local;     /* only this machine can connect */
  bool is_chosen; /* the port is one that the system chose */
  char name[LISTEN_TEXT_SIZE];
} listener;

/* Returns false after printing an error. */
bool listener_open(listener *self, const char *text);
void listener_close(listener *self);

/* Writes the IP address, or "" for a Unix socket. Returns whether it is this machine's loopback or
 * a Unix socket. */
bool listener_describe(const struct sockaddr *address, char text[TIDEGATE_ADDRESS_SIZE]);

#endif
