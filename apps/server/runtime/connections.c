#include "server/runtime/connections.h"

#include <sys/resource.h>
#include <sys/socket.h>

#define MAX_CONNECTIONS 4096
#define OTHER_DESCRIPTORS 1024 /* mostly the workers' connections to Redis */

void connections_start(connections *all) {
  *all = (connections){.limit = MAX_CONNECTIONS, .idle = {&all->idle, &all->idle, -1, false}};
  const rlim_t wanted = MAX_CONNECTIONS + OTHER_DESCRIPTORS;
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted)
    return;
  struct rlimit raised = {files.rlim_max < wanted ? files.rlim_max : wanted, files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
    files = raised;
  if (files.rlim_cur < wanted)
    all->limit = (size_t)files.rlim_cur / 2;
}

void connections_set_busy(connection *one) {
  if (!one->older)
    return;
  one->older->newer = one->newer;
  one->newer->older = one->older;
  one->older = one->newer = NULL;
}

void connections_set_idle(connections *all, connection *one) {
  connections_set_busy(one);
  if (one->dropped)
    return;
  one->older = all->idle.older;
  one->newer = &all->idle;
  one->older->newer = one->newer->older = one;
}

void connections_add(connections *all, connection *one, int socket) {
  *one = (connection){.socket = socket};
  all->count++;
  connections_set_idle(all, one);
}

void connections_remove(connections *all, connection *one) {
  connections_set_busy(one);
  all->count -= !one->dropped;
  one->dropped = true;
}

bool connections_make_room(connections *all) {
  if (all->count < all->limit)
    return true;
  connection *oldest = all->idle.newer;
  if (oldest == &all->idle)
    return false;
  /* libmicrohttpd owns the descriptor, and closes it when it sees the end. */
  shutdown(oldest->socket, SHUT_RDWR);
  connections_remove(all, oldest);
  return true;
}
