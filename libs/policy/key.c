#include "policy/key.h"

#include "policy/matching.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ADDRESS_MARK_LENGTH (sizeof KEY_BY_ADDRESS - 1)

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

static bool is_by_address(span value) {
  return value.length >= ADDRESS_MARK_LENGTH &&
         memcmp(value.start, KEY_BY_ADDRESS, ADDRESS_MARK_LENGTH) == 0;
}

static void append_escaped(key_text *text, span value, bool in_list) {
  if (is_by_address(value) || (value.length && *value.start == *KEY_OF_PREFLIGHT))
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

static bool is_header(const config_key_part *part, const char *name) {
  return part->source == CONFIG_KEY_HEADER && tidegate_header_is(part->name, name);
}

/* False if there are too many. `space` is for a parameter's. */
static bool find_values(const config_key_part *part, const policy_request *request, char *space,
                        tidegate_values *found) {
  /* HTTP/3 has no such header, and behind a proxy it may name the checker. */
  if (request->host && is_header(part, "Host"))
    return tidegate_find_header(&(tidegate_header){"Host", request->host}, 1, "Host", found);
  if (part->source == CONFIG_KEY_HEADER)
    return tidegate_find_header(request->headers, request->header_count, part->name, found);
  if (part->source == CONFIG_KEY_COOKIE)
    return tidegate_find_cookie(request->headers, request->header_count, part->name, found);
  return !space || tidegate_find_parameter(request->target, part->name, space, found);
}

static const config_key_part *find_repeated_input(const config_rule *rule,
                                                  const policy_request *request) {
  for (const config_key_part *input = rule->inputs; input < rule->inputs + rule->input_count;
       input++)
    if (input->source == CONFIG_KEY_HEADER &&
        !find_values(input, request, NULL, &(tidegate_values){0}))
      return input;
  return NULL;
}

static const config_key_part *source_of(const config_rule *rule, const config_key_part *part) {
  return rule->is_its_input ? rule->inputs : part;
}

bool key_is_authorization(const config_rule *rule) {
  return rule->part_count == 1 && is_header(source_of(rule, rule->parts), "Authorization");
}

/* For the end of the text, from `start`. */
static void respell_authorization(key_text *text, size_t start) {
  if (text->failed)
    return;
  text->length =
      start + tidegate_authorization_key(text->bytes + start, text->length - start, &(size_t){0});
  text->bytes[text->length] = '\0';
}

void key_of_address(const char *mark, const policy_request *request, key_text *text) {
  append_string(text, mark);
  append_string(text, request->client->key);
}

/* A key's number has a digit for each part, which chooses among that part's values. */
static void append_value(const config_rule *rule, const config_key_part *part,
                         const policy_request *request, size_t number, key_facts *facts,
                         key_text *text, key_text *own) {
  bool is_given = part->source == CONFIG_KEY_GIVEN;
  part = source_of(rule, part);
  bool decodes = part->source == CONFIG_KEY_QUERY && request->target;
  char *space = decodes ? malloc(strlen(request->target) + 1) : NULL;
  text->failed |= decodes && !space;
  tidegate_values found = {.ignores_case = is_given}; /* as nginx's variables do */
  span value = {0};
  if (!find_values(part, request, space, &found) ||
      found.count * facts->count > TIDEGATE_MAX_VALUES) {
    facts->repeated = part;
  } else if (is_given && found.count < 2 && (request->given_length || !is_header(part, "Host"))) {
    value = (span){request->given, request->given_length};
  } else if (found.count) {
    size_t chosen = number / facts->count % found.count;
    value = (span){found.items[chosen].start, found.items[chosen].length};
    facts->count *= found.count;
  }
  facts->is_by_address |= !value.length;
  size_t start = text->length;
  if (own && value.length)
    key_append(own, value.start, value.length);
  if (value.length)
    append_escaped(text, value, rule->part_count > 1);
  else
    key_of_address(KEY_BY_ADDRESS, request, text);
  if (is_header(part, "Authorization"))
    respell_authorization(text, start);
  free(space);
}

key_facts key_of_request(const config_rule *rule, const policy_request *request, const char *path,
                         size_t number, key_text *text, key_text *value) {
  key_facts facts = {1, rule->is_its_input ? NULL : find_repeated_input(rule, request), false};
  for (size_t i = 0; i < rule->part_count; i++) {
    const config_key_part *part = &rule->parts[i];
    key_append(text, ",", i > 0);
    facts.is_by_address |= part->source == CONFIG_KEY_IP;
    if (part->source == CONFIG_KEY_IP)
      append_string(text, request->client->key);
    else if (part->source == CONFIG_KEY_PATH && path)
      append_path(text, path, rule->part_count > 1);
    else if (part->source != CONFIG_KEY_GLOBAL)
      append_value(rule, part, request, number, &facts, text, value);
  }
  return facts;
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
  } else if (is_by_address(name)) {
    append_string(text, KEY_BY_ADDRESS);
    append_address(text,
                   (span){name.start + ADDRESS_MARK_LENGTH, name.length - ADDRESS_MARK_LENGTH},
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
    size_t before = text->length;
    append_named_part(text, rule->parts[i].source, (span){name + start, end - start}, ipv6_prefix);
    if (is_header(&rule->parts[i], "Authorization"))
      respell_authorization(text, before);
    start = end + 1;
  }
  return true;
}
