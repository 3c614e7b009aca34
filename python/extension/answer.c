/* What a result derives from its policies: HTTP headers, the problem body, each limit's figures. */
#include "native.h"

#include <string.h>

static PyStructSequence_Field figures_fields[] = {
    {"name", "The name of the limit's rule, or None."},
    {"limit", "Units per window."},
    {"window", "Seconds."},
    {"denied", "This limit refused the request."},
    {"remaining", NULL},
    {"retry_after", NULL},
    {"reset_after", NULL},
    {"used", "Units, which debt can take past the limit. A cap's permits, or a ban's strikes."},
    {"period_end", "The Unix time of a window's or a quota's next edge, or else None."},
    {0},
};

PyStructSequence_Desc figures_description = {"tidegate.LimitFigures",
                                             "One limit's own share of a result.", figures_fields,
                                             7 /* the rest are not among the tuple's items */};

static bool is_unpickled(const result_object *self) {
  return self->source && PyDict_CheckExact(self->source);
}

/* A copy, made by `type`, of what the result was pickled with. */
static PyObject *unpickled(const result_object *self, const char *name, PyTypeObject *type) {
  return PyObject_CallFunction((PyObject *)type, "(N)",
                               PyMapping_GetItemString(self->source, name));
}

static size_t list_policies(const result_object *self,
                            const policy *policies[TIDEGATE_MAX_CALL_LIMITS]) {
  if (!self->source)
    return 0;
  bool several = PyTuple_CheckExact(self->source);
  size_t count = several ? (size_t)PyTuple_Size(self->source) : 1;
  for (size_t i = 0; i < count; i++) {
    PyObject *capsule = several ? PyTuple_GetItem(self->source, (Py_ssize_t)i) : self->source;
    policies[i] = PyCapsule_GetPointer(capsule, NULL);
  }
  return count;
}

/* Leaves out Content-Type, which belongs with whatever body the caller sends. */
static bool format_answer(const result_object *self, tidegate_answer *answer) {
  const policy *policies[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = list_policies(self, policies);
  answer->header_count = 0;
  answer->body = "";
  if (count == 0 && !self->value.blocked)
    return true;
  for (size_t i = 0; i < count; i++)
    items[i] = (tidegate_item){.limiter = policies[i]->limiter};
  tidegate_status status =
      tidegate_answer_format(items, count, &self->value, self->figures, answer);
  if (status != TIDEGATE_OK) {
    raise_status(status);
    return false;
  }
  size_t kept = 0;
  for (size_t i = 0; i < answer->header_count; i++)
    if (strcmp(answer->headers[i].name, "Content-Type") != 0)
      answer->headers[kept++] = answer->headers[i];
  answer->header_count = kept;
  return true;
}

PyObject *result_headers(PyObject *object, void *Py_UNUSED(closure)) {
  const result_object *self = (result_object *)object;
  if (is_unpickled(self))
    return unpickled(self, "headers", &PyDict_Type);
  tidegate_answer answer;
  PyObject *headers = format_answer(self, &answer) ? PyDict_New() : NULL;
  for (size_t i = 0; headers && i < answer.header_count; i++) {
    PyObject *value = PyUnicode_FromString(answer.headers[i].value);
    /* PyDict_SetItemString would intern each name, and so keep rebuilding the table of those. */
    if (!value || PyMapping_SetItemString(headers, answer.headers[i].name, value) < 0)
      Py_CLEAR(headers);
    Py_XDECREF(value);
  }
  return headers;
}

static PyObject *lower_name(const char *text) {
  size_t length = strlen(text);
  PyObject *name = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
  if (!name)
    return NULL;
  char *lower = PyBytes_AsString(name);
  for (size_t i = 0; i < length; i++)
    lower[i] = (char)(text[i] | 0x20); /* names hold only letters and hyphens */
  return name;
}

static PyObject *asgi_header(const tidegate_header *header, recent_header *recent) {
  bool known = recent->pair && recent->name == header->name;
  if (known && strcmp(PyBytes_AsString(PyTuple_GetItem(recent->pair, 1)), header->value) == 0)
    return Py_NewRef(recent->pair);
  PyObject *name = known ? Py_NewRef(PyTuple_GetItem(recent->pair, 0)) : lower_name(header->name);
  PyObject *value = name ? PyBytes_FromString(header->value) : NULL;
  PyObject *pair = value ? PyTuple_Pack(2, name, value) : NULL;
  Py_XDECREF(name);
  Py_XDECREF(value);
  if (pair) {
    Py_XDECREF(recent->pair);
    *recent = (recent_header){header->name, Py_NewRef(pair)};
  }
  return pair;
}

PyObject *result_asgi_headers(PyObject *object, void *Py_UNUSED(closure)) {
  const result_object *self = (result_object *)object;
  if (is_unpickled(self))
    return unpickled(self, "asgi_headers", &PyList_Type);
  module_state *state = PyType_GetModuleState(Py_TYPE(object));
  tidegate_answer answer;
  PyObject *headers =
      format_answer(self, &answer) ? PyList_New((Py_ssize_t)answer.header_count) : NULL;
  for (size_t i = 0; headers && i < answer.header_count; i++) {
    PyObject *pair = asgi_header(&answer.headers[i], &state->recent_headers[i]);
    if (!pair || PyList_SetItem(headers, (Py_ssize_t)i, pair) < 0)
      Py_CLEAR(headers);
  }
  return headers;
}

PyObject *result_problem(PyObject *object, void *Py_UNUSED(closure)) {
  const result_object *self = (result_object *)object;
  if (is_unpickled(self))
    return unpickled(self, "problem", &PyBytes_Type);
  tidegate_answer answer;
  return format_answer(self, &answer) ? PyBytes_FromString(answer.body) : NULL;
}

tidegate_figures figures_of(const tidegate_result *result) {
  return (tidegate_figures){!result->allowed,    result->remaining,
                            result->retry_after, result->reset_after,
                            result->used,        .next_after = result->next_after};
}

static bool append_figures(PyObject *list, PyTypeObject *type, PyObject *name,
                           const tidegate_limit *limit, const tidegate_figures *figures,
                           const tidegate_result *result) {
  int64_t period_end = tidegate_period_end(limit, figures, result);
  limit = figures->limit ? figures->limit : limit;
  PyObject *entry = PyObject_CallFunction(
      (PyObject *)type, "((OLNNLNNLN))", name, (long long)limit->count, seconds_from(limit->window),
      PyBool_FromLong(figures->denied), (long long)figures->remaining,
      seconds_from(figures->retry_after), seconds_from(figures->reset_after),
      (long long)figures->used, period_end ? seconds_from(period_end) : Py_NewRef(Py_None));
  bool appended = entry && PyList_Append(list, entry) == 0;
  Py_XDECREF(entry);
  return appended;
}

PyObject *result_limits(PyObject *object, void *Py_UNUSED(closure)) {
  const result_object *self = (result_object *)object;
  if (is_unpickled(self))
    return unpickled(self, "limits", &PyTuple_Type);
  const module_state *state = PyType_GetModuleState(Py_TYPE(object));
  const tidegate_figures only = figures_of(&self->value);
  const policy *policies[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = list_policies(self, policies);
  PyObject *list = PyList_New(0);
  for (size_t i = 0, at = 0; list && i < count; i++) {
    const tidegate_rule *rule = tidegate_limiter_rule(policies[i]->limiter);
    for (size_t j = 0; list && j < rule->count; j++)
      if (!append_figures(list, state->types[FIGURES_TYPE], policies[i]->name, &rule->limits[j],
                          self->figures ? &self->figures[at++] : &only, &self->value))
        Py_CLEAR(list);
  }
  PyObject *limits = list ? PyList_AsTuple(list) : NULL;
  Py_XDECREF(list);
  return limits;
}
