#include "common/store.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/message.h"

const char *app_store_url(const char *option, const char *otherwise) {
  if (option)
    return option;
  const char *variable = getenv("TIDEGATE_STORE");
  return variable && *variable ? variable : otherwise;
}

void app_store_warn_of_conflict(const char *path, const char *named) {
  const char *variable = app_store_url(NULL, NULL);
  if (named && variable && strcmp(named, variable) != 0)
    app_say("warning: TIDEGATE_STORE is ignored, because %s names another store", path);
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

/* Opening a shared store would create it, and an isolated Redis store cleans up on the server. */
tidegate_store *app_store_open_inert(const char *url, tidegate_error *error) {
  tidegate_store_options options = {.size = sizeof options,
                                    .one_shot = true,
                                    .isolated = strncasecmp(url, "shared:", 7) == 0,
                                    .keeps_no_notes = true};
  return tidegate_store_open_with(url, &options, error);
}

bool app_store_check(const char *url, tidegate_error *error) {
  tidegate_store *store = app_store_open_inert(url, error);
  tidegate_store_close(store);
  return store != NULL;
}

typedef struct file_words {
  char text[PATH_MAX + 16];
} file_words;

static file_words words_for(const char *path) {
  file_words words = {","};
  char whole[PATH_MAX];
  if (path && realpath(path, whole))
    snprintf(words.text, sizeof words.text, " with %s,", whole);
  return words;
}

void app_store_advertise(tidegate_store *store, const char *program, const char *path,
                         const char *place) {
  char user[2 * sizeof(file_words)];
  snprintf(user, sizeof user, "%.32s%s %.4000s", program, words_for(path).text, place);
  tidegate_store_advertise(store, user);
}

bool app_store_user_runs(const char *user, const char *path) {
  return strstr(user, words_for(path).text) != NULL;
}
