/* A buffer of commands in the Redis protocol. All zeros is an empty one. */
#ifndef TG_REDIS_COMMANDS_H
#define TG_REDIS_COMMANDS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tg_commands {
  char *bytes;
  size_t length;
  size_t capacity;
  size_t count;
  bool out_of_memory; /* some of what was added is missing, so nothing may be sent */
} tg_commands;

void tg_commands_clear(tg_commands *commands);
void tg_commands_free(tg_commands *commands);

/* Adds bytes that are in the protocol already. */
void tg_commands_append(tg_commands *commands, const void *bytes, size_t length);

/* Starts a command, whose words follow by tg_commands_word. */
void tg_commands_begin(tg_commands *commands, size_t words);
void tg_commands_word(tg_commands *commands, const void *word, size_t length);

/* Adds a command whose words are strings. */
#define tg_commands_add(commands, ...)                                                             \
  tg_commands_add_list(commands, (const char *const[]){__VA_ARGS__, NULL})
void tg_commands_add_list(tg_commands *commands, const char *const *words);

#endif
