/* The input is a store URL, and also the middle of a password that was pasted in unescaped.
 *
 * Nothing is opened but anonymous memory: stores are isolated and carried, and the library that is
 * linked has no Redis transport. */
#include "checks.h"
#include "store/url.h"

#define SECRET "hunter2"

/* An isolated shared store takes all its memory at once. */
static bool may_be_large(const char *text) {
  static tg_url url;
  const char *size =
      tg_url_parse(text, &url, NULL) == TIDEGATE_OK ? tg_url_take(&url, "max_memory") : NULL;
  return size && !strcmp(url.scheme, "shared") && (strlen(size) > 6 || strpbrk(size, "mMgG"));
}

static void check_url(const char *url, bool hides_secret) {
  if (may_be_large(url))
    return;
  tidegate_store_options options = {
      .size = sizeof options, .max_memory = 32768, .isolated = true, .carried = true};
  tidegate_error error = {0};
  tidegate_store *store = tidegate_store_open_with(url, &options, &error);
  if (!store)
    require_message(&error);
  const char *shown = store ? tidegate_store_url(store) : error.message;
  if (hides_secret && strstr(shown, SECRET))
    fprintf(stderr, "%s\nshows as %s\n", url, shown);
  REQUIRE(!hides_secret || !strstr(shown, SECRET));
  tidegate_store_close(store);
}

static void check_password(const char *before, const char *middle, const char *after) {
  static char url[TG_MAX_URL];
  snprintf(url, sizeof url, "%s" SECRET "%.4000s" SECRET "%s", before, middle, after);
  check_url(url, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = text_of(data, size);
  check_url(text, false);
  check_password("redis://user:", text, "@127.0.0.1:1/0");
  if (!strchr(text, ':')) /* which would make the start a user's name */
    check_password("redis://", text, "@127.0.0.1?timeout=1s");
  check_password("redis+unix://:", text, "@/socket");
  check_password("rediss+sentinel://:", text, "@127.0.0.1:1,127.0.0.1:2/main");
  check_password("shared://:", text, "@name");
  if (!strchr(text, '&')) /* which would end the option */
    check_password("redis+sentinel://127.0.0.1/main?sentinel_password=", text, "");
  free(text);
  return 0;
}
