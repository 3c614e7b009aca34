/* Finding a descriptor's limit, and naming its state. */
#include <inttypes.h>
#include <stdio.h>

#include "envoy/config.h"

static int compare(const char *own, ProtobufCBinaryData given) {
  size_t length = strlen(own), common = length < given.len ? length : given.len;
  int order = common ? memcmp(own, given.data, common) : 0;
  return order ? order : (length > given.len) - (length < given.len);
}

static const envoy_node *find(const envoy_node *parent, ProtobufCBinaryData key,
                              ProtobufCBinaryData value) {
  for (size_t low = 0, high = parent->child_count; low < high;) {
    const envoy_node *child = parent->children[(low + high) / 2];
    int order = compare(child->key, key);
    if (!(order = order ? order : compare(child->value, value)))
      return child;
    if (order < 0)
      low = (low + high) / 2 + 1;
    else
      high = (low + high) / 2;
  }
  return NULL;
}

/* The pattern has at least one star. */
static bool fits(const char *pattern, ProtobufCBinaryData value) {
  const char *at = value.len ? (const char *)value.data : "", *end = at + value.len;
  size_t length = strcspn(pattern, "*");
  if (length > value.len || memcmp(at, pattern, length) != 0)
    return false;
  for (;;) {
    at += length;
    pattern += length + 1;
    length = strcspn(pattern, "*");
    if (!pattern[length])
      return length <= (size_t)(end - at) && memcmp(end - length, pattern, length) == 0;
    if (!(at = memmem(at, (size_t)(end - at), pattern, length)))
      return false;
  }
}

const envoy_node *envoy_find_domain(const envoy_config *self, ProtobufCBinaryData name) {
  return find(&self->root, name, envoy_bytes(""));
}

static const envoy_node *child_for(const envoy_node *parent, const Envoy__Entry *entry) {
  const envoy_node *found = entry->value.len ? find(parent, entry->key, entry->value) : NULL;
  for (size_t i = 0; !found && i < parent->wildcard_count; i++)
    if (!compare(parent->wildcards[i]->key, entry->key) &&
        fits(parent->wildcards[i]->value, entry->value))
      found = parent->wildcards[i];
  return found ? found : find(parent, entry->key, envoy_bytes(""));
}

size_t envoy_match(const envoy_node *domain, const Envoy__Descriptor *descriptor,
                   const envoy_node *path[ENVOY_MAX_ENTRIES]) {
  size_t depth = 0;
  while (depth < descriptor->n_entries && depth < ENVOY_MAX_ENTRIES &&
         (path[depth] = child_for(depth ? path[depth - 1] : domain, descriptor->entries[depth])))
    depth++;
  return depth;
}

bool envoy_unit_rule(uint32_t count, Envoy__Unit unit, uint64_t multiplier,
                     char text[ENVOY_RULE_SIZE]) {
  static const char *const periods[] = {[ENVOY__UNIT__SECOND] = "s fixed_window",
                                        [ENVOY__UNIT__MINUTE] = "m fixed_window",
                                        [ENVOY__UNIT__HOUR] = "h fixed_window",
                                        [ENVOY__UNIT__DAY] = "d fixed_window",
                                        [ENVOY__UNIT__WEEK] = "weeks fixed_window",
                                        [ENVOY__UNIT__MONTH] = "months",
                                        [ENVOY__UNIT__YEAR] = "years"};
  if (unit < ENVOY__UNIT__SECOND || unit > ENVOY__UNIT__WEEK)
    return false;
  snprintf(text, ENVOY_RULE_SIZE, "%" PRIu32 "/%" PRIu64 "%s", count, multiplier, periods[unit]);
  return true;
}

char *envoy_escape(char *out, ProtobufCBinaryData text, char special) {
  for (size_t i = 0; i < text.len; i++) {
    uint8_t byte = text.data[i];
    if (byte == (uint8_t)special || byte == '%' || byte < ' ')
      out += sprintf(out, "%%%02X", byte);
    else
      *out++ = (char)byte;
  }
  return out;
}

bool envoy_extend_name(char name[TIDEGATE_MAX_NAME + 1], size_t depth, ProtobufCBinaryData part) {
  char escaped[3 * TIDEGATE_MAX_NAME + 1];
  if (part.len > TIDEGATE_MAX_NAME)
    return false;
  *envoy_escape(escaped, part, depth ? ',' : ':') = '\0';
  size_t used = depth ? strlen(name) : 0, room = TIDEGATE_MAX_NAME + 1 - used;
  const char *joint = !depth ? "" : depth == 1 ? ":" : ",";
  return (size_t)snprintf(name + used, room, "%s%s", joint, escaped) < room;
}
