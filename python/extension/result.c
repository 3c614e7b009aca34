/* AcquireResult: an immutable tidegate_result, whose fields become Python values when read. */
#include "native.h"

#include <stddef.h>
#include <string.h>

PyObject *result_from(module_state *state, const tidegate_result *value, PyObject *rules,
                      const tidegate_figures *figures, size_t limit_count) {
  result_object *self = PyObject_New(result_object, state->types[RESULT_TYPE]);
  if (!self)
    return NULL;
  self->value = *value;
  Py_XINCREF(rules);
  self->source = rules;
  self->figures = NULL;
  if (limit_count > 1 || (limit_count && value->overridden)) {
    self->figures = PyMem_Malloc(limit_count * sizeof *figures);
    if (!self->figures) {
      Py_DECREF(self);
      return PyErr_NoMemory();
    }
    memcpy(self->figures, figures, limit_count * sizeof *figures);
  }
  return (PyObject *)self;
}

static void result_dealloc(PyObject *object) {
  result_object *self = (result_object *)object;
  PyTypeObject *type = Py_TYPE(object);
  Py_XDECREF(self->source);
  if (self->figures)
    PyMem_Free(self->figures);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyObject *result_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"allowed",     "remaining", "limit",    "retry_after",
                          "reset_after", "delay",     "degraded", NULL};
  int allowed, degraded = 0;
  long long remaining, limit;
  PyObject *given[3] = {0};
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "pLL|OOOp:AcquireResult", names, &allowed,
                                   &remaining, &limit, &given[0], &given[1], &given[2], &degraded))
    return NULL;
  tidegate_result value = {
      .allowed = allowed, .degraded = degraded, .limit = limit, .remaining = remaining};
  int64_t *times[3] = {&value.retry_after, &value.reset_after, &value.delay};
  for (int i = 0; i < 3; i++)
    if (given[i] && !read_time(given[i], names[3 + i], times[i]))
      return NULL;
  return result_from(PyType_GetModuleState(type), &value, NULL, NULL, 0);
}

static const tidegate_result *value_of(PyObject *self) {
  return &((result_object *)self)->value;
}

static PyObject *field_tuple(PyObject *self) {
  const tidegate_result *value = value_of(self);
  int flags = value->degraded | value->banned << 1 | value->blocked << 2 | value->unavailable << 3 |
              value->overridden << 4;
  return Py_BuildValue("iiLLLLLLL", value->allowed, flags, (long long)value->limit,
                       (long long)value->remaining, (long long)value->retry_after,
                       (long long)value->reset_after, (long long)value->delay,
                       (long long)value->now, (long long)value->charged_at);
}

PyObject *restore_result(PyObject *module, PyObject *args) {
  int allowed, flags;
  long long n[7];
  PyObject *derived;
  if (!PyArg_ParseTuple(args, "(piLLLLLLL)O!", &allowed, &flags, &n[0], &n[1], &n[2], &n[3], &n[4],
                        &n[5], &n[6], &PyDict_Type, &derived))
    return NULL;
  tidegate_result value = {.allowed = allowed,
                           .degraded = flags & 1,
                           .banned = flags & 2,
                           .blocked = flags & 4,
                           .unavailable = flags & 8,
                           .overridden = flags & 16,
                           .limit = n[0],
                           .remaining = n[1],
                           .retry_after = n[2],
                           .reset_after = n[3],
                           .delay = n[4],
                           .now = n[5],
                           .charged_at = n[6]};
  return result_from(PyModule_GetState(module), &value, derived, NULL, 0);
}

/* An exception that carries a result must be able to cross a process pool or a task queue. */
static PyObject *result_reduce(PyObject *self, PyObject *Py_UNUSED(args)) {
  static const char *const names[] = {"headers", "problem", "limits"};
  PyObject *derived = PyDict_New();
  for (size_t i = 0; derived && i < sizeof names / sizeof *names; i++) {
    PyObject *value = PyObject_GetAttrString(self, names[i]);
    if (!value || PyDict_SetItemString(derived, names[i], value) < 0)
      Py_CLEAR(derived);
    Py_XDECREF(value);
  }
  if (!derived)
    return NULL;
  PyObject *restore = PyObject_GetAttrString(PyType_GetModule(Py_TYPE(self)), "_restore_result");
  return Py_BuildValue("N(NN)", restore, field_tuple(self), derived);
}

static PyObject *result_compare(PyObject *self, PyObject *other, int operation) {
  if (Py_TYPE(other) != Py_TYPE(self) || (operation != Py_EQ && operation != Py_NE))
    return Py_NewRef(Py_NotImplemented);
  PyObject *left = field_tuple(self);
  PyObject *right = left ? field_tuple(other) : NULL;
  PyObject *verdict = right ? PyObject_RichCompare(left, right, operation) : NULL;
  Py_XDECREF(left);
  Py_XDECREF(right);
  return verdict;
}

static Py_hash_t result_hash(PyObject *self) {
  PyObject *fields = field_tuple(self);
  Py_hash_t hash = fields ? PyObject_Hash(fields) : -1;
  Py_XDECREF(fields);
  return hash;
}

static PyObject *result_repr(PyObject *self) {
  const tidegate_result *value = value_of(self);
  PyObject *format = PyUnicode_FromString("AcquireResult(allowed=%s, remaining=%d, limit=%d, "
                                          "retry_after=%r, reset_after=%r, delay=%r%s%s)");
  PyObject *fields = Py_BuildValue(
      "sLLNNNss", value->allowed ? "True" : "False", (long long)value->remaining,
      (long long)value->limit, seconds_from(value->retry_after), seconds_from(value->reset_after),
      seconds_from(value->delay), value->degraded ? ", degraded=True" : "",
      value->banned    ? ", banned=True"
      : value->blocked ? ", blocked=True"
                       : "");
  PyObject *text = format && fields ? PyUnicode_Format(format, fields) : NULL;
  Py_XDECREF(format);
  Py_XDECREF(fields);
  return text;
}

static int result_bool(PyObject *self) {
  return value_of(self)->allowed;
}

/* A property's closure points at its field in this struct, to give the field's offset. */
static tidegate_result layout;

static const void *field_of(PyObject *self, void *closure) {
  return (const char *)value_of(self) + ((char *)closure - (char *)&layout);
}

static PyObject *get_flag(PyObject *self, void *closure) {
  PyObject *flag = *(const bool *)field_of(self, closure) ? Py_True : Py_False;
  Py_INCREF(flag);
  return flag;
}

static PyObject *get_count(PyObject *self, void *closure) {
  return PyLong_FromLongLong(*(const int64_t *)field_of(self, closure));
}

static PyObject *get_time(PyObject *self, void *closure) {
  return seconds_from(*(const int64_t *)field_of(self, closure));
}

static PyObject *get_reset_at(PyObject *self, void *Py_UNUSED(closure)) {
  const tidegate_result *value = value_of(self);
  bool never = value->reset_after == TIDEGATE_NEVER;
  return seconds_from(never ? TIDEGATE_NEVER : value->now + value->reset_after);
}

static PyObject *get_status(PyObject *self, void *Py_UNUSED(closure)) {
  const tidegate_result *value = value_of(self);
  return PyLong_FromLong(value->allowed       ? 200
                         : value->blocked     ? 403
                         : value->unavailable ? 503
                                              : 429);
}

static PyGetSetDef properties[] = {
    {"allowed", get_flag, NULL, "The units were taken. A denial takes nothing.", &layout.allowed},
    {"degraded", get_flag, NULL, "The store was out of reach, and on_failure decided.",
     &layout.degraded},
    {"banned", get_flag, NULL, "The key is under a ban.", &layout.banned},
    {"blocked", get_flag, NULL, "An operator has blocked the client.", &layout.blocked},
    {"overridden", get_flag, NULL, "An operator has given the key another rule.",
     &layout.overridden},
    {"status", get_status, NULL, "The HTTP status that suits it: 200, 429, 403 or 503.", NULL},
    {"limit", get_count, NULL, "The count of the limit with the least remaining.", &layout.limit},
    {"remaining", get_count, NULL, "Requests of cost 1 that would be allowed now.",
     &layout.remaining},
    {"retry_after", get_time, NULL, "Seconds until a denied request fits, or infinity for never.",
     &layout.retry_after},
    {"reset_after", get_time, NULL, "Seconds until the whole allowance is back.",
     &layout.reset_after},
    {"delay", get_time, NULL, "Seconds to wait before starting the work.", &layout.delay},
    {"charged_at", get_time, NULL, "The Unix time at which the units count as taken.",
     &layout.charged_at},
    {"reset_at", get_reset_at, NULL, "The Unix time at which the whole allowance is back.", NULL},
    {"limits", result_limits, NULL, "Each limit's own figures, in the order of the call.", NULL},
    {"headers", result_headers, NULL, "The HTTP rate limit headers, in a new dict.", NULL},
    {"asgi_headers", result_asgi_headers, NULL, "The headers as ASGI wants them.", NULL},
    {"problem", result_problem, NULL, "A denial's application/problem+json body.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"__reduce__", result_reduce, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "AcquireResult(allowed, remaining, limit, retry_after=0.0, reset_after=0.0, "
                "delay=0.0, degraded=False)\n--\n\n"
                "A decision. It is true when allowed."},
    {Py_tp_new, result_new},
    {Py_tp_dealloc, result_dealloc},
    {Py_tp_richcompare, result_compare},
    {Py_tp_hash, result_hash},
    {Py_tp_repr, result_repr},
    {Py_nb_bool, result_bool},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec result_spec = {"tidegate.AcquireResult", sizeof(result_object), 0, FINAL_TYPE, slots};
