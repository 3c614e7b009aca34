#include "key.h"

#include "match.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define STAND_IN_LENGTH (sizeof KEY_STAND_IN - 1)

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

static bool is_stand_in(span value) {
  return value.length >= STAND_IN_LENGTH && memcmp(value.start, KEY_STAND_IN, STAND_IN_LENGTH) == 0;
}

static void append_escaped(key_text *text, span value, bool in_list) {
  if (is_stand_in(value) || (value.length && *value.start == *KEY_OF_PREFLIGHT))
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

/* Decodes the text up to the next of `ends`, and moves past it. */
static span take_decoded(const char **cursor, const char *ends, char **space) {
  span text = {*space, 0};
  for (; **cursor && !strchr(ends, **cursor); text.length++) {
    bool is_space = **cursor == '+';
    char byte = path_take_byte(cursor);
    *(*space)++ = (char)(is_space ? ' ' : byte);
  }
  return text;
}

/* `space` is as long as the target. */
static void offer_parameters(span *found, const char *target, const char *name, char *space) {
  for (const char *at = target + strcspn(target, "?#"); *at == '?' || *at == '&';) {
    at++;
    span given = take_decoded(&at, "=&#", &space);
    at += *at == '=';
    span value = take_decoded(&at, "&#", &space);
    if (same(given, (span){name, strlen(name)}))
      offer(found, value);
  }
}

/* Empty if the request has no usable value. */
static span find_value(const config_key_part *part, const policy_request *request, char *space) {
  span found = {0};
  if (part->source == CONFIG_KEY_GIVEN)
    return (span){request->given, request->given_length};
  if (space)
    offer_parameters(&found, request->target, part->name, space);
  for (size_t i = 0; i < request->header_count; i++) {
    const policy_header *header = &request->headers[i];
    if (part->source == CONFIG_KEY_HEADER && policy_header_is(header->name, part->name))
      offer(&found, span_trim(header->value, header->value + strlen(header->value)));
    if (part->source == CONFIG_KEY_COOKIE && policy_header_is(header->name, "Cookie"))
      offer_cookies(&found, header->value, part->name);
  }
  return found;
}

/* A file of keys lists the token, however the scheme before it is spelt. */
static span without_scheme(span value) {
  size_t length = strlen("Bearer ");
  return value.length > length && !strncasecmp(value.start, "Bearer ", length)
             ? span_trim(value.start + length, value.start + value.length)
             : value;
}

void key_of_address(const char *mark, const policy_request *request, key_text *text) {
  append_string(text, mark);
  append_string(text, request->client->key);
}

static void append_value(const config_key_part *part, const policy_request *request, bool in_list,
                         key_text *text, key_text *own) {
  bool decodes = part->source == CONFIG_KEY_QUERY && request->target;
  char *space = decodes ? malloc(strlen(request->target) + 1) : NULL;
  text->failed |= decodes && !space;
  span value = find_value(part, request, space);
  if (own && value.length) {
    value = without_scheme(value);
    key_append(own, value.start, value.length);
  }
  if (value.length > 0)
    append_escaped(text, value, in_list);
  else
    key_of_address(KEY_STAND_IN, request, text);
  free(space);
}

void key_of_request(const config_rule *rule, const policy_request *request, const char *path,
                    key_text *text, key_text *value) {
  bool in_list = rule->part_count > 1;
  for (size_t i = 0; i < rule->part_count; i++) {
    const config_key_part *part = &rule->parts[i];
    key_append(text, ",", i > 0);
    if (part->source == CONFIG_KEY_IP)
      append_string(text, request->client->key);
    else if (part->source == CONFIG_KEY_PATH && path)
      append_path(text, path, in_list);
    else if (part->source != CONFIG_KEY_GLOBAL)
      append_value(part, request, in_list, text, value);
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
  } else if (is_stand_in(name)) {
    append_string(text, KEY_STAND_IN);
    append_address(text, (span){name.start + STAND_IN_LENGTH, name.length - STAND_IN_LENGTH},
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
