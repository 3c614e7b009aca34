/* Times and results as text. Use a `text` within the expression that made it. */
#ifndef APP_COMMON_FORMAT_H
#define APP_COMMON_FORMAT_H

#include <tidegate.h>

#define MINUTE (60 * TIDEGATE_SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

typedef struct app_word {
  char text[64];
} app_word;

/* Exact decimal seconds, which a double is not, or `never` for TIDEGATE_NEVER. */
app_word app_seconds(int64_t microseconds, const char *never);

/* False unless they are from 0 to past every bound of the library. */
bool app_microseconds(double seconds, int64_t *microseconds);

/* Such as "0.6s" or "1h5m", rounded up to the millisecond. The options read it back. */
app_word app_duration(int64_t microseconds);

typedef struct app_members {
  char text[512];
} app_members;

/* The result's fields as the members of a JSON object, without the braces. */
app_members app_result_members(const tidegate_result *result);

#endif
