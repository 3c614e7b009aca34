/* /v1/: the calls that an operator makes, which need no rule text. */
#include <stdlib.h>
#include <string.h>

#include "admin/admin.h"
#include "common/format.h"
#include "server/endpoints/endpoints.h"

static const struct admin_call {
  const char *name;
  admin_function *function;
  const char *fields[6];
} calls[] = {
    {"top", admin_top, {"rule"}},
    {"rules", admin_rules, {"rule"}},
    {"blocks", admin_blocks, {"rule"}},
    {"peek", admin_peek, {"rule", "key", "id"}},
    {"reset", admin_reset, {"rule", "key", "id"}},
    {"block", admin_block, {"rule", "key", "id", "duration"}},
    {"unblock", admin_unblock, {"rule", "key", "id"}},
    {"overrides", admin_overrides, {"rule"}},
    {"override", admin_override, {"rule", "key", "id", "limit", "duration"}},
    {"remove_override", admin_remove_override, {"rule", "key", "id"}},
};

const struct admin_call *admin_call_named(const char *name) {
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
    if (strcmp(calls[i].name, name) == 0)
      return &calls[i];
  return NULL;
}

static bool read_field(request *self, const struct admin_call *call, const char *name,
                       const json_t *value) {
  const char *const *known = call->fields;
  while (*known && strcmp(*known, name) != 0)
    known++;
  const char *text = json_string_value(value);
  if (!*known)
    return request_refuse(self, MHD_HTTP_BAD_REQUEST, "%s takes no field \"%s\"", call->name, name);
  if (strcmp(name, "duration") != 0)
    return json_is_null(value) || (text && strlen(text) == json_string_length(value)) ||
           request_refuse(self, MHD_HTTP_BAD_REQUEST, "%s must be a string", name);
  if (text && strcmp(text, "forever") == 0)
    self->admin.duration = TIDEGATE_FOREVER;
  else if (json_is_number(value))
    app_microseconds(json_number_value(value), &self->admin.duration);
  return true;
}

bool admin_call_read(request *self, const struct admin_call *call, json_t *body) {
  self->endpoint = &admin_endpoint;
  self->function = call->function;
  self->document = json_incref(body);
  self->admin = (admin_request){.store = self->server->store,
                                .key = json_string_value(json_object_get(body, "key")),
                                .id = json_string_value(json_object_get(body, "id")),
                                .name = json_string_value(json_object_get(body, "rule")),
                                .limit = json_string_value(json_object_get(body, "limit"))};
  const char *name;
  json_t *value;
  json_object_foreach(body, name, value) {
    if (!read_field(self, call, name, value))
      return false;
  }
  return (call->function != admin_block && call->function != admin_override) ||
         self->admin.duration ||
         request_refuse(self, MHD_HTTP_BAD_REQUEST,
                        "duration must be a number of seconds, or \"forever\"");
}

static void ask(request *self) {
  json_t *answer = self->function(&self->admin, &self->error);
  self->status = answer ? TIDEGATE_OK : self->error.status;
  json_decref(self->document);
  self->document = answer;
}

static void answer(request *self) {
  char *body = json_dumps(self->document, ADMIN_JSON);
  if (body)
    request_reply(self, MHD_HTTP_OK, "application/json", body);
  free(body);
}

const endpoint admin_endpoint = {.work = ask, .finish = answer};
