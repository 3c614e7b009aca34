/* The first byte chooses the size of the output, and the rest is the text. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/message.h"

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc;
  (void)argv;
  return setenv("LC_ALL", "C.UTF-8", 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
  if (length == 0)
    return 0;
  size_t size = 4 + (size_t)data[0];
  char *safe = malloc(size), *again = malloc(size);
  if (!safe || !again)
    abort();
  size_t columns = app_safe_text(safe, size, (const char *)data + 1, length - 1);
  for (const unsigned char *c = (unsigned char *)safe; *c; c++)
    if (*c < ' ' || *c == 0x7F || (*c == 0xC2 && c[1] < 0xA0))
      abort();

  /* Safe text has nothing left to escape, and so no character that was cut in half. */
  if (app_safe_text(again, size, safe, strlen(safe)) != columns || strcmp(safe, again) != 0)
    abort();
  free(safe);
  free(again);
  return 0;
}
