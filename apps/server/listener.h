/* The listening socket, and the addresses at both ends of a connection. */
#ifndef TIDEGATE_SERVER_LISTENER_H
#define TIDEGATE_SERVER_LISTENER_H

#include <tidegate.h>

#include "server/listen.h"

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
