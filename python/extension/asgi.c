/* AsgiRequest: a request in ASGI middleware, from its scope to the start of its response. */
#include "native.h"

#include <structmember.h>

enum { SCOPE, OUTER_REQUESTS, NEXT_RECEIVE, NEXT_SEND, GATE, FIELDS };

typedef struct asgi_request_object {
  request_object request;
  PyObject *fields[FIELDS];
  bool is_http, has_begun;
} asgi_request_object;

static bool is_of_type(const module_state *state, PyObject *message, const char *expected) {
  PyObject *type = PyDict_GetItem(message, NAME(state, type));
  return type && PyUnicode_Check(type) && PyUnicode_CompareWithASCIIString(type, expected) == 0;
}

/* ---- The scope ---- */

static bool put_in_scope(PyObject *self, PyObject *scope, PyObject *outer) {
  PyObject *own = PyTuple_Pack(1, self), *all = own ? PySequence_Concat(outer, own) : NULL;
  PyObject *name = NAME(((request_object *)self)->state, tidegate_requests);
  bool is_put = all && PyDict_SetItem(scope, name, all) == 0;
  Py_XDECREF(own);
  Py_XDECREF(all);
  return is_put;
}

PyObject *begin_asgi_request(PyObject *module, PyObject *const *args, Py_ssize_t Py_UNUSED(count)) {
  module_state *state = PyModule_GetState(module);
  PyObject *attachment = args[1], *scope = args[2];
  if (!PyDict_Check(scope))
    return PyErr_Format(PyExc_TypeError, "an ASGI scope must be a dict, not %R", Py_TYPE(scope));
  bool is_http = is_of_type(state, scope, "http");
  if (!is_http && is_of_type(state, scope, "lifespan"))
    return Py_NewRef(Py_None);
  PyObject *outer = PyDict_GetItem(scope, NAME(state, tidegate_requests));
  outer = outer ? outer : state->empty_tuple;
  for (Py_ssize_t i = 0; i < PyTuple_Size(outer); i++)
    if (request_is_for((request_object *)PyTuple_GetItem(outer, i), attachment))
      return Py_NewRef(Py_None);

  PyObject *method = PyDict_GetItem(scope, NAME(state, method));
  asgi_request_object *self = (asgi_request_object *)request_make(
      (PyTypeObject *)args[0], state, attachment, scope, method ? method : NAME(state, GET));
  if (!self)
    return NULL;
  self->is_http = is_http;
  PyObject *fields[FIELDS] = {scope, outer, args[3], args[4], Py_None};
  for (int i = 0; i < FIELDS; i++)
    self->fields[i] = Py_NewRef(fields[i]);
  if (!put_in_scope((PyObject *)self, scope, outer))
    Py_CLEAR(self);
  return (PyObject *)self;
}

static PyObject *leave_scope(PyObject *object, PyObject *Py_UNUSED(args)) {
  asgi_request_object *self = (asgi_request_object *)object;
  PyObject *name = NAME(self->request.state, tidegate_requests);
  return PyDict_SetItem(self->fields[SCOPE], name, self->fields[OUTER_REQUESTS]) == 0
             ? request_must_close(object, NULL)
             : NULL;
}

/* ---- The route ---- */

PyObject *pass_gate(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  const module_state *state = PyModule_GetState(module);
  if (count != 4 || !PyDict_Check(args[1]))
    return PyErr_Format(PyExc_TypeError, "a route takes a dict for its scope, receive and send");
  PyObject *gate = args[0], *scope = args[1], *direct = PyObject_GetAttr(gate, NAME(state, direct));
  if (!direct)
    return NULL;
  PyObject *requests = PyDict_GetItem(scope, NAME(state, tidegate_requests)), *rest;
  bool has_paid = false;
  if (direct != Py_None && requests && PyTuple_Size(requests) == 1) {
    asgi_request_object *self = (asgi_request_object *)PyTuple_GetItem(requests, 0);
    PyObject *before = self->fields[GATE];
    self->fields[GATE] = Py_NewRef(gate);
    Py_XDECREF(before);
    rest = request_enter_with(&self->request, scope, PyTuple_GetItem(direct, 0), gate, &has_paid);
  } else {
    rest = Py_NewRef(Py_None);
  }
  PyObject *handling = has_paid ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(direct, 1), scope,
                                                               args[2], args[3], NULL)
                       : rest ? CALL_METHOD(state, gate, admit, rest, scope, args[2], args[3], NULL)
                              : NULL;
  Py_DECREF(direct);
  Py_XDECREF(rest);
  return handling;
}

/* ---- The response ---- */

/* The message gets a new list, since the app may send its own again. */
static PyObject *add_headers(PyObject *object, PyObject *start) {
  asgi_request_object *self = (asgi_request_object *)object;
  if (!PyDict_Check(start))
    return PyErr_Format(PyExc_TypeError, "an ASGI message must be a dict, not %R", Py_TYPE(start));
  PyObject *name = NAME(self->request.state, headers), *given = PyDict_GetItem(start, name);
  self->has_begun = true;
  PyObject *headers = given && given != Py_None ? PySequence_List(given) : PyList_New(0);
  PyObject *missing = headers ? request_missing_headers(object, headers) : NULL;
  bool are_added = missing &&
                   PyList_SetSlice(headers, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, missing) == 0 &&
                   PyObject_SetItem(start, name, headers) == 0;
  Py_XDECREF(headers);
  Py_XDECREF(missing);
  return are_added ? Py_NewRef(Py_None) : NULL;
}

static bool is_usual_start(PyObject *object, PyObject *message) {
  if (!is_of_type(((request_object *)object)->state, message, "http.response.start"))
    return false;
  PyObject *is_finished = request_finish_at_once(object, NULL);
  Py_DECREF(is_finished);
  return is_finished == Py_True;
}

static bool is_last(const module_state *state, PyObject *message) {
  PyObject *more = PyDict_GetItem(message, NAME(state, more_body));
  return (!more || PyObject_Not(more) == 1) &&
         (is_of_type(state, message, "http.response.body") ||
          is_of_type(state, message, "websocket.http.response.body") ||
          is_of_type(state, message, "websocket.close"));
}

/* Permits go back before the end is sent, or the client's next request might find the cap full. */
static PyObject *forward(PyObject *object, PyObject *message) {
  LOCK_OBJECT(object);
  asgi_request_object *self = (asgi_request_object *)object;
  const module_state *state = self->request.state;
  const tidegate_admission_state *admission = self->request.admission.state;
  if (admission && admission->holds_permits && is_last(state, message)) {
    PyObject *is_left = admission_leave(object, Py_None);
    Py_XDECREF(is_left);
    if (is_left != Py_False)
      return is_left ? CALL_METHOD(state, object, _send_after_steps, message, NULL) : NULL;
  }
  PyObject *next = Py_NewRef(self->fields[NEXT_SEND]);
  PyObject *sending = PyObject_CallFunctionObjArgs(next, message, NULL);
  Py_DECREF(next);
  return sending;
}

static PyObject *send_message(PyObject *object, PyObject *message) {
  const asgi_request_object *self = (asgi_request_object *)object;
  if (self->has_begun)
    return forward(object, message);
  if (!is_usual_start(object, message))
    return CALL_METHOD(self->request.state, object, _send_first, message, NULL);
  PyObject *added = add_headers(object, message);
  Py_XDECREF(added);
  return added ? forward(object, message) : NULL;
}

/* ---- The type ---- */

static int asgi_request_traverse(PyObject *object, visitproc visit, void *arg) {
  for (int i = 0; i < FIELDS; i++)
    Py_VISIT(((asgi_request_object *)object)->fields[i]);
  return request_traverse(object, visit, arg);
}

static int asgi_request_clear(PyObject *object) {
  for (int i = 0; i < FIELDS; i++)
    Py_CLEAR(((asgi_request_object *)object)->fields[i]);
  return request_clear(object);
}

static void asgi_request_dealloc(PyObject *object) {
  PyObject_GC_UnTrack(object);
  asgi_request_clear(object);
  admission_dealloc(object);
}

#define FIELD(name, field)                                                                         \
  { name, T_OBJECT_EX, offsetof(asgi_request_object, fields[field]), 0, NULL }

static PyMemberDef members[] = {
    FIELD("next_receive", NEXT_RECEIVE),
    FIELD("next_send", NEXT_SEND),
    FIELD("gate", GATE),
    {"http", T_BOOL, offsetof(asgi_request_object, is_http), READONLY, NULL},
    {"begun", T_BOOL, offsetof(asgi_request_object, has_begun), 0, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"leave_scope", leave_scope, METH_NOARGS, NULL},
    {"add_headers", add_headers, METH_O, NULL},
    {"forward", forward, METH_O, NULL},
    {"send", send_message, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_traverse, asgi_request_traverse},
    {Py_tp_clear, asgi_request_clear},
    {Py_tp_dealloc, asgi_request_dealloc},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec asgi_request_spec = {"tidegate._native.AsgiRequest", sizeof(asgi_request_object), 0,
                                 BASE_TYPE, slots};
