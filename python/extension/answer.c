/* What a result derives from its rules: HTTP headers, the problem body, each limit's figures. */
#include "native.h"

#include <string.h>
#include <strings.h>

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

static size_t list_rules(const result_object *self,
                         const rule_handle *rules[TIDEGATE_MAX_CALL_LIMITS]) {
  if (!self->source)
    return 0;
  bool several = PyTuple_CheckExact(self->source);
  size_t count = several ? (size_t)PyTuple_Size(self->source) : 1;
  for (size_t i = 0; i < count; i++) {
    PyObject *capsule = several ? PyTuple_GetItem(self->source, (Py_ssize_t)i) : self->source;
    rules[i] = PyCapsule_GetPointer(capsule, NULL);
  }
  return count;
}

/* An unpickled result has lost its rules, and keeps the headers that they gave. */
static bool recall_answer(const result_object *self, tidegate_answer *answer) {
  PyObject *headers = PyDict_GetItemString(self->source, "headers"), *name, *value;
  for (Py_ssize_t at = 0;
       headers && answer->header_count < MOST_HEADERS && PyDict_Next(headers, &at, &name, &value);)
    answer->headers[answer->header_count++] = (tidegate_header){
        PyUnicode_AsUTF8AndSize(name, NULL), PyUnicode_AsUTF8AndSize(value, NULL)};
  return !PyErr_Occurred();
}

static bool format_answer(const result_object *self, tidegate_answer *answer) {
  answer->header_count = 0;
  answer->body = "";
  if (is_unpickled(self))
    return recall_answer(self, answer);
  const rule_handle *rules[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = list_rules(self, rules);
  if (count == 0 && !self->value.blocked)
    return true;
  for (size_t i = 0; i < count; i++)
    items[i] = (tidegate_item){.limiter = rules[i]->limiter};
  tidegate_status status =
      tidegate_answer_format(items, count, &self->value, self->figures, answer);
  return status == TIDEGATE_OK || raise_status(status);
}

static PyObject *asgi_name(const char *text) {
  size_t length = strlen(text);
  PyObject *name = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
  if (!name)
    return NULL;
  char *lower = PyBytes_AsString(name);
  for (size_t i = 0; i < length; i++)
    lower[i] = (char)(text[i] | 0x20); /* names hold only letters and hyphens */
  return name;
}

/* Of a str or of bytes. */
static const char *text_of(PyObject *value) {
  return PyBytes_Check(value) ? PyBytes_AsString(value) : PyUnicode_AsUTF8AndSize(value, NULL);
}

static PyObject *header_pair(const tidegate_header *header, bool for_asgi, recent_header *recent) {
  bool known = recent->pair && recent->name == header->name;
  if (known && strcmp(text_of(PyTuple_GetItem(recent->pair, 1)), header->value) == 0)
    return Py_NewRef(recent->pair);
  PyObject *name = known ? Py_NewRef(PyTuple_GetItem(recent->pair, 0))
                         : (for_asgi ? asgi_name : PyUnicode_FromString)(header->name);
  PyObject *value =
      name ? (for_asgi ? PyBytes_FromString : PyUnicode_FromString)(header->value) : NULL;
  PyObject *pair = value ? PyTuple_Pack(2, name, value) : NULL;
  Py_XDECREF(name);
  Py_XDECREF(value);
  if (pair) {
    Py_XDECREF(recent->pair);
    *recent = (recent_header){header->name, Py_NewRef(pair)};
  }
  return pair;
}

/* Takes away the name of each header that is among `present`, which has names or pairs. */
static bool strike_out(tidegate_answer *answer, PyObject *present) {
  PyObject *members = PyObject_GetIter(present);
  for (PyObject *each; members && !PyErr_Occurred() && (each = PyIter_Next(members));) {
    PyObject *name =
        PyTuple_Check(each) || PyList_Check(each) ? PySequence_GetItem(each, 0) : Py_NewRef(each);
    const char *text = name ? text_of(name) : NULL;
    for (size_t i = 0; text && i < answer->header_count; i++)
      if (answer->headers[i].name && (*text | 0x20) == (*answer->headers[i].name | 0x20) &&
          strcasecmp(text, answer->headers[i].name) == 0)
        answer->headers[i].name = NULL;
    Py_XDECREF(name);
    Py_DECREF(each);
  }
  Py_XDECREF(members);
  return !PyErr_Occurred();
}

/* Leaves out Content-Type, which belongs with whatever body the caller sends. */
PyObject *header_pairs(module_state *state, tidegate_answer *answer, PyObject *present,
                       bool for_asgi) {
  LOCK_EXTENSION();
  if (present && answer->header_count && !strike_out(answer, present))
    return NULL;
  PyObject *pairs = PyList_New(0);
  for (size_t i = 0; pairs && i < answer->header_count; i++) {
    const tidegate_header *header = &answer->headers[i];
    if (!header->name || (*answer->body && strcmp(header->name, "Content-Type") == 0))
      continue;
    recent_header own = {0};
    PyObject *pair =
        header_pair(header, for_asgi, state ? &state->recent_headers[for_asgi][i] : &own);
    Py_XDECREF(own.pair);
    if (!pair || PyList_Append(pairs, pair) < 0)
      Py_CLEAR(pairs);
    Py_XDECREF(pair);
  }
  return pairs;
}

PyObject *result_header_pairs(PyObject *object, PyObject *present, bool for_asgi) {
  const result_object *self = (result_object *)object;
  module_state *state = is_unpickled(self) ? NULL : PyType_GetModuleState(Py_TYPE(object));
  tidegate_answer answer;
  return format_answer(self, &answer) ? header_pairs(state, &answer, present, for_asgi) : NULL;
}

PyObject *result_headers(PyObject *self, void *Py_UNUSED(closure)) {
  PyObject *pairs = result_header_pairs(self, NULL, false), *headers = pairs ? PyDict_New() : NULL;
  if (headers && PyDict_MergeFromSeq2(headers, pairs, true) < 0)
    Py_CLEAR(headers);
  Py_XDECREF(pairs);
  return headers;
}

PyObject *result_asgi_headers(PyObject *self, void *Py_UNUSED(closure)) {
  return result_header_pairs(self, NULL, true);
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
  const rule_handle *rules[TIDEGATE_MAX_CALL_LIMITS];
  size_t count = list_rules(self, rules);
  PyObject *list = PyList_New(0);
  for (size_t i = 0, at = 0; list && i < count; i++) {
    const tidegate_rule *rule = tidegate_limiter_rule(rules[i]->limiter);
    for (size_t j = 0; list && j < rule->count; j++)
      if (!append_figures(list, state->types[FIGURES_TYPE], rules[i]->name, &rule->limits[j],
                          self->figures ? &self->figures[at++] : &only, &self->value))
        Py_CLEAR(list);
  }
  PyObject *limits = list ? PyList_AsTuple(list) : NULL;
  Py_XDECREF(list);
  return limits;
}
