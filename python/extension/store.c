/* Store: a tidegate_store, the caller's clock, and the store's notices as log records. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

typedef struct notice {
  struct notice *next;
  char message[];
} notice;

static int64_t last_reading(void *context) {
  return ((store_object *)context)->reading;
}

bool store_read_clock(store_object *self) {
  if (!self->clock)
    return true;
  PyObject *now = PyObject_CallNoArgs(self->clock);
  bool read = now && read_time(now, "the clock's reading", &self->reading);
  Py_XDECREF(now);
  return read;
}

static void keep_notice(void *context, tidegate_notice Py_UNUSED(kind), const char *message) {
  size_t size = strlen(message) + 1;
  notice *kept = malloc(sizeof *kept + size);
  if (!kept)
    return;
  kept->next = NULL;
  memcpy(kept->message, message, size);
  notice **end = &((store_object *)context)->notices;
  while (*end)
    end = &(*end)->next;
  *end = kept;
}

void store_check_if_behind(store_object *self) {
  tidegate_stats stats = {.size = sizeof stats};
  self->is_behind = tidegate_store_stats(self->store, &stats) == TIDEGATE_OK &&
                    (stats.unsent || stats.permits || stats.follows_blocks);
}

bool store_log_notices(store_object *self) {
  while (self->notices) {
    notice *first = self->notices;
    self->notices = first->next;
    PyObject *message =
        PyUnicode_DecodeUTF8(first->message, (Py_ssize_t)strlen(first->message), "replace");
    free(first);
    PyObject *logged = message ? PyObject_CallMethod((PyObject *)self, "_log", "N", message) : NULL;
    if (!logged)
      return false;
    Py_DECREF(logged);
  }
  if (!self->is_behind)
    return true;
  self->is_behind = false;
  PyObject *told = PyObject_CallMethod((PyObject *)self, "_start_polling", NULL);
  Py_XDECREF(told);
  return told != NULL;
}

static bool read_max_memory(PyObject *value, size_t *max_memory) {
  int64_t bytes = 0;
  if (value != Py_None && !read_integer(value, "max_memory", &bytes))
    return false;
  if (value != Py_None && bytes <= 0) {
    PyErr_Format(PyExc_ValueError, "max_memory must be a positive number of bytes, not %R", value);
    return false;
  }
  *max_memory = (size_t)bytes;
  return true;
}

static bool read_store(module_state *state, PyObject *value, const char *name,
                       tidegate_store **store) {
  if (!PyObject_TypeCheck(value, state->types[STORE_TYPE]) || !((store_object *)value)->store)
    return wrong_type(name, "a storage", value);
  *store = ((store_object *)value)->store;
  return true;
}

/* `place` is a URL, or the members of a tidegate_app. */
static tidegate_store *open_store(PyObject *place, const tidegate_store_options *options) {
  tidegate_app app = {.size = sizeof app};
  const char *url = NULL;
  if (PyTuple_Check(place))
    PyArg_ParseTuple(place, "szi", &app.identity, &app.role, &app.parent);
  else
    url = read_text(place, "url");
  if (PyErr_Occurred())
    return NULL;
  tidegate_error error;
  tidegate_store *store = url ? tidegate_store_open_with(url, options, &error)
                              : tidegate_store_open_app(&app, options, &error);
  if (!store)
    raise_error(&error);
  return store;
}

static int store_init(PyObject *object, PyObject *args, PyObject *keywords) {
  LOCK_EXTENSION();
  static char *names[] = {"url", "clock", "max_memory", "fallback", "isolated", NULL};
  store_object *self = (store_object *)object;
  PyObject *url_object, *clock, *max_memory, *fallback;
  int isolated;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOOOp:Storage", names, &url_object, &clock,
                                   &max_memory, &fallback, &isolated))
    return -1;
  self->state = state_of_subclass(Py_TYPE(object));
  tidegate_store_options options = {.size = sizeof options,
                                    .clock = clock == Py_None ? NULL : last_reading,
                                    .notice = keep_notice,
                                    .context = self,
                                    .isolated = isolated,
                                    .carried = true};
  if (!read_max_memory(max_memory, &options.max_memory) ||
      (fallback != Py_None && !read_store(self->state, fallback, "fallback", &options.fallback)))
    return -1;
  if (clock != Py_None && !PyCallable_Check(clock)) {
    wrong_type("clock", "a function that returns Unix seconds", clock);
    return -1;
  }
  if (self->store) {
    PyErr_SetString(PyExc_RuntimeError, "the storage is open already");
    return -1;
  }

  self->store = open_store(url_object, &options);
  if (!self->store)
    return -1;
  self->remote = tidegate_store_is_remote(self->store);
  self->clock = clock == Py_None ? NULL : Py_NewRef(clock);
  self->fallback = fallback == Py_None ? NULL : (store_object *)Py_NewRef(fallback);
  return store_log_notices(self) ? 0 : -1;
}

static int store_traverse(PyObject *object, visitproc visit, void *arg) {
  store_object *self = (store_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->clock);
  Py_VISIT(self->fallback);
  return 0;
}

static void store_dealloc(PyObject *object) {
  store_object *self = (store_object *)object;
  PyObject_GC_UnTrack(object);
  tidegate_store_close(self->store);
  for (notice *next; self->notices; self->notices = next) {
    next = self->notices->next;
    free(self->notices);
  }
  Py_XDECREF(self->clock);
  Py_XDECREF(self->last_address);
  Py_XDECREF((PyObject *)self->fallback);
  free_object(object, PyObject_GC_Del);
}

bool store_is_open(const store_object *self) {
  if (!self->store)
    PyErr_SetString(PyExc_RuntimeError, "the storage's __init__ was not called");
  return self->store != NULL;
}

static PyObject *store_url(PyObject *object, void *Py_UNUSED(closure)) {
  store_object *self = (store_object *)object;
  return store_is_open(self) ? PyUnicode_FromFormat("%s", tidegate_store_url(self->store)) : NULL;
}

static PyObject *store_poll_interval(PyObject *object, void *Py_UNUSED(closure)) {
  return seconds_from(tidegate_store_tend_interval(((store_object *)object)->store));
}

static PyObject *store_stats(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  store_object *self = (store_object *)object;
  if (!store_is_open(self) || !store_read_clock(self))
    return NULL;
  tidegate_stats stats = {.size = sizeof stats};
  tidegate_status status = tidegate_store_stats(self->store, &stats);
  if (status != TIDEGATE_OK)
    return raise_status(status);
  typedef unsigned long long count;
  return Py_BuildValue("{sKsKsKsKsKsKsK}", "bytes", (count)stats.bytes, "capacity",
                       (count)stats.capacity, "entries", (count)stats.entries, "evictions",
                       (count)stats.evictions, "degraded", (count)stats.degraded, "max_bytes",
                       (count)stats.max_bytes, "unsent", (count)stats.unsent);
}

static PyObject *store_clear(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  store_object *self = (store_object *)object;
  tidegate_error error;
  if (!store_is_open(self))
    return NULL;
  return tidegate_store_clear(self->store, &error) ? raise_error(&error) : Py_NewRef(Py_None);
}

bool store_may_block(const store_object *self) {
  LOCK_EXTENSION();
  return tidegate_store_may_block(self->store);
}

static PyObject *store_advertise(PyObject *object, PyObject *user) {
  LOCK_EXTENSION();
  const char *text = PyBytes_AsString(user);
  tidegate_store_advertise(((store_object *)object)->store, text);
  return text ? Py_NewRef(Py_None) : NULL;
}

static PyObject *store_needs_polling(PyObject *object, PyObject *is_ending) {
  LOCK_EXTENSION();
  tidegate_store *store = ((store_object *)object)->store;
  tidegate_stats stats = {.size = sizeof stats};
  tidegate_store_stats(store, &stats);
  if (is_ending == Py_True)
    tidegate_store_hasten(store);
  return PyBool_FromLong(stats.unsent || stats.permits ||
                         (is_ending == Py_True ? stats.unsent_notes : stats.follows_blocks));
}

/* ---- As the counters of metrics ---- */

static PyObject *store_count_decision(PyObject *object, PyObject *args) {
  const char *rule;
  int outcome, degraded;
  if (!PyArg_ParseTuple(args, "sip", &rule, &outcome, &degraded))
    return NULL;
  tidegate_metrics_count_decision(((store_object *)object)->store, rule, (tidegate_outcome)outcome,
                                  degraded);
  return Py_NewRef(Py_None);
}

static PyObject *store_count_result(PyObject *object, PyObject *args) {
  store_object *self = (store_object *)object;
  result_object *result;
  PyObject *seconds;
  int64_t time = -1;
  if (!PyArg_ParseTuple(args, "O!O", self->state->types[RESULT_TYPE], &result, &seconds) ||
      (seconds != Py_None && !read_time(seconds, "seconds", &time)))
    return NULL;
  tidegate_metrics_count_result(self->store, &result->value, time);
  return Py_NewRef(Py_None);
}

static PyObject *store_format_metrics(PyObject *object, PyObject *storages) {
  store_object *self = (store_object *)object;
  size_t count = (size_t)PyTuple_Size(storages);
  tidegate_store **stores = PyMem_Calloc(count + 1, sizeof(tidegate_store *));
  bool is_read = stores != NULL;
  for (size_t i = 0; is_read && i < count; i++)
    is_read = read_store(self->state, PyTuple_GetItem(storages, (Py_ssize_t)i), "each", &stores[i]);
  char *text = is_read ? tidegate_metrics_format(self->store, stores, count) : NULL;
  PyObject *formatted = text               ? PyUnicode_FromString(text)
                        : PyErr_Occurred() ? NULL
                                           : PyErr_NoMemory();
  PyMem_Free((void *)stores);
  free(text);
  return formatted;
}

static PyGetSetDef properties[] = {
    {"url", store_url, NULL, "The store's URL, without its password.", NULL},
    {"_poll_interval", store_poll_interval, NULL, NULL, NULL},
    {"_endpoint", store_endpoint, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"stats", store_stats, METH_NOARGS,
     "stats($self, /)\n--\n\n"
     "Return the table's size, entries and evictions, and what outages have left to the policy."},
    {"_clear", store_clear, METH_NOARGS, NULL},
    {"_ask", store_ask, METH_VARARGS, NULL},
    {"_advertise", store_advertise, METH_O, NULL},
    {"_needs_polling", store_needs_polling, METH_O, NULL},
    {"_count_decision", store_count_decision, METH_VARARGS, NULL},
    {"_count_result", store_count_result, METH_VARARGS, NULL},
    {"_format_metrics", store_format_metrics, METH_O, NULL},
    {"_open_probe", store_open_probe, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_init, store_init},   {Py_tp_traverse, store_traverse}, {Py_tp_dealloc, store_dealloc},
    {Py_tp_getset, properties}, {Py_tp_methods, methods},         {0},
};

PyType_Spec store_spec = {"tidegate._native.Store", sizeof(store_object), 0, BASE_TYPE, slots};
