/* The module, its types, and the exceptions that stand for the library's errors. */
#include "native.h"

static PyObject *raise_message(tidegate_status status, const char *message) {
  const char *class_name = NULL;
  switch (status) {
  case TIDEGATE_ERR_MEMORY:
    return PyErr_NoMemory();
  case TIDEGATE_ERR_SYSTEM:
  case TIDEGATE_ERR_FORMAT:
  case TIDEGATE_ERR_UNSUPPORTED:
    class_name = "BackendFailure";
    break;
  case TIDEGATE_ERR_UNAVAILABLE:
    class_name = "StoreUnavailable";
    break;
  case TIDEGATE_ERR_CONFIGURATION:
    class_name = "ConfigurationError";
    break;
  case TIDEGATE_ERR_PROXY:
    class_name = "UntrustedProxyError";
    break;
  case TIDEGATE_ERR_PERMIT:
    return PyErr_Format(PyExc_ValueError, "%s: use hold, hold_all or the decorator", message);
  default:
    return PyErr_Format(PyExc_ValueError, "%s", message);
  }
  PyObject *errors = PyImport_ImportModule("tidegate.core.errors");
  PyObject *type = errors ? PyObject_GetAttrString(errors, class_name) : NULL;
  if (type)
    PyErr_Format(type, "%s", message);
  Py_XDECREF(type);
  Py_XDECREF(errors);
  return NULL;
}

PyObject *raise_error(const tidegate_error *error) {
  return raise_message(error->status, error->message);
}

PyObject *raise_status(tidegate_status status) {
  return raise_message(status, tidegate_status_message(status));
}

module_state *state_of_subclass(PyTypeObject *type) {
  PyTypeObject *base;
  while ((base = PyType_GetSlot(type, Py_tp_base)) != &PyBaseObject_Type)
    type = base;
  return PyType_GetModuleState(type);
}

void free_object(PyObject *self, freefunc free_memory) {
  PyTypeObject *type = Py_TYPE(self);
  free_memory(self);
  Py_DECREF(type);
}

static int fill_module(PyObject *module) {
  static PyType_Spec *const specs[TYPE_COUNT] = {
      [STORE_TYPE] = &store_spec,
      [LIMITER_TYPE] = &limiter_spec,
      [RESULT_TYPE] = &result_spec,
      [ADMISSION_TYPE] = &admission_spec,
      [EXCHANGE_TYPE] = &exchange_spec,
      [GUARD_TYPE] = &guard_spec,
      [HOLD_TYPE] = &hold_spec,
      [READY_TYPE] = &ready_spec,
      [NETWORKS_TYPE] = &networks_spec,
      [REQUEST_TYPE] = &request_spec,
      [ASGI_REQUEST_TYPE] = &asgi_request_spec,
  };
  static const struct {
    const char *name;
    int value;
  } constants[] = {
      {"MAX_KEY", TIDEGATE_MAX_KEY},
      {"SHORT_KEY", SHORT_KEY},
      {"ACQUIRE", TIDEGATE_ACQUIRE},
      {"PEEK", TIDEGATE_PEEK},
      {"RESET", TIDEGATE_RESET},
      {"ADJUST", TIDEGATE_ADJUST},
      {"PAUSE", TIDEGATE_PAUSE},
      {"LOWER", TIDEGATE_LOWER},
      {"BOOK", OPERATION_BOOK},
      {"ONLY_FAILURES", ONLY_FAILURES},
      {"IS_ESTIMATE", IS_ESTIMATE},
      {"WAITS", WAITS},
      {"BY_ADDRESS", BY_ADDRESS},
      {"BY_AUTHORIZATION", BY_AUTHORIZATION},
      {"IS_PREFLIGHT", IS_PREFLIGHT},
      {"BLOCK", TIDEGATE_BLOCK},
      {"UNBLOCK", TIDEGATE_UNBLOCK},
      {"LIST_DENIALS", TIDEGATE_LIST_DENIALS},
      {"LIST_BLOCKS", TIDEGATE_LIST_BLOCKS},
      {"OVERRIDE", TIDEGATE_OVERRIDE},
      {"REMOVE_OVERRIDE", TIDEGATE_REMOVE_OVERRIDE},
      {"LIST_OVERRIDES", TIDEGATE_LIST_OVERRIDES},
  };
  module_state *state = PyModule_GetState(module);
  for (int i = 0; i < TYPE_COUNT; i++) {
    bool extends_last = i == REQUEST_TYPE || i == ASGI_REQUEST_TYPE;
    PyObject *base = extends_last ? (PyObject *)state->types[i - 1] : NULL;
    state->types[i] = i == FIGURES_TYPE
                          ? PyStructSequence_NewType(&figures_description)
                          : (PyTypeObject *)PyType_FromModuleAndSpec(module, specs[i], base);
    if (!state->types[i] || PyModule_AddType(module, state->types[i]) < 0)
      return -1;
  }
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
    if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
      return -1;
#define QUOTE_NAME(name) #name,
  static const char *const names[] = {FOR_EACH_NAME(QUOTE_NAME)};
  for (int i = 0; i < NAME_COUNT; i++)
    if (!(state->names[i] = PyUnicode_InternFromString(names[i])))
      return -1;
  for (int i = 0; i < 2; i++)
    if (!(state->untimed[i] =
              PyObject_CallMethod(module, "charge_options", "iO", i * WAITS, Py_None)))
      return -1;
  if (!(state->empty_tuple = PyTuple_New(0)) || !(state->ready_none = make_ready_none(state)))
    return -1;
  return PyModule_AddStringConstant(module, "VERSION", tidegate_version());
}

static int traverse_module(PyObject *module, visitproc visit, void *arg) {
  module_state *state = PyModule_GetState(module);
  for (int i = 0; i < TYPE_COUNT; i++)
    Py_VISIT(state->types[i]);
  for (int i = 0; i < SUBCLASS_COUNT; i++)
    Py_VISIT(state->subclasses[i]);
  return 0;
}

/* Call this before the subclasses are dropped, since freeing a hold reads its type. */
static void free_spare_hold(module_state *state) {
  if (state->spare_hold)
    PyObject_GC_Del(state->spare_hold);
  state->spare_hold = NULL;
}

static int clear_module(PyObject *module) {
  module_state *state = PyModule_GetState(module);
  free_spare_hold(state);
  for (int i = 0; i < TYPE_COUNT; i++)
    Py_CLEAR(state->types[i]);
  for (int i = 0; i < SUBCLASS_COUNT; i++)
    Py_CLEAR(state->subclasses[i]);
  for (size_t i = 0; i < 2 * MOST_HEADERS; i++)
    Py_CLEAR(state->recent_headers[i % 2][i / 2].pair);
  for (int i = 0; i < NAME_COUNT; i++)
    Py_CLEAR(state->names[i]);
  Py_CLEAR(state->empty_tuple);
  Py_CLEAR(state->ready_none);
  Py_CLEAR(state->untimed[false]);
  Py_CLEAR(state->untimed[true]);
  return 0;
}

static void free_module(void *module) {
  clear_module(module);
}

/* In Python, this would cost a StopIteration for each call. */
PyObject *run_sync(PyObject *Py_UNUSED(module), PyObject *coroutine) {
  PyObject *value;
  if (PyIter_Send(coroutine, Py_None, &value) != PYGEN_NEXT)
    return value;
  Py_DECREF(value);
  return PyErr_Format(PyExc_AssertionError, "a SyncRunner suspended");
}

static PyObject *set_subclasses(PyObject *module, PyObject *classes) {
  module_state *state = PyModule_GetState(module);
  free_spare_hold(state);
  for (int i = 0; i < SUBCLASS_COUNT; i++) {
    PyObject *given = PyTuple_GetItem(classes, i);
    Py_CLEAR(state->subclasses[i]);
    if (!given ||
        !(state->subclasses[i] = i == ADMISSION_CLASS ? Py_NewRef(given) : hold_class_from(given)))
      return NULL;
  }
  return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"set_subclasses", set_subclasses, METH_VARARGS, NULL},
    {"make_hold", make_hold, METH_VARARGS, NULL},
    {"pass_gate", AS_METHOD(pass_gate), METH_FASTCALL, NULL},
    {"begin_asgi_request", AS_METHOD(begin_asgi_request), METH_FASTCALL, NULL},
    {"perform", AS_METHOD(perform), METH_FASTCALL, NULL},
    {"check_rule", check_rule, METH_VARARGS, NULL},
    {"kinds_in_rule", kinds_in_rule, METH_VARARGS, NULL},
    {"set_spare_zone_directory", set_spare_zone_directory, METH_O, NULL},
    {"read_replies", AS_METHOD(read_replies), METH_FASTCALL, NULL},
    {"is_quiet", AS_METHOD(is_quiet), METH_FASTCALL, NULL},
    {"join_messages", join_messages, METH_O, NULL},
    {"check_timeout", check_timeout, METH_O, NULL},
    {"charge_options", charge_options, METH_VARARGS, NULL},
    {"is_preflight", is_preflight, METH_VARARGS, NULL},
    {"run_sync", run_sync, METH_O, NULL},
    {"_restore_result", restore_result, METH_VARARGS, NULL},
    {"address_key", AS_METHOD(address_key), METH_VARARGS | METH_KEYWORDS,
     "address_key($module, /, address, ipv6_prefix=64)\n--\n\n"
     "Turn an IP address into a key, without its port and with IPv6 grouped by prefix."},
    {"find_client", AS_METHOD(find_client), METH_FASTCALL,
     "find_client($module, peer, forwarded_for, trusted_proxies, ipv6_prefix, /)\n--\n\n"
     "Return the address of whoever sent a request, and its key."},
    {0},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, fill_module},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tidegate._native",
    .m_doc = "The binding to the C library.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = traverse_module,
    .m_clear = clear_module,
    .m_free = free_module,
};

#ifdef Py_GIL_DISABLED
PyObject *extension_lock; /* any object has a lock */

/* A thread that waits for the lock can be handed it while the process forks, and is then gone from
 * the child. The old object is kept, since the forking thread may yet unlock it. */
static PyObject *renew_lock(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args)) {
  PyObject *lock = PyList_New(0);
  if (lock)
    extension_lock = lock;
  return lock ? Py_NewRef(Py_None) : NULL;
}

static bool make_lock(void) {
  static PyMethodDef renewal = {"renew_lock", renew_lock, METH_NOARGS, NULL};
  PyObject *os = PyImport_ImportModule("os");
  PyObject *register_at_fork = os ? PyObject_GetAttrString(os, "register_at_fork") : NULL;
  PyObject *keywords =
      register_at_fork ? Py_BuildValue("{sN}", "after_in_child", PyCFunction_New(&renewal, NULL))
                       : NULL;
  PyObject *outcome =
      keywords ? PyObject_VectorcallDict(register_at_fork, NULL, 0, keywords) : NULL;
  Py_XDECREF(os);
  Py_XDECREF(register_at_fork);
  Py_XDECREF(keywords);
  Py_XDECREF(outcome);
  return outcome && (extension_lock = PyList_New(0));
}
#endif

PyMODINIT_FUNC PyInit__native(void) {
#ifdef Py_GIL_DISABLED
  if (!extension_lock && !make_lock())
    return NULL;
#endif
  return PyModuleDef_Init(&definition);
}
