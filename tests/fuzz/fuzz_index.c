/* The index must offer every rule that a request meets. The input picks the parts of some rules and
 * of a request from a few words, so that they often meet. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "policy/matching.h"

#define PICK(words) (words)[take() % (sizeof(words) / sizeof *(words))]

static const uint8_t *next, *end;

static size_t take(void) {
  return next < end ? *next++ : 0;
}

static void write_path(FILE *out, bool is_pattern) {
  static const char *const plain[] = {"a", "b", "A", "ab", "*"};
  static const char *const odd[] = {"a", "b", "B", "ab", "*", "..", ".", "", "a%2Fb", "%61", "a;x"};
  for (size_t count = 1 + take() % 4; count--;)
    fprintf(out, "/%s", is_pattern ? PICK(plain) : PICK(odd));
}

static void write_rule(FILE *out, size_t number) {
  static const char *const hosts[] = {"a.test", "B.test", "*.test", "*.a.test", "[::1]"};
  fprintf(out, "- {name: r%zu, limit: 1/second, match: {method: GET", number);
  for (size_t count = take() % 3, i = 0; i < count; i++)
    fprintf(out, "%s'%s'%s", i ? "," : ", host: [", PICK(hosts), i + 1 == count ? "]" : "");
  for (size_t count = take() % 3, i = 0; i < count; i++) {
    fputs(i ? ",'" : ", path: ['", out);
    write_path(out, true);
    fputs(i + 1 == count ? "']" : "'", out);
  }
  fputs("}}\n", out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const hosts[] = {"a.test",      "b.TEST.:80", " x.a.test ", "[::1]:80",
                                      "c, x.a.test", "test",       "",           NULL};
  next = data;
  end = data + size;
  char text[4096], target[64], space[PATH_SPACE(sizeof target)];
  policy_request request = {.method = "GET", .host = PICK(hosts)};
  FILE *out = fmemopen(target, sizeof target, "w");
  write_path(out, false);
  fclose(out);
  path_forms forms = path_read(target, space), *path = take() % 8 == 7 ? NULL : &forms;

  out = fmemopen(text, sizeof text, "w");
  fputs("rules:\n", out);
  for (size_t i = 0; i < 8; i++)
    write_rule(out, i);
  fclose(out);
  config *settings = config_parse(text, strlen(text), "policy", &(config_error){0});
  rule_index *index = settings ? index_open(settings) : NULL;
  if (!index)
    abort();
  rule_set found = index_find(index, request.host, path);
  for (size_t i = 0; i < settings->rule_count; i++)
    if (match_rule(&settings->rules[i], &request, path) && !(found.words[0] >> i & 1))
      abort();
  free(index);
  config_free(settings);
  return 0;
}
