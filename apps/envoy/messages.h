/* Messages from bytes or from JSON, and to JSON. */
#ifndef TIDEGATE_ENVOY_MESSAGES_H
#define TIDEGATE_ENVOY_MESSAGES_H

#include <jansson.h>
#include <tidegate.h>

#include "envoy.pb-c.h"

#define ENVOY_MAX_MESSAGE (1 << 20)

/* These are for one thread, and what they give lasts until the next call of either. NULL on
 * failure, which is ERR_MEMORY for a message with too many parts. */
void *envoy_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t length,
                   tidegate_error *error);
void *envoy_from_json(const ProtobufCMessageDescriptor *type, json_t *json, tidegate_error *error);

/* NULL if memory runs out. */
json_t *envoy_to_json(const Envoy__Response *response);

#endif
