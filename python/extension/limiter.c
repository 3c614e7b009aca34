/* Limiter: a tidegate_limiter, and the fast path of acquire. */
#include "native.h"

#include <string.h>

static bool read_algorithm(PyObject *value, tidegate_algorithm *algorithm) {
  const char *name = read_text(value, "algorithm");
  if (!name)
    return false;
  for (*algorithm = 0; *algorithm < TIDEGATE_ALGORITHMS; ++*algorithm)
    if (strcmp(name, tidegate_algorithm_name(*algorithm)) == 0)
      return true;
  PyErr_Format(PyExc_ValueError, "algorithm must be an AlgorithmType or its value, not %R", value);
  return false;
}

/* Reads (limit, window, burst). The library checks the bounds. */
static bool read_limit(PyObject *numbers, tidegate_limit *limit) {
  PyObject *count, *window, *burst;
  if (!PyArg_ParseTuple(numbers, "OOO", &count, &window, &burst) ||
      !read_integer(count, "limit", &limit->count) || !read_time(window, "window", &limit->window))
    return false;
  if (limit->count < 0 || limit->count > TIDEGATE_MAX_COUNT) {
    PyErr_Format(PyExc_ValueError, "limit must be between 0 and 10^12, not %R", count);
    return false;
  }
  if (burst == Py_None)
    return true;
  if (!read_integer(burst, "burst", &limit->burst))
    return false;
  if (limit->burst < 1)
    PyErr_Format(PyExc_ValueError, "burst must be 1 or more, not %R", burst);
  return limit->burst >= 1;
}

static bool read_rule(PyObject *value, PyObject *algorithm_name, tidegate_rule *rule) {
  tidegate_algorithm algorithm;
  if (!read_algorithm(algorithm_name, &algorithm))
    return false;
  if (PyTuple_Check(value)) {
    *rule = (tidegate_rule){.count = 1, .limits = {{.algorithm = algorithm}}};
    return read_limit(value, &rule->limits[0]);
  }
  const char *text = read_text(value, "rule");
  if (!text)
    return false;
  tidegate_error error;
  if (tidegate_rule_parse(text, algorithm, rule, &error) == TIDEGATE_OK)
    return true;
  raise_error(&error);
  return false;
}

static PyObject *rule_text(const tidegate_rule *rule) {
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(rule, text);
  return PyUnicode_FromString(text);
}

PyObject *check_rule(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *algorithm;
  tidegate_rule rule;
  if (!PyArg_ParseTuple(args, "UO:check_rule", &text, &algorithm) ||
      !read_rule(text, algorithm, &rule))
    return NULL;
  return rule_text(&rule);
}

static PyObject *kinds_in(const tidegate_rule *rule) {
  PyObject *kinds = PyTuple_New((Py_ssize_t)rule->count);
  for (size_t i = 0; kinds && i < rule->count; i++) {
    PyObject *name = PyUnicode_FromString(tidegate_algorithm_name(rule->limits[i].algorithm));
    if (!name || PyTuple_SetItem(kinds, (Py_ssize_t)i, name) < 0)
      Py_CLEAR(kinds);
  }
  return kinds;
}

PyObject *kinds_in_rule(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *algorithm;
  tidegate_rule rule;
  return PyArg_ParseTuple(args, "UO:kinds_in_rule", &text, &algorithm) &&
                 read_rule(text, algorithm, &rule)
             ? kinds_in(&rule)
             : NULL;
}

PyObject *set_spare_zone_directory(PyObject *Py_UNUSED(module), PyObject *path) {
  const char *text = PyBytes_AsString(path);
  if (text)
    tidegate_set_spare_zone_directory(text);
  return text ? Py_NewRef(Py_None) : NULL;
}

static void rule_handle_free(rule_handle *self) {
  if (!self->owner)
    tidegate_limiter_close(self->limiter);
  Py_XDECREF(self->owner);
  Py_XDECREF(self->name);
  PyMem_Free(self);
}

static void rule_capsule_free(PyObject *capsule) {
  rule_handle_free(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *capsule_of(rule_handle *self) {
  PyObject *capsule = self->name ? PyCapsule_New(self, NULL, rule_capsule_free) : NULL;
  if (!capsule)
    rule_handle_free(self);
  return capsule;
}

/* Takes over the limiter, even if it fails. */
static PyObject *rule_capsule(tidegate_limiter *limiter, const char *name) {
  rule_handle *self = PyMem_Malloc(sizeof *self);
  if (!self) {
    tidegate_limiter_close(limiter);
    return PyErr_NoMemory();
  }
  *self = (rule_handle){limiter, *name ? PyUnicode_FromString(name) : Py_NewRef(Py_None), NULL};
  return capsule_of(self);
}

PyObject *rule_in_force(const limiter_object *rule, tidegate_limiter *limiter, PyObject *store) {
  if (limiter == rule->limiter)
    return Py_NewRef(rule->handle);
  rule_handle *self = PyMem_Malloc(sizeof *self);
  if (!self)
    return PyErr_NoMemory();
  PyObject *owner = PyTuple_Pack(2, rule->handle, store);
  if (!owner) {
    PyMem_Free(self);
    return NULL;
  }
  const rule_handle *own = PyCapsule_GetPointer(rule->handle, NULL);
  *self = (rule_handle){limiter, Py_NewRef(own->name), owner};
  return capsule_of(self);
}

static int limiter_init(PyObject *object, PyObject *args, PyObject *keywords) {
  LOCK_EXTENSION();
  static char *names[] = {"store", "rule", "algorithm", "name", "generic", "description", NULL};
  limiter_object *self = (limiter_object *)object;
  module_state *state = state_of_subclass(Py_TYPE(object));
  store_object *store;
  PyObject *rule_object, *algorithm, *name;
  tidegate_rule rule;
  tidegate_limiter_options options = {.size = sizeof options};
  int generic = 0, showing = 0, shadow = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!OOO|p(ssiipz)", names,
                                   state->types[STORE_TYPE], &store, &rule_object, &algorithm,
                                   &name, &generic, &options.title, &options.key_kind, &showing,
                                   &options.ipv6_prefix, &shadow, &options.on_failure) ||
      !read_rule(rule_object, algorithm, &rule))
    return -1;
  options.name = name == Py_None ? "" : read_text(name, "name");
  options.name_is_generic = generic;
  options.showing = (tidegate_showing)showing;
  options.is_shadow = shadow;
  if (!options.name)
    return -1;
  if (self->limiter) {
    PyErr_SetString(PyExc_RuntimeError, "the algorithm is set up already");
    return -1;
  }

  tidegate_error error;
  tidegate_limiter *limiter = tidegate_limiter_open_rule(store->store, &rule, &options, &error);
  if (!limiter) {
    raise_error(&error);
    return -1;
  }
  self->handle = rule_capsule(limiter, options.name);
  if (!self->handle)
    return -1;
  self->limiter = limiter;
  self->limit_count = rule.count;
  self->store = (store_object *)Py_NewRef((PyObject *)store);
  return 0;
}

static int limiter_traverse(PyObject *object, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(((limiter_object *)object)->store);
  return 0;
}

static void limiter_dealloc(PyObject *object) {
  limiter_object *self = (limiter_object *)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF(self->handle);
  Py_XDECREF((PyObject *)self->store);
  free_object(object, PyObject_GC_Del);
}

bool limiter_is_open(const limiter_object *self) {
  if (!self->limiter)
    PyErr_SetString(PyExc_RuntimeError, "the algorithm's __init__ was not called");
  return self->limiter != NULL;
}

/* A plain acquire gives no figures, so a peek finds the limit that an override has put in force. */
static void find_figures(tidegate_item item, const tidegate_result *result,
                         tidegate_figures *figures) {
  tidegate_result peeked;
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_PEEK,
                        .items = &item,
                        .count = 1,
                        .figures = figures};
  const tidegate_limit *limit = tidegate_perform(&call, &peeked, NULL) ? NULL : figures->limit;
  *figures = figures_of(result);
  figures->limit = limit;
}

/* With `blocks`, it gives None unless the call is allowed and needs no waiter. */
static PyObject *acquire_now(limiter_object *self, PyObject *key, PyObject *cost, bool blocks) {
  LOCK_EXTENSION();
  store_object *store = self->store;
  tidegate_item item = {.limiter = self->limiter, .cost = 1};
  if ((cost && !read_cost(cost, &item.cost)) || (store->clock && !store_read_clock(store)))
    return NULL;
  PyObject *key_holder = read_key(key, &item);
  if (!key_holder)
    return NULL;

  tidegate_result result;
  tidegate_figures figures[TIDEGATE_MAX_LIMITS];
  tidegate_status status = TIDEGATE_OK;
  bool must_wait = false;
  if (blocks) {
    must_wait = !tidegate_acquire_if_free(&item, 1, figures, &result);
  } else if (self->limit_count == 1) {
    status = tidegate_acquire(item.limiter, item.key, item.key_length, item.cost, &result);
    if (status == TIDEGATE_OK && result.overridden)
      find_figures(item, &result, figures);
  } else {
    tidegate_call call = {.size = sizeof call, .items = &item, .count = 1, .figures = figures};
    status = tidegate_perform(&call, &result, NULL);
  }
  Py_DECREF(key_holder);
  if (store->notices && !store_log_notices(store))
    return NULL;
  if (status != TIDEGATE_OK)
    return raise_status(status);
  if (must_wait)
    return Py_NewRef(Py_None);
  return result_from(store->state, &result, self->handle, figures, self->limit_count);
}

enum { KEY, COST, BLOCK, TIMEOUT, PARAMETERS };

/* The stable ABI has no parser for vectorcall's arguments. */
static bool match_arguments(const char *method, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords, PyObject *values[PARAMETERS]) {
  static const char *const names[PARAMETERS] = {"key", "cost", "block", "timeout"};
  if (count > PARAMETERS) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most 4 arguments (%zd given)", method, count);
    return false;
  }
  for (Py_ssize_t i = 0; i < PARAMETERS; i++) /* up to `count`, it would be a call of memmove */
    values[i] = i < count ? args[i] : values[i];
  for (Py_ssize_t i = keywords ? PyTuple_Size(keywords) : 0; i-- > 0;) {
    PyObject *keyword = PyTuple_GetItem(keywords, i);
    Py_ssize_t at = count;
    while (at < PARAMETERS && PyUnicode_CompareWithASCIIString(keyword, names[at]) != 0)
      at++;
    if (at == PARAMETERS) {
      PyErr_Format(PyExc_TypeError, "%s() got an unexpected or repeated argument %R", method,
                   keyword);
      return false;
    }
    values[at] = args[count + i];
  }
  if (!values[KEY])
    PyErr_Format(PyExc_TypeError, "%s() is missing the argument 'key'", method);
  return values[KEY] != NULL;
}

PyObject *limiter_as_items(PyObject *self, PyObject *key, PyObject *cost) {
  cost = cost ? Py_NewRef(cost) : PyLong_FromLong(1);
  PyObject *item = cost ? PyTuple_Pack(3, self, key, cost) : NULL;
  PyObject *items = item ? PyTuple_Pack(1, item) : NULL;
  Py_XDECREF(cost);
  Py_XDECREF(item);
  return items;
}

static PyObject *acquire_sync(PyObject *object, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords) {
  limiter_object *self = (limiter_object *)object;
  if (!limiter_is_open(self))
    return NULL;
  bool local = !self->store->remote;
  if (local && !keywords && (count == 1 || count == 2))
    return acquire_now(self, args[KEY], count == 2 ? args[COST] : NULL, false);

  PyObject *values[PARAMETERS] = {[BLOCK] = Py_False, [TIMEOUT] = Py_None};
  if (!match_arguments("acquire_sync", args, count, keywords, values))
    return NULL;
  bool blocks = values[BLOCK] == Py_True;
  if (local && (blocks || values[BLOCK] == Py_False)) {
    PyObject *result =
        values[TIMEOUT] == Py_None || read_timeout(values[TIMEOUT], "timeout", &(int64_t){0})
            ? acquire_now(self, values[KEY], values[COST], blocks)
            : NULL;
    if (result != Py_None)
      return result;
    Py_DECREF(result);
  }
  PyObject *items = limiter_as_items(object, values[KEY], values[COST]);
  PyObject *result = items ? CALL_METHOD(self->store->state, object, _acquire_sync, items,
                                         values[BLOCK], values[TIMEOUT], NULL)
                           : NULL;
  Py_XDECREF(items);
  return result;
}

static PyObject *acquire_if_free(PyObject *object, PyObject *const *args, Py_ssize_t count) {
  limiter_object *self = (limiter_object *)object;
  if (count != 2)
    return PyErr_Format(PyExc_TypeError, "give a key and a cost");
  return limiter_is_open(self) ? acquire_now(self, args[KEY], args[COST], true) : NULL;
}

static PyObject *hold_with(PyObject *object, int subclass, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords) {
  limiter_object *self = (limiter_object *)object;
  if (!limiter_is_open(self))
    return NULL;
  if (!keywords && count == 1)
    return hold_new(subclass, self, args[KEY], NULL, Py_False, Py_None);
  PyObject *values[PARAMETERS] = {[BLOCK] = Py_False, [TIMEOUT] = Py_None};
  const char *method = subclass == SYNC_HOLD_CLASS ? "hold_sync" : "hold";
  if (!match_arguments(method, args, count, keywords, values))
    return NULL;
  return hold_new(subclass, self, values[KEY], values[COST], values[BLOCK], values[TIMEOUT]);
}

static PyObject *hold(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  return hold_with(self, ASYNC_HOLD_CLASS, args, count, keywords);
}

static PyObject *hold_sync(PyObject *self, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords) {
  return hold_with(self, SYNC_HOLD_CLASS, args, count, keywords);
}

static PyObject *limiter_rule(PyObject *object, void *Py_UNUSED(closure)) {
  limiter_object *self = (limiter_object *)object;
  return limiter_is_open(self) ? rule_text(tidegate_limiter_rule(self->limiter)) : NULL;
}

static PyObject *limiter_first_limit(PyObject *object, void *Py_UNUSED(closure)) {
  limiter_object *self = (limiter_object *)object;
  if (!limiter_is_open(self))
    return NULL;
  const tidegate_limit *limit = &tidegate_limiter_rule(self->limiter)->limits[0];
  return Py_BuildValue("LNL", (long long)limit->count, seconds_from(limit->window),
                       (long long)limit->burst);
}

static PyObject *limiter_kinds(PyObject *object, void *Py_UNUSED(closure)) {
  limiter_object *self = (limiter_object *)object;
  return limiter_is_open(self) ? kinds_in(tidegate_limiter_rule(self->limiter)) : NULL;
}

static PyObject *limiter_swap(PyObject *object, PyObject *other_object) {
  LOCK_EXTENSION();
  if (!PyObject_TypeCheck(other_object, state_of_subclass(Py_TYPE(object))->types[LIMITER_TYPE]))
    return PyErr_Format(PyExc_TypeError, "%R is not a limiter", other_object);
  limiter_object *self = (limiter_object *)object, *other = (limiter_object *)other_object;
  limiter_object kept = *self;
  size_t start = sizeof(PyObject);
  memcpy((char *)self + start, (char *)other + start, sizeof kept - start);
  memcpy((char *)other + start, (char *)&kept + start, sizeof kept - start);
  return Py_NewRef(Py_None);
}

static PyGetSetDef properties[] = {
    {"rule", limiter_rule, NULL, "The rule, as text that parses back to it.", NULL},
    {"_kinds", limiter_kinds, NULL, NULL, NULL},
    {"_first_limit", limiter_first_limit, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"acquire_sync", AS_METHOD(acquire_sync), METH_FASTCALL | METH_KEYWORDS,
     "acquire_sync($self, /, key, cost=1, block=False, timeout=None)\n--\n\n"
     "Take `cost` units if they fit now or, with `block`, wait up to `timeout` for a turn."},
    {"hold", AS_METHOD(hold), METH_FASTCALL | METH_KEYWORDS,
     "hold($self, /, key, cost=1, block=False, timeout=None)\n--\n\n"
     "Run an `async with` block under the rule, or raise RateLimitExceeded.\n\n"
     "A cap's permit lasts as long as the block. `timeout` is the longest wait, with `block` or\n"
     "in a leaky bucket's queue."},
    {"hold_sync", AS_METHOD(hold_sync), METH_FASTCALL | METH_KEYWORDS,
     "hold_sync($self, /, key, cost=1, block=False, timeout=None)\n--\n\n"
     "`hold` for a `with` block, in code without an event loop."},
    {"_acquire_if_free", AS_METHOD(acquire_if_free), METH_FASTCALL, NULL},
    {"_swap", limiter_swap, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_init, limiter_init},       {Py_tp_traverse, limiter_traverse},
    {Py_tp_dealloc, limiter_dealloc}, {Py_tp_getset, properties},
    {Py_tp_methods, methods},         {0},
};

PyType_Spec limiter_spec = {"tidegate._native.Limiter", sizeof(limiter_object), 0, BASE_TYPE,
                            slots};
