#include "common/store.h"

#include <stdlib.h>

#include "common/message.h"

const char *app_store_url(const char *option, const char *otherwise) {
  if (option)
    return option;
  const char *variable = getenv("TIDEGATE_STORE");
  return variable && *variable ? variable : otherwise;
}

void app_store_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context;
  app_say("%s%s", kind == TIDEGATE_NOTICE_WARNING ? "warning: " : "", message);
}

tidegate_store *app_store_open(const char *url, const tidegate_store_options *options) {
  tidegate_store_options chosen = options ? *options : (tidegate_store_options){0};
  chosen.size = sizeof chosen;
  if (!chosen.notice)
    chosen.notice = app_store_notice;
  tidegate_error error;
  tidegate_store *store = tidegate_store_open_with(url, &chosen, &error);
  if (!store)
    app_say("%s", error.message);
  return store;
}
