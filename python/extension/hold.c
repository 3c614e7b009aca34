/* Hold: the context manager that `hold` gives. Entering and leaving one runs no Python code if a
 * local store admits it at once. */
#include "native.h"

#include <structmember.h>

/* ---- Ready: an awaitable that has its value, and is cheaper than a coroutine ---- */

typedef struct ready_object {
  PyObject ob_base;
  PyObject *value;
} ready_object;

/* Takes over `value`. NULL and a coroutine pass through. */
static PyObject *as_awaitable(const module_state *state, PyObject *value, bool is_done) {
  if (!value || !is_done)
    return value;
  ready_object *self = PyObject_New(ready_object, state->types[READY_TYPE]);
  if (self)
    self->value = value;
  else
    Py_DECREF(value);
  return (PyObject *)self;
}

static PySendResult ready_send(PyObject *self, PyObject *Py_UNUSED(sent), PyObject **value) {
  *value = Py_NewRef(((ready_object *)self)->value);
  return PYGEN_RETURN;
}

static PyObject *ready_next(PyObject *self) {
  if (((ready_object *)self)->value != Py_None)
    PyErr_SetObject(PyExc_StopIteration, ((ready_object *)self)->value);
  return NULL;
}

static void ready_dealloc(PyObject *self) {
  Py_DECREF(((ready_object *)self)->value);
  free_object(self);
}

static PyType_Slot ready_slots[] = {
    {Py_am_await, PyObject_SelfIter}, {Py_am_send, ready_send},
    {Py_tp_iter, PyObject_SelfIter},  {Py_tp_iternext, ready_next},
    {Py_tp_dealloc, ready_dealloc},   {0},
};

PyType_Spec ready_spec = {"tidegate._native.Ready", sizeof(ready_object), 0,
                          FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, ready_slots};

/* ---- Hold ---- */

typedef struct hold_object {
  PyObject ob_base;
  module_state *state;
  PyObject *admission; /* NULL until it is entered */
  PyObject *items, *block, *timeout;
} hold_object;

PyObject *hold_new(module_state *state, int subclass, PyObject *items, PyObject *block,
                   PyObject *timeout) {
  hold_object *self =
      (hold_object *)PyType_GenericAlloc((PyTypeObject *)state->subclasses[subclass], 0);
  if (self) {
    self->state = state;
    self->items = Py_NewRef(items);
    self->block = Py_NewRef(block);
    self->timeout = Py_NewRef(timeout);
  }
  return (PyObject *)self;
}

PyObject *make_hold(PyObject *module, PyObject *args) {
  int is_sync;
  PyObject *items, *block, *timeout;
  if (!PyArg_ParseTuple(args, "pO!OO", &is_sync, &PyTuple_Type, &items, &block, &timeout))
    return NULL;
  return hold_new(PyModule_GetState(module), is_sync ? SYNC_HOLD_CLASS : ASYNC_HOLD_CLASS, items,
                  block, timeout);
}

static PyObject *options_of(const hold_object *self, bool blocks) {
  if (self->timeout == Py_None)
    return Py_NewRef(self->state->untimed[blocks]);
  PyObject *args = Py_BuildValue("iO", blocks ? WAITS : 0, self->timeout);
  PyObject *options = args ? charge_options(NULL, args) : NULL;
  Py_XDECREF(args);
  return options;
}

/* Gives the hold itself if it is admitted, and otherwise what `_finish_entering` gives. */
static PyObject *enter(hold_object *self) {
  if (self->admission || !self->items)
    return PyErr_Format(PyExc_RuntimeError,
                        "a hold can be entered only once: call hold again for each block");
  int blocks = PyObject_IsTrue(self->block);
  PyObject *options = blocks < 0 ? NULL : options_of(self, blocks);
  if (!options)
    return NULL;
  self->admission =
      PyType_GenericAlloc((PyTypeObject *)self->state->subclasses[ADMISSION_CLASS], 0);
  PyObject *added =
      self->admission
          ? admission_add(self->admission, (PyObject *[]){self->items, Py_None, options}, 3)
          : NULL;
  Py_DECREF(options);
  if (!added)
    return NULL;
  Py_DECREF(added);
  PyObject **loop = &((admission_object *)self->admission)->loop;
  if (blocks && !(*loop = CALL_METHOD(self->state, (PyObject *)self, _get_loop, NULL)))
    return NULL;
  PyObject *is_left = admission_advance(self->admission, NULL);
  if (!is_left)
    return NULL;
  Py_DECREF(is_left);
  return is_left == Py_False
             ? Py_NewRef((PyObject *)self)
             : PyObject_CallMethod((PyObject *)self, "_finish_entering", "i", blocks);
}

static bool holds_permits(PyObject *admission) {
  const tidegate_admission_state *state = ((admission_object *)admission)->state;
  return state && state->holds_permits;
}

/* Gives None if the permit is released, and otherwise what `_finish_leaving` gives. */
static PyObject *leave(hold_object *self, PyObject *const *args, Py_ssize_t count) {
  if (!self->admission || !holds_permits(self->admission))
    return Py_NewRef(Py_None);
  PyObject *is_left = admission_leave(self->admission, count ? args[0] : Py_None);
  if (!is_left)
    return NULL;
  Py_DECREF(is_left);
  return is_left == Py_True ? PyObject_CallMethod((PyObject *)self, "_finish_leaving", NULL)
                            : Py_NewRef(Py_None);
}

static PyObject *hold_enter(PyObject *self, PyObject *Py_UNUSED(args)) {
  return enter((hold_object *)self);
}

static PyObject *hold_exit(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  return leave((hold_object *)self, args, count);
}

static PyObject *hold_aenter(PyObject *object, PyObject *Py_UNUSED(args)) {
  hold_object *self = (hold_object *)object;
  PyObject *outcome = enter(self);
  return as_awaitable(self->state, outcome, outcome == object);
}

static PyObject *hold_aexit(PyObject *object, PyObject *const *args, Py_ssize_t count) {
  PyObject *outcome = leave((hold_object *)object, args, count);
  return as_awaitable(((hold_object *)object)->state, outcome, outcome == Py_None);
}

static int hold_traverse(PyObject *object, visitproc visit, void *arg) {
  hold_object *self = (hold_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->admission);
  Py_VISIT(self->items);
  Py_VISIT(self->block);
  Py_VISIT(self->timeout);
  return 0;
}

static void hold_dealloc(PyObject *object) {
  hold_object *self = (hold_object *)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF(self->admission);
  Py_XDECREF(self->items);
  Py_XDECREF(self->block);
  Py_XDECREF(self->timeout);
  free_object(object);
}

static PyMemberDef members[] = {
    {"_admission", T_OBJECT_EX, offsetof(hold_object, admission), 0, NULL},
    {0},
};

/* Each subclass gives one pair of these their special names. */
static PyMethodDef methods[] = {
    {"_enter", hold_enter, METH_NOARGS, NULL},
    {"_exit", AS_METHOD(hold_exit), METH_FASTCALL, NULL},
    {"_aenter", hold_aenter, METH_NOARGS, NULL},
    {"_aexit", AS_METHOD(hold_aexit), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_traverse, hold_traverse},
    {Py_tp_dealloc, hold_dealloc},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec hold_spec = {"tidegate._native.Hold", sizeof(hold_object), 0, BASE_TYPE, slots};
