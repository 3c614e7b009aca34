/* Permit: the room for a tidegate_permit, which calls fill and empty. */
#include "native.h"

bool read_permit(module_state *state, PyObject *value, tidegate_permit **permit) {
  *permit = NULL;
  if (value == Py_None)
    return true;
  if (!PyObject_TypeCheck(value, state->types[PERMIT_TYPE]))
    return wrong_type("permit", "a Permit", value);
  *permit = &((permit_object *)value)->permit;
  return true;
}

static int permit_bool(PyObject *self) {
  return ((permit_object *)self)->permit.id != 0;
}

static PyObject *permit_twin(PyObject *self, PyObject *Py_UNUSED(args)) {
  PyObject *twin = PyType_GenericAlloc(state_of_subclass(Py_TYPE(self))->types[PERMIT_TYPE], 0);
  if (twin)
    ((permit_object *)twin)->permit.id = ((permit_object *)self)->permit.id;
  return twin;
}

static PyMethodDef methods[] = {
    {"twin", permit_twin, METH_NOARGS,
     "twin($self, /)\n--\n\n"
     "Return a permit that stands for this one on Redis, and for nothing in a local store."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_object}, {Py_nb_bool, permit_bool}, {Py_tp_methods, methods}, {0}};

PyType_Spec permit_spec = {"tidegate._native.Permit", sizeof(permit_object), 0,
                           FINAL_TYPE | Py_TPFLAGS_BASETYPE, slots};
