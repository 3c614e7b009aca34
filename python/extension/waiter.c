/* Waiter: a tidegate_waiter. It makes a local store's calls itself, and leaves to Python only the
 * sleeping and the carrying of calls to Redis. */
#include "native.h"

typedef struct waiter_object {
  PyObject ob_base;
  tidegate_waiter *waiter; /* NULL once closed */
  store_object *store;
  PyObject *policies;
  size_t limit_count;
  tidegate_figures *figures;
  PyObject *exchange; /* the call under way, if any */
  PyObject *permit;   /* or None */
  PyObject *wake;
  bool woken; /* it is in the module's list of those to wake */
  struct waiter_object *next_woken;
} waiter_object;

/* Runs with the line locked, so it only makes a note for send_wakes. */
static void note_wake(void *context) {
  waiter_object *self = context;
  module_state *state = self->store->state;
  if (self->woken || Py_REFCNT((PyObject *)self) == 0)
    return;
  Py_INCREF((PyObject *)self);
  self->woken = true;
  self->next_woken = NULL;
  *(state->first_woken ? &state->last_woken->next_woken : &state->first_woken) = self;
  state->last_woken = self;
}

/* A lost wake would strand a line, so one that Ctrl-C interrupts is sent again. */
bool send_wakes(module_state *state) {
  if (!state->first_woken)
    return !PyErr_Occurred();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  while (state->first_woken) {
    waiter_object *first = state->first_woken;
    state->first_woken = first->next_woken;
    first->woken = false;
    PyObject *sent = PyObject_CallNoArgs(first->wake);
    if (!sent) {
      if (!type)
        PyErr_Fetch(&type, &value, &traceback);
      PyErr_Clear();
      sent = PyObject_CallNoArgs(first->wake);
      PyErr_Clear();
    }
    Py_XDECREF(sent);
    Py_DECREF(first);
  }
  PyErr_Restore(type, value, traceback);
  return type == NULL;
}

static bool join_line(waiter_object *self, const item_list *list, int64_t timeout, void *loop) {
  self->figures = PyMem_Calloc(list->limit_count, sizeof *self->figures);
  if (!self->figures)
    return PyErr_NoMemory() != NULL;
  tidegate_waiter_options options = {.size = sizeof options,
                                     .timeout = timeout,
                                     .wake = note_wake,
                                     .context = self,
                                     .loop = loop,
                                     .figures = self->figures};
  if (!read_permit(self->store->state, self->permit, &options.permit))
    return false;
  tidegate_error error;
  self->waiter =
      tidegate_waiter_open(list->items, list->count, &options, tidegate_steady_now(), &error);
  if (!self->waiter)
    raise_error(&error);
  return send_wakes(self->store->state);
}

static PyObject *waiter_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *items, *timeout_object, *wake, *loop, *permit;
  int64_t timeout;
  item_list list;
  if (!PyArg_ParseTuple(args, "OOOOO:Waiter", &items, &timeout_object, &wake, &loop, &permit) ||
      !read_timeout(timeout_object, "timeout", &timeout) ||
      !items_read(PyType_GetModuleState(type), items, false, &list))
    return NULL;
  waiter_object *self = (waiter_object *)PyType_GenericAlloc(type, 0);
  if (self) {
    self->store = (store_object *)Py_NewRef((PyObject *)list.store);
    self->policies = Py_NewRef(list.policies);
    self->limit_count = list.limit_count;
    self->wake = Py_NewRef(wake);
    self->permit = Py_NewRef(permit);
    if (!join_line(self, &list, timeout, loop == Py_None ? NULL : loop))
      Py_CLEAR(self);
  }
  items_release(&list);
  return (PyObject *)self;
}

/* A NULL result gives up. */
static bool report(waiter_object *self, const tidegate_result *result) {
  tidegate_waiter_report(self->waiter, result, tidegate_steady_now());
  return result != NULL;
}

static bool report_outcome(waiter_object *self, tidegate_status status,
                           const tidegate_result *result, const tidegate_error *error) {
  if (report(self, status == TIDEGATE_OK ? result : NULL))
    return store_log_notices(self->store);
  raise_error(error);
  return false;
}

static bool report_exchange(waiter_object *self) {
  tidegate_result result;
  tidegate_error error;
  tidegate_status status = exchange_settle(self->exchange, &result, &error);
  Py_CLEAR(self->exchange);
  return report_outcome(self, status, &result, &error);
}

static bool call_locally(waiter_object *self, const tidegate_call *call) {
  if (!store_read_clock(self->store))
    return report(self, NULL);
  tidegate_result result;
  tidegate_error error;
  return report_outcome(self, tidegate_perform(call, &result, &error), &result, &error);
}

/* Gives the next exchange, sleep or result. A waiter that is `leaving` ends with None. */
static PyObject *advance(waiter_object *self, bool leaving) {
  for (;;) {
    tidegate_step step = tidegate_waiter_next(self->waiter, tidegate_steady_now());
    if (step.kind == TIDEGATE_STEP_SLEEP)
      return seconds_from(step.sleep);
    if (step.kind == TIDEGATE_STEP_DONE)
      return leaving ? Py_NewRef(Py_None)
                     : result_from(self->store->state, step.result, self->policies, self->figures,
                                   self->limit_count);
    if (self->store->remote) {
      self->exchange = exchange_for_waiter(self->store, step.call);
      if (!self->exchange)
        report(self, NULL);
      return Py_XNewRef(self->exchange);
    }
    if (!call_locally(self, step.call))
      return NULL;
  }
}

static PyObject *after_wakes(waiter_object *self, PyObject *outcome) {
  if (!send_wakes(self->store->state))
    Py_CLEAR(outcome);
  return outcome;
}

static PyObject *waiter_next(PyObject *object, PyObject *Py_UNUSED(args)) {
  waiter_object *self = (waiter_object *)object;
  if (!self->waiter)
    return PyErr_Format(PyExc_RuntimeError, "the waiter is closed");
  return after_wakes(self, !self->exchange || report_exchange(self) ? advance(self, false) : NULL);
}

static PyObject *waiter_give_up(PyObject *object, PyObject *Py_UNUSED(args)) {
  waiter_object *self = (waiter_object *)object;
  if (!self->waiter)
    return Py_NewRef(Py_None);
  /* The caller has gone, so there is nobody to tell if its last call failed. */
  if (self->exchange && !report_exchange(self))
    PyErr_Clear();
  tidegate_waiter_give_up(self->waiter);
  return after_wakes(self, advance(self, true));
}

static void leave_line(waiter_object *self) {
  /* The exchange points into the waiter, so it ends first. */
  if (self->exchange) {
    tidegate_result result;
    tidegate_error error;
    exchange_settle(self->exchange, &result, &error);
  }
  tidegate_waiter_close(self->waiter);
  self->waiter = NULL;
  Py_CLEAR(self->exchange);
}

static PyObject *waiter_close(PyObject *object, PyObject *Py_UNUSED(args)) {
  leave_line((waiter_object *)object);
  return after_wakes((waiter_object *)object, Py_NewRef(Py_None));
}

/* The collector finalizes garbage before it clears any, so no wake can reach a cleared function. */
static void waiter_finalize(PyObject *object) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  leave_line((waiter_object *)object);
  if (!send_wakes(PyType_GetModuleState(Py_TYPE(object))))
    PyErr_WriteUnraisable(NULL);
  PyErr_Restore(type, value, traceback);
}

static int waiter_traverse(PyObject *object, visitproc visit, void *arg) {
  waiter_object *self = (waiter_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->store);
  Py_VISIT(self->exchange);
  Py_VISIT(self->wake);
  Py_VISIT(self->permit);
  return 0;
}

static void waiter_dealloc(PyObject *object) {
  waiter_object *self = (waiter_object *)object;
  PyObject_GC_UnTrack(object);
  if (self->waiter)
    waiter_finalize(object);
  PyMem_Free(self->figures);
  Py_XDECREF(self->wake);
  Py_XDECREF(self->permit);
  Py_XDECREF(self->policies);
  Py_XDECREF((PyObject *)self->store);
  free_object(object);
}

static PyMethodDef methods[] = {
    {"next", waiter_next, METH_NOARGS,
     "next($self, /)\n--\n\n"
     "Return the result, an exchange to carry, or the seconds to sleep unless woken."},
    {"give_up", waiter_give_up, METH_NOARGS,
     "give_up($self, /)\n--\n\n"
     "Pass the turn on or hand it back. Carry any exchange that this returns, and call it again."},
    {"close", waiter_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, waiter_new},         {Py_tp_traverse, waiter_traverse},
    {Py_tp_dealloc, waiter_dealloc}, {Py_tp_finalize, waiter_finalize},
    {Py_tp_methods, methods},        {0},
};

PyType_Spec waiter_spec = {"tidegate._native.Waiter", sizeof(waiter_object), 0,
                           FINAL_TYPE | Py_TPFLAGS_HAVE_GC, slots};
