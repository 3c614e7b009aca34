/* Guard: what a decorator does for each call. A call whose charges are known beforehand, and which
 * a local store admits at once, runs no Python code but its own. */
#include "native.h"

#include <structmember.h>

/* _native.pyi describes these. The stable ABI has no calls for a context variable. */
enum {
  GET_PRESENT,
  SET_PRESENT,
  RESET_PRESENT,
  RUNNER,
  ADMIT_ANY,
  END,
  KIND,
  CHARGES,
  KEY_FUNC,
  GET_LOOP,
  ADMIT_BY_KEY,
  FINISH,
  FIND_REQUEST,
  LIMITS,
  ADDED,
  FIELDS
};

typedef struct guard_object {
  PyObject ob_base;
  PyObject *fields[FIELDS]; /* each NULL until it is set */
  bool follows_streams, is_bare;
} guard_object;

#define CALL(self, field, ...)                                                                     \
  PyObject_CallFunctionObjArgs((self)->fields[field], __VA_ARGS__, NULL)

static bool is_set(const PyObject *field) {
  return field && field != Py_None;
}

static bool is_usual_key(PyObject *key) {
  return PyUnicode_CheckExact(key) ? PyUnicode_GetLength(key) <= SHORT_KEY : PyLong_CheckExact(key);
}

static PyObject *begin(const guard_object *self, PyObject *charges, PyObject *key) {
  PyObject *loop = is_set(self->fields[GET_LOOP]) ? PyObject_CallNoArgs(self->fields[GET_LOOP])
                                                  : Py_NewRef(Py_None);
  PyObject *outer = loop ? PyObject_CallNoArgs(self->fields[GET_PRESENT]) : NULL;
  PyTypeObject *kind = (PyTypeObject *)self->fields[KIND];
  bool is_admitted = false;
  PyObject *call = outer ? admission_begin(kind, outer, charges, key, loop, &is_admitted) : NULL;
  Py_XDECREF(loop);
  Py_XDECREF(outer);
  if (!call || is_admitted)
    return call;
  PyObject *rest = CALL(self, FINISH, call, self->fields[RUNNER]);
  Py_DECREF(call);
  return rest;
}

/* The charges are the one field that changes while calls are being made. NULL if there are none. */
static PyObject *charges_of(const guard_object *self) {
  LOCK_EXTENSION();
  return is_set(self->fields[CHARGES]) ? Py_NewRef(self->fields[CHARGES]) : NULL;
}

static int set_charges(PyObject *object, PyObject *charges, void *Py_UNUSED(closure)) {
  LOCK_EXTENSION();
  PyObject *before = ((guard_object *)object)->fields[CHARGES];
  ((guard_object *)object)->fields[CHARGES] = Py_XNewRef(charges);
  Py_XDECREF(before);
  return 0;
}

static PyObject *admit_without_charges(const guard_object *self, PyObject *args,
                                       PyObject *keywords) {
  bool has_added = is_set(self->fields[ADDED]);
  if (is_set(self->fields[FIND_REQUEST]) &&
      (!has_added || PyDict_GetItem(keywords, self->fields[ADDED]) == Py_None)) {
    PyObject *request = PyObject_CallNoArgs(self->fields[FIND_REQUEST]);
    if (!request)
      return NULL;
    bool is_paid =
        request != Py_None && request_reach_prepaid(request, self->fields[LIMITS], self->is_bare);
    Py_DECREF(request);
    if (is_paid)
      return has_added && PyDict_DelItem(keywords, self->fields[ADDED]) < 0 ? NULL
                                                                            : Py_NewRef(Py_None);
  }
  return CALL(self, ADMIT_ANY, args, keywords, self->fields[RUNNER]);
}

static PyObject *admit(const guard_object *self, PyObject *args, PyObject *keywords) {
  PyObject *charges = charges_of(self), *call = NULL;
  if (!charges)
    return admit_without_charges(self, args, keywords);
  PyObject *key = is_set(self->fields[KEY_FUNC])
                      ? PyObject_Call(self->fields[KEY_FUNC], args, keywords)
                      : Py_NewRef(Py_None);
  if (key && (!is_set(self->fields[KEY_FUNC]) || is_usual_key(key)))
    call = begin(self, charges, key);
  else if (key)
    call = CALL(self, ADMIT_BY_KEY, charges, key, self->fields[RUNNER]);
  Py_XDECREF(key);
  Py_DECREF(charges);
  return call;
}

static PyObject *guard_admit(PyObject *self, PyObject *const *args, Py_ssize_t Py_UNUSED(count)) {
  return admit((guard_object *)self, args[0], args[1]);
}

static bool reset_present(const guard_object *self, PyObject *token) {
  PyObject *done = CALL(self, RESET_PRESENT, token);
  Py_XDECREF(done);
  return done;
}

/* It raises the error again, unless ending the call raises another. */
static void end_after_error(const guard_object *self, PyObject *call, PyObject *token) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *done = reset_present(self, token) ? CALL(self, END, call, Py_None, error) : NULL;
  if (done) {
    Py_DECREF(done);
    PyErr_Restore(type, error, traceback);
    return;
  }
  Py_DECREF(type);
  Py_DECREF(error);
  Py_XDECREF(traceback);
}

static PyObject *run_within(const guard_object *self, PyObject *call, PyObject *const *args) {
  PyObject *token = CALL(self, SET_PRESENT, call);
  if (!token)
    return NULL;
  PyObject *value = PyObject_Call(args[0], args[1], args[2]);
  if (!value)
    end_after_error(self, call, token);
  else if (!reset_present(self, token))
    Py_CLEAR(value);
  Py_DECREF(token);
  if (!value)
    return NULL;
  PyObject *is_over =
      self->follows_streams ? Py_NewRef(Py_False) : admission_end_at_once(call, NULL);
  PyObject *outcome = is_over == Py_False ? CALL(self, END, call, value, Py_None)
                      : is_over           ? Py_NewRef(value)
                                          : NULL;
  Py_XDECREF(is_over);
  Py_DECREF(value);
  return outcome;
}

static PyObject *guard_run(PyObject *object, PyObject *const *args, Py_ssize_t Py_UNUSED(count)) {
  const guard_object *self = (guard_object *)object;
  PyObject *call = admit(self, args[1], args[2]);
  if (call && call != Py_None && PyType_GetSlot(Py_TYPE(call), Py_am_await)) {
    PyObject *coroutine = call;
    call = run_sync(NULL, coroutine);
    Py_DECREF(coroutine);
  }
  PyObject *value = !call             ? NULL
                    : call == Py_None ? PyObject_Call(args[0], args[1], args[2])
                                      : run_within(self, call, args);
  Py_XDECREF(call);
  return value;
}

static int guard_traverse(PyObject *object, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(object));
  for (int i = 0; i < FIELDS; i++)
    Py_VISIT(((guard_object *)object)->fields[i]);
  return 0;
}

static int guard_clear(PyObject *object) {
  for (int i = 0; i < FIELDS; i++)
    Py_CLEAR(((guard_object *)object)->fields[i]);
  return 0;
}

static void guard_dealloc(PyObject *object) {
  PyObject_GC_UnTrack(object);
  guard_clear(object);
  free_object(object, PyObject_GC_Del);
}

#define FIELD(name, field)                                                                         \
  { name, T_OBJECT, offsetof(guard_object, fields[field]), 0, NULL }

static PyMemberDef members[] = {
    FIELD("get_present", GET_PRESENT),
    FIELD("set_present", SET_PRESENT),
    FIELD("reset_present", RESET_PRESENT),
    FIELD("runner", RUNNER),
    FIELD("admit_any", ADMIT_ANY),
    FIELD("end", END),
    FIELD("kind", KIND),
    FIELD("key_func", KEY_FUNC),
    FIELD("get_loop", GET_LOOP),
    FIELD("admit_by_key", ADMIT_BY_KEY),
    FIELD("finish", FINISH),
    FIELD("find_request", FIND_REQUEST),
    FIELD("limits", LIMITS),
    FIELD("added", ADDED),
    {"is_bare", T_BOOL, offsetof(guard_object, is_bare), 0, NULL},
    {"follows_streams", T_BOOL, offsetof(guard_object, follows_streams), 0, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"charges", NULL, set_charges, NULL, NULL}, {0}};

static PyMethodDef methods[] = {
    {"admit", AS_METHOD(guard_admit), METH_FASTCALL, NULL},
    {"run", AS_METHOD(guard_run), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_traverse, guard_traverse},
    {Py_tp_clear, guard_clear},
    {Py_tp_dealloc, guard_dealloc},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec guard_spec = {"tidegate._native.Guard", sizeof(guard_object), 0, BASE_TYPE, slots};
