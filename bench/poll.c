/* Preloaded into wrk, so that it never sleeps. A server on loopback would otherwise pay to wake it,
 * and pay more often the slower it is, which more than doubles any difference between two. */
#include <stddef.h>
#include <sys/epoll.h>

__attribute__((visibility("default"))) int epoll_wait(int epfd, struct epoll_event *events,
                                                      int maxevents, int timeout) {
  (void)timeout;
  return epoll_pwait(epfd, events, maxevents, 0, NULL);
}
