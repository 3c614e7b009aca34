/* Hold: the context manager that `hold` gives. Entering and leaving one runs no Python code if a
 * local store admits it at once. */
#include "native.h"

#include <string.h>
#include <structmember.h>

/* ---- Ready: an awaitable that has its value, and is cheaper than a coroutine ---- */

typedef struct ready_object {
  PyObject ob_base;
  PyObject *value;
} ready_object;

PyObject *make_ready_none(const module_state *state) {
  ready_object *self = PyObject_New(ready_object, state->types[READY_TYPE]);
  if (self)
    self->value = Py_NewRef(Py_None);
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
  PyObject *value = ((ready_object *)self)->value;
  Py_DECREF(Py_TYPE(self));
  if (value == Py_None) /* any other Ready is the `entered` of a hold, which is its value */
    PyObject_Free(self);
  Py_DECREF(value);
}

static PyType_Slot ready_slots[] = {
    {Py_am_await, PyObject_SelfIter}, {Py_am_send, ready_send},
    {Py_tp_iter, PyObject_SelfIter},  {Py_tp_iternext, ready_next},
    {Py_tp_dealloc, ready_dealloc},   {0},
};

PyType_Spec ready_spec = {"tidegate._native.Ready", sizeof(ready_object), 0,
                          FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, ready_slots};

/* ---- Hold ---- */

/* It has `items`, or else a rule, a key and perhaps a cost. */
enum { ITEMS, RULE, KEY, COST, BLOCK, TIMEOUT, RESULT, FIELDS };

typedef struct hold_object {
  PyObject ob_base;
  module_state *state;
  PyObject *fields[FIELDS];
  /* NULL until it is entered. Making a Python object costs as much as deciding, so an admission
   * that needs no Python, even to read a clock, stays in `inner` until Python asks for it. */
  admission_object *admission, inner;
  ready_object entered; /* what `__aenter__` gives. It has a reference to this hold */
} hold_object;

static hold_object *reuse_or_allocate(module_state *state, PyTypeObject *type) {
  hold_object *self = state->spare_hold;
  if (!self)
    return (hold_object *)PyType_GenericAlloc(type, 0);
  state->spare_hold = NULL;
  self->admission = NULL;
  self->inner = (admission_object){0};
  PyObject_GC_Track(PyObject_Init((PyObject *)self, type));
  return self;
}

static PyObject *hold_of(module_state *state, int subclass, PyObject *const fields[FIELDS]) {
  hold_object *self = reuse_or_allocate(state, (PyTypeObject *)state->subclasses[subclass]);
  if (!self)
    return NULL;
  self->state = state;
  for (int i = 0; i < FIELDS; i++)
    self->fields[i] = Py_XNewRef(fields[i]);
  return (PyObject *)self;
}

PyObject *hold_new(int subclass, limiter_object *rule, PyObject *key, PyObject *cost,
                   PyObject *block, PyObject *timeout) {
  return hold_of(rule->store->state, subclass,
                 (PyObject *[FIELDS]){NULL, (PyObject *)rule, key, cost, block, timeout});
}

PyObject *make_hold(PyObject *module, PyObject *args) {
  int is_sync;
  PyObject *fields[FIELDS] = {0};
  if (!PyArg_ParseTuple(args, "pO!OO", &is_sync, &PyTuple_Type, &fields[ITEMS], &fields[BLOCK],
                        &fields[TIMEOUT]))
    return NULL;
  return hold_of(PyModule_GetState(module), is_sync ? SYNC_HOLD_CLASS : ASYNC_HOLD_CLASS, fields);
}

/* Moves the admission out of `inner`. */
static bool make_admission_object(hold_object *self) {
  PyObject **fields = self->fields;
  PyObject *charges =
      fields[RULE] ? limiter_as_items(fields[RULE], fields[KEY], fields[COST]) : PyTuple_New(0);
  PyObject *made =
      charges ? PyType_GenericAlloc((PyTypeObject *)self->state->subclasses[ADMISSION_CLASS], 0)
              : NULL;
  if (made && self->admission == &self->inner) {
    self->inner.charges = Py_NewRef(charges);
    size_t start = sizeof *made;
    memcpy((char *)made + start, (char *)&self->inner + start, sizeof self->inner - start);
    self->admission = (admission_object *)Py_NewRef(made);
  }
  Py_XDECREF(charges);
  Py_XDECREF(made);
  return made;
}

static PyObject *get_admission(PyObject *object, void *Py_UNUSED(closure)) {
  LOCK_EXTENSION();
  hold_object *self = (hold_object *)object;
  if (!self->admission)
    return PyErr_Format(PyExc_AttributeError, "the hold has not been entered");
  return self->admission != &self->inner || make_admission_object(self)
             ? Py_NewRef((PyObject *)self->admission)
             : NULL;
}

static PyObject *options_of(const hold_object *self, bool blocks) {
  if (self->fields[TIMEOUT] == Py_None)
    return Py_NewRef(self->state->untimed[blocks]);
  PyObject *args = Py_BuildValue("iO", blocks ? WAITS : 0, self->fields[TIMEOUT]);
  PyObject *options = args ? charge_options(NULL, args) : NULL;
  Py_XDECREF(args);
  return options;
}

static bool add_charges(hold_object *self, bool blocks, PyObject *options) {
  limiter_object *rule = (limiter_object *)self->fields[RULE];
  self->admission = &self->inner;
  if ((!rule || blocks || rule->store->remote || rule->store->clock) &&
      !make_admission_object(self))
    return false;
  if (rule)
    return admission_add_one(self->admission, rule, self->fields[KEY], self->fields[COST], options);
  PyObject *added = admission_add((PyObject *)self->admission,
                                  (PyObject *[]){self->fields[ITEMS], Py_None, options}, 3);
  Py_XDECREF(added);
  return added;
}

/* Gives the hold itself if it is admitted, and otherwise what `_finish_entering` gives. */
static PyObject *enter(hold_object *self) {
  LOCK_EXTENSION();
  if (self->admission || !self->state)
    return PyErr_Format(PyExc_RuntimeError,
                        "a hold can be entered only once: call hold again for each block");
  int blocks = self->fields[BLOCK] == Py_False ? false : PyObject_IsTrue(self->fields[BLOCK]);
  PyObject *options = blocks < 0 ? NULL : options_of(self, blocks);
  bool is_added = options && add_charges(self, blocks, options);
  Py_XDECREF(options);
  if (!is_added || (blocks && !(self->admission->loop =
                                    CALL_METHOD(self->state, (PyObject *)self, _get_loop, NULL))))
    return NULL;
  PyObject *is_left = admission_advance((PyObject *)self->admission, NULL);
  if (!is_left)
    return NULL;
  Py_DECREF(is_left);
  return is_left == Py_False
             ? Py_NewRef((PyObject *)self)
             : PyObject_CallMethod((PyObject *)self, "_finish_entering", "i", blocks);
}

/* Gives None if the permit is released, and otherwise what `_finish_leaving` gives. */
static PyObject *leave(hold_object *self, PyObject *const *args, Py_ssize_t count) {
  LOCK_EXTENSION();
  if (!self->admission || !self->admission->state || !self->admission->state->holds_permits)
    return Py_NewRef(Py_None);
  PyObject *is_left = admission_leave((PyObject *)self->admission, count ? args[0] : Py_None);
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

static PyObject *hold_aenter(PyObject *self, PyObject *Py_UNUSED(args)) {
  PyObject *outcome = enter((hold_object *)self);
  if (outcome != self)
    return outcome;
  hold_object *hold = (hold_object *)self;
  hold->entered.value = outcome;
  return PyObject_Init(&hold->entered.ob_base, hold->state->types[READY_TYPE]);
}

static PyObject *hold_aexit(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  PyObject *outcome = leave((hold_object *)self, args, count);
  if (outcome != Py_None)
    return outcome;
  Py_DECREF(outcome);
  return Py_NewRef(((hold_object *)self)->state->ready_none);
}

static int hold_traverse(PyObject *object, visitproc visit, void *arg) {
  hold_object *self = (hold_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->admission == &self->inner ? (PyObject *)self->inner.store
                                           : (PyObject *)self->admission);
  for (int i = 0; i < FIELDS; i++)
    Py_VISIT(self->fields[i]);
  return 0;
}

/* A free list of one, as Python keeps for its own types. Only the GIL makes that safe. */
static void keep_or_free(void *memory) {
#ifndef Py_GIL_DISABLED
  module_state *state = ((hold_object *)memory)->state;
  if (state && state->subclasses[ASYNC_HOLD_CLASS] && !state->spare_hold) {
    state->spare_hold = memory;
    return;
  }
#endif
  PyObject_GC_Del(memory);
}

static void hold_dealloc(PyObject *object) {
  hold_object *self = (hold_object *)object;
  PyObject_GC_UnTrack(object);
  if (self->admission == &self->inner)
    admission_empty(&self->inner);
  else
    Py_XDECREF((PyObject *)self->admission);
  for (int i = 0; i < FIELDS; i++)
    Py_XDECREF(self->fields[i]);
  free_object(object, keep_or_free);
}

static PyGetSetDef properties[] = {{"_admission", get_admission, NULL, NULL, NULL}, {0}};

static PyMemberDef members[] = {
    {"_result", T_OBJECT, offsetof(hold_object, fields[RESULT]), 0, NULL},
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
    {Py_tp_traverse, hold_traverse}, {Py_tp_dealloc, hold_dealloc}, {Py_tp_getset, properties},
    {Py_tp_members, members},        {Py_tp_methods, methods},      {0},
};

PyType_Spec hold_spec = {"tidegate._native.Hold", sizeof(hold_object), 0, BASE_TYPE, slots};

PyObject *hold_class_from(PyObject *subclass) {
  PyType_Slot own[] = {{Py_tp_traverse, hold_traverse}, {Py_tp_dealloc, hold_dealloc}, {0}};
  PyType_Spec spec = {"tidegate._native.Held", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, own};
  return PyType_FromSpecWithBases(&spec, subclass);
}
