#include "replay/routes.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "policy/path.h"

#define PLACES 32768
#define DIGITS "0123456789"

/* A number, a hash, a long token, or anything that would need escaping. */
static bool is_id(const char *segment, size_t length) {
  bool has_digit = strcspn(segment, DIGITS) < length;
  return strspn(segment, DIGITS) == length ||
         strspn(segment, DIGITS "abcdefghijklmnopqrstuvwxyz._~-") != length ||
         (has_digit &&
          (length >= 16 || (length >= 8 && strspn(segment, DIGITS "abcdef-") == length))) ||
         (strcspn(segment, "_-") < length &&
          strspn(segment + strcspn(segment, "_-") + 1, DIGITS) >= 3);
}

static bool name_route(replay_routes *self, const policy_request *http, replay_route *route) {
  const char *method = strcmp(http->method, "HEAD") ? http->method : "GET";
  size_t length = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"), used = 0;
  if (!length || method[length] || length >= sizeof route->method || *http->target != '/')
    return false;
  memcpy(route->method, method, length);
  self->space = replay_reserve(self->space, &self->room, PATH_SPACE(strlen(http->target)), 1);
  for (const char *at = path_read(http->target, self->space).resolved; *at; at += length) {
    length = strcspn(++at, "/");
    bool stands_for_any = is_id(at, length);
    size_t written = stands_for_any ? 1 : length;
    if (used + 1 + written >= sizeof route->path)
      return false;
    route->path[used++] = '/';
    memcpy(route->path + used, stands_for_any ? "*" : at, written);
    used += written;
  }
  *route->path = '/';
  return strcmp(route->path, "/*") != 0; /* which would be the whole site */
}

void replay_routes_add(replay_routes *self, const replay_entry *entry, uint32_t client) {
  replay_route met = {0};
  if (!entry->http.method || !entry->http.target || !name_route(self, &entry->http, &met))
    return;
  met.hash = (uint32_t)XXH3_64bits(&met, sizeof met);
  replay_requests_add(&self->requests, (replay_request){entry->time, client, met.hash});
  if (!self->table)
    self->table = replay_array(PLACES, sizeof *self->table);
  replay_route *place = &self->table[met.hash % PLACES];
  if (!place->lead)
    *place = met;
  place->lead = place->hash == met.hash ? place->lead + 1 : place->lead - 1;
}

static int compare_leads(const void *left, const void *right) {
  const replay_route *one = left, *other = right;
  return one->lead != other->lead ? (one->lead < other->lead) - (one->lead > other->lead)
                                  : memcmp(one, other, sizeof *one);
}

size_t replay_routes_rank(replay_routes *self) {
  size_t count = 0;
  for (size_t i = 0; self->table && i < PLACES; i++)
    if (self->table[i].lead)
      self->table[count++] = self->table[i];
  if (count)
    qsort(self->table, count, sizeof *self->table, compare_leads);
  replay_requests_sort(&self->requests);
  return count;
}

void replay_routes_free(replay_routes *self) {
  replay_requests_free(&self->requests);
  free(self->table);
  free(self->space);
}
