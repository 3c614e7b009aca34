#include "key.h"

#include "match.h"

#include <stdlib.h>
#include <string.h>

#define FALLBACK "ip:"
#define FALLBACK_LENGTH (sizeof FALLBACK - 1)

static void key_append(key_text *text, const char *bytes, size_t length) {
  if (text->failed)
    return;
  if (text->length + length >= text->size) {
    size_t size = 2 * (text->length + length) + 256;
    char *grown = realloc(text->bytes, size);
    if (!grown) {
      text->failed = true;
      return;
    }
    text->bytes = grown;
    text->size = size;
  }
  memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = '\0';
}

static void append_string(key_text *text, const char *string) {
  key_append(text, string, strlen(string));
}

static bool is_fallback(span value) {
  return value.length >= FALLBACK_LENGTH && memcmp(value.start, FALLBACK, FALLBACK_LENGTH) == 0;
}

static void append_escaped(key_text *text, span value, bool in_list) {
  if (is_fallback(value))
    append_string(text, "\\");
  size_t done = 0;
  for (size_t i = 0; i < value.length; i++) {
    if (value.start[i] == '\\' || (in_list && value.start[i] == ',')) {
      key_append(text, value.start + done, i - done);
      append_string(text, "\\");
      done = i;
    }
  }
  key_append(text, value.start + done, value.length - done);
}

static void append_path(key_text *text, const char *resolved, bool in_list) {
  const char *path = *resolved ? resolved : "/";
  append_escaped(text, (span){path, strlen(path)}, in_list);
}

static bool same(span a, span b) {
  return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

/* Given two different values, nobody knows which the application will read, so neither counts. */
static void offer(span *found, span value) {
  if (!found->start)
    *found = value;
  else if (!same(*found, value))
    found->length = 0;
}

static void offer_cookies(span *found, const char *cookies, const char *name) {
  while (*cookies) {
    const char *end = cookies + strcspn(cookies, ";");
    const char *equals = memchr(cookies, '=', (size_t)(end - cookies));
    if (equals && same(span_trim(cookies, equals), (span){name, strlen(name)})) {
      span value = span_trim(equals + 1, end);
      if (value.length >= 2 && value.start[0] == '"' && value.start[value.length - 1] == '"')
        value = (span){value.start + 1, value.length - 2};
      offer(found, value);
    }
    cookies = *end ? end + 1 : end;
  }
}

/* Empty if the request has no usable value. */
static span find_value(const config_key_part *part, const policy_request *request) {
  span found = {0};
  for (size_t i = 0; i < request->header_count; i++) {
    const policy_header *header = &request->headers[i];
    if (part->source == CONFIG_KEY_HEADER && match_header_name(header->name, part->name))
      offer(&found, span_trim(header->value, header->value + strlen(header->value)));
    if (part->source == CONFIG_KEY_COOKIE && match_header_name(header->name, "Cookie"))
      offer_cookies(&found, header->value, part->name);
  }
  return found;
}

void key_of_request(const config_rule *rule, const policy_request *request, const char *path,
                    key_text *text) {
  bool in_list = rule->part_count > 1;
  for (size_t i = 0; i < rule->part_count; i++) {
    const config_key_part *part = &rule->parts[i];
    key_append(text, ",", i > 0);
    if (part->source == CONFIG_KEY_IP) {
      append_string(text, request->client->key);
    } else if (part->source == CONFIG_KEY_PATH && path) {
      append_path(text, path, in_list);
    } else if (part->source != CONFIG_KEY_GLOBAL) {
      span value = find_value(part, request);
      if (value.length > 0) {
        append_escaped(text, value, in_list);
      } else {
        append_string(text, FALLBACK);
        append_string(text, request->client->key);
      }
    }
  }
}

static void append_address(key_text *text, span address, int ipv6_prefix) {
  char key[TIDEGATE_ADDRESS_SIZE];
  if (tidegate_address_key(address.start, address.length, ipv6_prefix, key) == TIDEGATE_OK)
    append_string(text, key);
  else
    key_append(text, address.start, address.length);
}

static void append_named_path(key_text *text, span name) {
  char *target = strndup(name.start, name.length), *space = malloc(PATH_SPACE(name.length));
  if (target && space)
    append_path(text, path_read(target, space).resolved, false);
  else
    text->failed = true;
  free(target);
  free(space);
}

static void append_named_part(key_text *text, config_source source, span name, int ipv6_prefix) {
  if (source == CONFIG_KEY_GLOBAL)
    return;
  if (source == CONFIG_KEY_IP) {
    append_address(text, name, ipv6_prefix);
  } else if (is_fallback(name)) {
    append_string(text, FALLBACK);
    append_address(text, (span){name.start + FALLBACK_LENGTH, name.length - FALLBACK_LENGTH},
                   ipv6_prefix);
  } else if (source == CONFIG_KEY_PATH && !memchr(name.start, '\\', name.length)) {
    append_named_path(text, name);
  } else {
    key_append(text, name.start, name.length);
  }
}

bool key_of_name(const config_rule *rule, const char *name, size_t length, int ipv6_prefix,
                 key_text *text) {
  key_append(text, "", 0);
  size_t start = 0;
  for (size_t i = 0; i < rule->part_count; i++) {
    if (start > length)
      return false;
    size_t end = i + 1 < rule->part_count ? start : length;
    while (end < length && name[end] != ',')
      end += name[end] == '\\' && end + 1 < length ? 2 : 1;
    key_append(text, ",", i > 0);
    append_named_part(text, rule->parts[i].source, (span){name + start, end - start}, ipv6_prefix);
    start = end + 1;
  }
  return true;
}
