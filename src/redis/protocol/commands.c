#include "redis/protocol/commands.h"

#include <stdlib.h>
#include <string.h>

enum { SPARE = 512 };

void tg_commands_clear(tg_commands *commands) {
  *commands = (tg_commands){.bytes = commands->bytes, .capacity = commands->capacity};
}

void tg_commands_free(tg_commands *commands) {
  free(commands->bytes);
}

void tg_commands_append(tg_commands *commands, const void *bytes, size_t length) {
  if (commands->length + length >= commands->capacity) {
    size_t capacity = 2 * commands->length + length + SPARE;
    char *grown = realloc(commands->bytes, capacity);
    if (!grown) {
      commands->out_of_memory = true;
      return;
    }
    commands->bytes = grown;
    commands->capacity = capacity;
  }
  memcpy(commands->bytes + commands->length, bytes, length);
  commands->length += length;
}

static void append_header(tg_commands *commands, char kind, size_t number) {
  char text[24];
  char *start = text + sizeof text;
  *--start = '\n';
  *--start = '\r';
  do
    *--start = (char)('0' + number % 10);
  while (number /= 10);
  *--start = kind;
  tg_commands_append(commands, start, (size_t)(text + sizeof text - start));
}

void tg_commands_begin(tg_commands *commands, size_t words) {
  commands->count++;
  append_header(commands, '*', words);
}

void tg_commands_word(tg_commands *commands, const void *word, size_t length) {
  append_header(commands, '$', length);
  tg_commands_append(commands, word, length);
  tg_commands_append(commands, "\r\n", 2);
}

void tg_commands_add_list(tg_commands *commands, const char *const *words) {
  size_t count = 0;
  while (words[count])
    count++;
  tg_commands_begin(commands, count);
  for (size_t i = 0; i < count; i++)
    tg_commands_word(commands, words[i], strlen(words[i]));
}
