/* AsgiVisit: the steps that every ASGI request takes when its route needs one local decision. In
 * Python they cost a small endpoint a twentieth of its throughput. Whatever is unusual goes to the
 * classes in adapters/starlette.py. */
#include "native.h"

#include <stddef.h>
#include <string.h>
#include <strings.h>
#include <structmember.h>

/* Those before ROUTE are the constructor's arguments. */
enum {
  MIDDLEWARE,
  SHORTCUTS,
  OUTER,
  SCOPE,
  NEXT_RECEIVE,
  NEXT_SEND,
  ROUTE,
  PREPAID,
  QUICK_RESULT,
  FIELDS
};

enum {
  SHORTCUT_NEXT,
  SHORTCUT_ROUTE,
  SHORTCUT_PREPAID,
  SHORTCUT_ACQUIRE,
  SHORTCUT_IPV6_PREFIX,
  SHORTCUT_SIZE
};

typedef struct visit_object {
  PyObject ob_base;
  PyObject *fields[FIELDS];
  module_state *state;
  char begun;
} visit_object;

static void set_field(visit_object *self, int field, PyObject *value) {
  PyObject *old = self->fields[field];
  Py_INCREF(value);
  self->fields[field] = value;
  Py_XDECREF(old);
}

static PyObject *visit_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  if (keywords || PyTuple_Size(args) != ROUTE)
    return PyErr_Format(PyExc_TypeError, "a visit takes %d positional arguments", ROUTE);
  visit_object *self = (visit_object *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  self->state = state_of_subclass(type);
  for (int i = 0; i < ROUTE; i++)
    set_field(self, i, PyTuple_GetItem(args, i));
  set_field(self, ROUTE, Py_None);
  set_field(self, QUICK_RESULT, Py_None);
  self->fields[PREPAID] = PyTuple_New(0);
  return (PyObject *)self;
}

static int visit_traverse(PyObject *object, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(object));
  for (int i = 0; i < FIELDS; i++)
    Py_VISIT(((visit_object *)object)->fields[i]);
  return 0;
}

static int visit_clear(PyObject *object) {
  for (int i = 0; i < FIELDS; i++)
    Py_CLEAR(((visit_object *)object)->fields[i]);
  return 0;
}

static void visit_dealloc(PyObject *object) {
  PyObject_GC_UnTrack(object);
  visit_clear(object);
  free_object(object);
}

/* Borrowed. NULL, with no exception, unless `pair` is a tuple of two. */
static PyObject *first_of(PyObject *pair) {
  return pair && PyTuple_CheckExact(pair) && PyTuple_Size(pair) == 2 ? PyTuple_GetItem(pair, 0)
                                                                     : NULL;
}

/* Borrowed. NULL, with no exception, unless `mapping` is a dict that has the key. */
static PyObject *entry(PyObject *mapping, PyObject *key) {
  return mapping && key && PyDict_CheckExact(mapping) ? PyDict_GetItem(mapping, key) : NULL;
}

static bool is_allowed(const module_state *state, PyObject *result) {
  return result && Py_IS_TYPE(result, state->types[RESULT_TYPE]) &&
         ((result_object *)result)->value.allowed;
}

/* Whether `headers` is a list of the usual tuples, none of whose names `matches`. */
static bool surely_lacks(PyObject *headers, bool (*matches)(const char *name, size_t length)) {
  if (!headers || !PyList_CheckExact(headers))
    return false;
  for (Py_ssize_t i = PyList_Size(headers); i-- > 0;) {
    PyObject *name = first_of(PyList_GetItem(headers, i));
    if (!name || !PyBytes_CheckExact(name) ||
        matches(PyBytes_AsString(name), (size_t)Py_SIZE(name)))
      return false;
  }
  return true;
}

static bool is_forwarded_for(const char *name, size_t length) {
  static const char wanted[] = "x-forwarded-for";
  return length == sizeof wanted - 1 && memcmp(name, wanted, length) == 0;
}

static bool may_be_ours(const char *name, size_t Py_UNUSED(length)) {
  char initial = (char)(*name | 0x20);
  return (initial == 'r' && strncasecmp(name, "ratelimit", 9) == 0) ||
         (initial == 'x' && strncasecmp(name, "x-ratelimit", 11) == 0);
}

/* Such a peer is its own key: an IPv4 address has one spelling, and a name is left as it is. */
static bool is_dotted_decimal(const char *text, Py_ssize_t length) {
  for (Py_ssize_t i = 0; i < length; i++)
    if (text[i] != '.' && (text[i] < '0' || text[i] > '9'))
      return false;
  return length > 0 && length < TIDEGATE_ADDRESS_SIZE;
}

static PyObject *client_key(visit_object *self, PyObject *scope, PyObject *ipv6_prefix) {
  PyObject *host = first_of(entry(scope, self->state->words[CLIENT_WORD]));
  if (host && PyUnicode_CheckExact(host) &&
      surely_lacks(entry(scope, self->state->words[HEADERS_WORD]), is_forwarded_for)) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(host, &length);
    if (text && is_dotted_decimal(text, length))
      return Py_NewRef(host);
    int prefix = text ? (int)PyLong_AsLong(ipv6_prefix) : -1;
    if (prefix < 0)
      return NULL;
    char key[TIDEGATE_ADDRESS_SIZE];
    if (tidegate_address_key(text, (size_t)length, prefix, key) == TIDEGATE_OK)
      return PyUnicode_FromString(key);
  }
  return PyObject_CallMethodObjArgs((PyObject *)self, self->state->words[CLIENT_KEY_WORD], NULL);
}

static bool decide(visit_object *self, PyObject *shortcut, PyObject *scope) {
  set_field(self, SCOPE, scope);
  set_field(self, ROUTE, PyTuple_GetItem(shortcut, SHORTCUT_ROUTE));
  PyObject *key = client_key(self, scope, PyTuple_GetItem(shortcut, SHORTCUT_IPV6_PREFIX));
  PyObject *acquire = PyTuple_GetItem(shortcut, SHORTCUT_ACQUIRE);
  PyObject *result = key ? PyObject_CallFunctionObjArgs(acquire, key, NULL) : NULL;
  Py_XDECREF(key);
  if (!result)
    return false;
  set_field(self, PREPAID, PyTuple_GetItem(shortcut, SHORTCUT_PREPAID));
  set_field(self, QUICK_RESULT, result);
  Py_DECREF(result);
  return true;
}

/* Borrowed, or NULL. */
static PyObject *find_shortcut(const module_state *state, PyObject *visit, PyObject *gate,
                               PyObject *scope) {
  if (!visit || !PyObject_TypeCheck(visit, state->types[ASGI_VISIT_TYPE]))
    return NULL;
  PyObject *const *fields = ((visit_object *)visit)->fields;
  if (fields[OUTER] != Py_None)
    return NULL;
  PyObject *found = entry(entry(fields[SHORTCUTS], gate), entry(scope, state->words[METHOD_WORD]));
  return found && PyTuple_CheckExact(found) && Py_SIZE(found) == SHORTCUT_SIZE ? found : NULL;
}

PyObject *pass_gate(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  if (count != 4)
    return PyErr_Format(PyExc_TypeError, "pass_gate() takes 4 arguments (%zd given)", count);
  const module_state *state = PyModule_GetState(module);
  PyObject *gate = args[0], *scope = args[1], *receive = args[2], *send = args[3];
  PyObject *visit = Py_XNewRef(entry(scope, state->words[VISIT_WORD]));
  PyObject *shortcut = Py_XNewRef(find_shortcut(state, visit, gate, scope));
  PyObject *awaitable = NULL;
  if (!shortcut)
    awaitable =
        PyObject_CallMethodObjArgs(gate, state->words[ADMIT_WORD], scope, receive, send, NULL);
  else if (decide((visit_object *)visit, shortcut, scope))
    awaitable = is_allowed(state, ((visit_object *)visit)->fields[QUICK_RESULT])
                    ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(shortcut, SHORTCUT_NEXT), scope,
                                                   receive, send, NULL)
                    : PyObject_CallMethodObjArgs(visit, state->words[TURN_AWAY_WORD], send, NULL);
  Py_XDECREF(shortcut);
  Py_XDECREF(visit);
  return awaitable;
}

/* The headers of a response that needs nothing but ours added to them, or NULL. Borrowed. */
static PyObject *plain_headers(const visit_object *self, PyObject *message) {
  if (!is_allowed(self->state, self->fields[QUICK_RESULT]))
    return NULL;
  PyObject *type = entry(message, self->state->words[TYPE_WORD]);
  if (!type || !PyUnicode_CheckExact(type) ||
      PyUnicode_CompareWithASCIIString(type, "http.response.start") != 0)
    return NULL;
  PyObject *headers = entry(message, self->state->words[HEADERS_WORD]);
  return surely_lacks(headers, may_be_ours) ? headers : NULL;
}

static PyObject *visit_send(PyObject *object, PyObject *message) {
  visit_object *self = (visit_object *)object;
  if (!self->begun) {
    PyObject *theirs = plain_headers(self, message);
    if (!theirs)
      return PyObject_CallMethodObjArgs(object, self->state->words[BEGIN_WORD], message, NULL);
    /* A new list, as the response may be sent again. */
    Py_INCREF(theirs);
    PyObject *headers = asgi_headers_after(theirs, (result_object *)self->fields[QUICK_RESULT]);
    Py_DECREF(theirs);
    bool added = headers && PyDict_SetItem(message, self->state->words[HEADERS_WORD], headers) == 0;
    Py_XDECREF(headers);
    if (!added)
      return NULL;
    self->begun = true;
  }
  PyObject *next = Py_XNewRef(self->fields[NEXT_SEND]);
  PyObject *awaitable = PyObject_CallFunctionObjArgs(next, message, NULL);
  Py_XDECREF(next);
  return awaitable;
}

#define FIELD(name, index)                                                                         \
  { name, T_OBJECT_EX, offsetof(visit_object, fields[index]), 0, NULL }

static PyMemberDef members[] = {
    FIELD("middleware", MIDDLEWARE),
    FIELD("outer", OUTER),
    FIELD("scope", SCOPE),
    FIELD("next_receive", NEXT_RECEIVE),
    FIELD("next_send", NEXT_SEND),
    FIELD("route", ROUTE),
    FIELD("prepaid", PREPAID),
    FIELD("quick_result", QUICK_RESULT),
    {"begun", T_BOOL, offsetof(visit_object, begun), 0, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"send", visit_send, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, visit_new},
    {Py_tp_traverse, visit_traverse},
    {Py_tp_clear, visit_clear},
    {Py_tp_dealloc, visit_dealloc},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec asgi_visit_spec = {"tidegate._native.AsgiVisit", sizeof(visit_object), 0, BASE_TYPE,
                               slots};
