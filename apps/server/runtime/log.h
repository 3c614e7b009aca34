/* The server's lines on standard error. One that would block is dropped. */
#ifndef TIDEGATE_SERVER_RUNTIME_LOG_H
#define TIDEGATE_SERVER_RUNTIME_LOG_H

#include <tidegate.h>

#include "common/message.h"

bool log_is_writable(void);

/* A line for a person, from any thread. */
#define log_say(...) (log_is_writable() ? app_say(__VA_ARGS__) : (void)0)

/* Lines of JSON about requests, at a bounded rate. For one thread only. */
typedef struct server_log server_log;

/* NULL on failure. */
server_log *log_open(void);
void log_close(server_log *self);

/* Names the rules that denied the request, or would have. Keys and paths may be secrets, so it
 * leaves them out. */
void log_denial(server_log *self, const tidegate_result *result, const char *client,
                const char *const *rules, size_t count);

/* Something that only the operator can mend. */
void log_problem(server_log *self, const char *peer, const char *message);

#endif
