/* A file is refused with a message that names it, or else its limits open. */
#include <stdlib.h>

#include "envoy/call.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static tidegate_store *store;
  if (!store)
    store = tidegate_store_open("memory://?max_memory=1MiB", NULL);
  config_error error = {""};
  envoy_config *files = envoy_config_parse((const char *)data, size, "file", &error);
  envoy_limiters *limiters =
      files ? envoy_limiters_open(files, store, false, &(tidegate_error){0}) : NULL;
  if (files ? !limiters : strncmp(error.message, "file:", 5) != 0)
    abort();
  envoy_limiters_close(limiters);
  envoy_config_free(files);
  return 0;
}
