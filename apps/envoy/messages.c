/* The JSON is proto3's, for the kinds of field that envoy.proto has. */
#include "envoy/call.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/message.h"

/* All of a message's parts come from this, so none is freed, and their total is bounded. */
static max_align_t arena[2 * ENVOY_MAX_MESSAGE / sizeof(max_align_t)];
static size_t arena_used;

static void *allocate(void *error, size_t size) {
  size_t cells = size / sizeof *arena + 1;
  if (cells > sizeof arena / sizeof *arena - arena_used)
    return app_fail(error, TIDEGATE_ERR_MEMORY, "the message has too many parts");
  arena_used += cells;
  return arena + arena_used - cells;
}

static void keep(void *context, void *memory) {
  (void)context, (void)memory;
}

void *envoy_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t length,
                   tidegate_error *error) {
  arena_used = 0;
  error->status = TIDEGATE_OK;
  void *message =
      protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, keep, error}, length, bytes);
  return message || error->status
             ? message
             : app_fail(error, TIDEGATE_ERR_ARGUMENT, "the message is malformed");
}

#define NAME_SIZE 40

static void camel_case(const char *name, char camel[NAME_SIZE]) {
  for (; *name; name++)
    *camel++ = (char)(*name == '_' ? toupper((unsigned char)*++name) : *name);
  *camel = '\0';
}

/* ---- From JSON ---- */

static bool read_number(const json_t *json, uint64_t most, uint64_t *number) {
  const char *text = json_string_value(json);
  char *end = NULL;
  errno = 0;
  if (text && isdigit((unsigned char)*text))
    *number = strtoull(text, &end, 10);
  else if (json_is_number(json) && json_number_value(json) >= 0 && json_number_value(json) < 1e19)
    *number = (uint64_t)json_number_value(json);
  else
    return false;
  return *number <= most && (end ? !*end && !errno : (double)*number == json_number_value(json));
}

static void *read_message(const ProtobufCMessageDescriptor *type, json_t *json,
                          tidegate_error *error);

static bool read_value(const ProtobufCFieldDescriptor *field, json_t *json, void *member,
                       tidegate_error *error) {
  uint64_t number = 0;
  const ProtobufCEnumValue *named;
  bool is_read;
  switch (field->type) {
  case PROTOBUF_C_TYPE_MESSAGE:
    return (*(void **)member = read_message(field->descriptor, json, error)) != NULL;
  case PROTOBUF_C_TYPE_BYTES:
    *(ProtobufCBinaryData *)member =
        (ProtobufCBinaryData){json_string_length(json), (uint8_t *)json_string_value(json)};
    is_read = json_is_string(json);
    break;
  case PROTOBUF_C_TYPE_BOOL:
    *(protobuf_c_boolean *)member = json_is_true(json);
    is_read = json_is_boolean(json);
    break;
  default:
    named = field->type == PROTOBUF_C_TYPE_ENUM && json_is_string(json)
                ? protobuf_c_enum_descriptor_get_value_by_name(field->descriptor,
                                                               json_string_value(json))
                : NULL;
    is_read = named || read_number(json, UINT32_MAX, &number);
    *(uint32_t *)member = named ? (uint32_t)named->value : (uint32_t)number;
  }
  return is_read || app_fail(error, TIDEGATE_ERR_ARGUMENT, "%s has a bad value", field->name);
}

static bool read_field(const ProtobufCFieldDescriptor *field, json_t *json, char *message,
                       tidegate_error *error) {
  if (field->label != PROTOBUF_C_LABEL_REPEATED)
    return read_value(field, json, message + field->offset, error);
  if (!json_is_array(json))
    return app_fail(error, TIDEGATE_ERR_ARGUMENT, "%s must be a list", field->name);
  size_t count = *(size_t *)(message + field->quantifier_offset) = json_array_size(json);
  void **items = *(void ***)(message + field->offset) = allocate(error, count * sizeof(void *));
  for (size_t i = 0; items && i < count; i++)
    if (!read_value(field, json_array_get(json, i), &items[i], error))
      return false;
  return items != NULL;
}

static const ProtobufCFieldDescriptor *field_named(const ProtobufCMessageDescriptor *type,
                                                   const char *name) {
  char camel[NAME_SIZE];
  for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields;
       field++) {
    camel_case(field->name, camel);
    if (strcmp(name, camel) == 0 || strcmp(name, field->name) == 0)
      return field;
  }
  return NULL;
}

static void *read_message(const ProtobufCMessageDescriptor *type, json_t *json,
                          tidegate_error *error) {
  void *message = allocate(error, type->sizeof_message);
  if (!message)
    return NULL;
  protobuf_c_message_init(type, message);
  if (type == &envoy__number__descriptor)
    return read_number(json, UINT64_MAX, &((Envoy__Number *)message)->value)
               ? message
               : app_fail(error, TIDEGATE_ERR_ARGUMENT,
                          "an addend or a multiplier must be a whole number");
  if (!json_is_object(json))
    return app_fail(error, TIDEGATE_ERR_ARGUMENT, "each %s must be an object", type->short_name);
  const char *name;
  json_t *value;
  json_object_foreach(json, name, value) {
    const ProtobufCFieldDescriptor *field = field_named(type, name);
    if (!field)
      return app_fail(error, TIDEGATE_ERR_ARGUMENT, "a %s has no field \"%s\"", type->short_name,
                      strlen(name) < 80 ? name : "...");
    if (!json_is_null(value) && !read_field(field, value, message, error))
      return NULL;
  }
  return message;
}

void *envoy_from_json(const ProtobufCMessageDescriptor *type, json_t *json, tidegate_error *error) {
  arena_used = 0;
  return read_message(type, json, error);
}

/* ---- To JSON, which leaves out zeros and empty text ---- */

static json_t *number_or_none(uint64_t number) {
  return number ? json_integer((json_int_t)number) : NULL;
}

static json_t *status_to_json(const Envoy__Status *status) {
  const Envoy__Limit *limit = status->current_limit;
  json_t *json = json_pack("{ss}", "code", status->code == ENVOY__CODE__OK ? "OK" : "OVER_LIMIT");
  if (limit)
    json_object_set_new(
        json, "currentLimit",
        json_pack(
            "{so* ss ss* so*}", "requestsPerUnit", number_or_none(limit->requests_per_unit), "unit",
            protobuf_c_enum_descriptor_get_value(&envoy__unit__descriptor, (int)limit->unit)->name,
            "name", *limit->name ? limit->name : NULL, "unitMultiplier",
            number_or_none(limit->unit_multiplier ? limit->unit_multiplier->value : 0)));
  if (status->limit_remaining)
    json_object_set_new(json, "limitRemaining", number_or_none(status->limit_remaining));
  if (status->duration_until_reset)
    json_object_set_new(json, "durationUntilReset",
                        json_sprintf("%" PRIu64 "s", status->duration_until_reset->seconds));
  return json;
}

json_t *envoy_to_json(const Envoy__Response *response) {
  json_t *statuses = json_array();
  for (size_t i = 0; i < response->n_statuses; i++)
    json_array_append_new(statuses, status_to_json(response->statuses[i]));
  return json_pack("{ss so}", "overallCode",
                   response->overall_code == ENVOY__CODE__OK ? "OK" : "OVER_LIMIT", "statuses",
                   statuses);
}
