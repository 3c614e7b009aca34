/* Request: the steps that every web request takes. A subclass in adapters/context.py takes those
 * that few do, and _native.pyi lists the methods by which this calls on it. */
#include "native.h"

#include <structmember.h>

/* The members of an Attachment, in its order. A request has the first three as fields too. */
enum {
  LIMITER,
  SETTINGS,
  RULES,
  ROUTES,
  OBSERVERS,
  IS_ASGI,
  PROXY_HEADERS,
  PROXIES,
  IPV6_PREFIX,
  DENIES_ADDRESSES,
  HAS_EXEMPTIONS,
  SENDS_HEADERS
};

/* The members of a KnownRoute. */
enum { KNOWN_ROUTE, KNOWN_EARLY, KNOWN_PREPAID, KNOWN_LATE, KNOWN_CHARGES };

enum {
  ATTACHMENT = RULES + 1,
  SOURCE,
  METHOD,
  LIMITS,
  PREPAID,
  UNREACHED,
  HELPERS,
  ROUTE,
  DENIAL,
  CLIENT,
  HELPER_RESULT,
  FIELDS
};
_Static_assert((int)FIELDS == (int)REQUEST_FIELDS, "a request has room for another number");

#define LONGEST_WAIT 30.0

/* Takes over `value`. */
static bool set_field(request_object *self, int field, PyObject *value) {
  if (!value)
    return false;
  PyObject *before = self->fields[field];
  self->fields[field] = value;
  Py_XDECREF(before);
  return true;
}

request_object *request_make(PyTypeObject *type, module_state *state, PyObject *attachment,
                             PyObject *source, PyObject *method) {
  request_object *self = (request_object *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  self->state = state;
  self->admission.timeout = LONGEST_WAIT;
  self->is_asgi = PyTuple_GetItem(attachment, IS_ASGI) == Py_True;
  for (int i = 0; i < FIELDS; i++)
    self->fields[i] = Py_NewRef(i < ATTACHMENT    ? PyTuple_GetItem(attachment, i)
                                : i == ATTACHMENT ? attachment
                                : i == SOURCE     ? source
                                : i == METHOD     ? method
                                : i < ROUTE       ? state->empty_tuple
                                                  : Py_None);
  return self;
}

static PyObject *request_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *attachment, *source, *method;
  return PyArg_UnpackTuple(args, "Request", 3, 3, &attachment, &source, &method)
             ? (PyObject *)request_make(type, state_of_subclass(type), attachment, source, method)
             : NULL;
}

bool request_is_for(const request_object *self, PyObject *attachment) {
  return self->fields[LIMITER] == PyTuple_GetItem(attachment, LIMITER);
}

#define ATTACHED(self, member) PyTuple_GetItem((self)->fields[ATTACHMENT], member)
#define CALL_SUBCLASS(self, ...) CALL_METHOD((self)->state, (PyObject *)(self), __VA_ARGS__, NULL)

/* ---- The client ---- */

/* These two give the peer's address, unless it has none or a proxy's header may name another. */
static PyObject *direct_peer_in_scope(const request_object *self, PyObject *of_proxies) {
  PyObject *headers = PyDict_GetItem(self->fields[SOURCE], NAME(self->state, headers));
  PyObject *client = PyDict_GetItem(self->fields[SOURCE], NAME(self->state, client));
  if (!headers || !PyList_Check(headers) || !client || client == Py_None)
    return NULL;
  for (Py_ssize_t i = 0; i < PyList_Size(headers); i++) {
    PyObject *name = PySequence_GetItem(PyList_GetItem(headers, i), 0);
    bool is_plain = name && PySet_Contains(of_proxies, name) == 0;
    Py_XDECREF(name);
    if (!is_plain)
      return NULL;
  }
  return PySequence_GetItem(client, 0);
}

static PyObject *direct_peer_in_environ(const request_object *self, PyObject *of_proxies) {
  PyObject *host = PyDict_GetItem(self->fields[SOURCE], NAME(self->state, REMOTE_ADDR));
  /* That address is how uWSGI spells a Unix socket. */
  if (!host || !PyUnicode_Check(host) || PyUnicode_CompareWithASCIIString(host, "0.0.0.0") == 0)
    return NULL;
  for (Py_ssize_t i = 0; i < PyTuple_Size(of_proxies); i++)
    if (PyDict_Contains(self->fields[SOURCE], PyTuple_GetItem(of_proxies, i)) != 0)
      return NULL;
  return Py_NewRef(host);
}

static PyObject *look_for_client(request_object *self) {
  PyObject *host = (self->is_asgi ? direct_peer_in_scope
                                  : direct_peer_in_environ)(self, ATTACHED(self, PROXY_HEADERS));
  PyObject *client = host && PyObject_IsTrue(host) > 0
                         ? client_from(self->state, host, Py_None, ATTACHED(self, PROXIES),
                                       ATTACHED(self, IPV6_PREFIX))
                     : PyErr_Occurred() ? NULL
                                        : CALL_SUBCLASS(self, client_behind_proxies);
  Py_XDECREF(host);
  return client;
}

static PyObject *request_client(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_OBJECT(object);
  request_object *self = (request_object *)object;
  bool is_known = self->fields[CLIENT] != Py_None || set_field(self, CLIENT, look_for_client(self));
  return is_known ? Py_NewRef(self->fields[CLIENT]) : NULL;
}

static PyObject *request_default_key(PyObject *self, PyObject *Py_UNUSED(args)) {
  PyObject *client = request_client(self, NULL);
  PyObject *key = client ? PySequence_GetItem(client, 1) : NULL;
  Py_XDECREF(client);
  return key;
}

/* ---- Entering ---- */

static PyObject *route_at(request_object *self, PyObject *place) {
  PyObject *by_method = PyObject_GetItem(ATTACHED(self, ROUTES), place);
  PyObject *known = by_method ? PyObject_GetItem(by_method, self->fields[METHOD]) : NULL;
  Py_XDECREF(by_method);
  if (known || !PyErr_ExceptionMatches(PyExc_KeyError))
    return known;
  PyErr_Clear();
  return CALL_SUBCLASS(self, _learn_route, place);
}

static PyObject *charge_early(request_object *self, PyObject *known, PyObject *runner) {
  PyObject *object = (PyObject *)self, *early = PyTuple_GetItem(known, KNOWN_EARLY);
  PyObject *charges = PyTuple_GetItem(known, KNOWN_CHARGES), *none = self->state->empty_tuple;
  if (charges == Py_None &&
      (ATTACHED(self, HAS_EXEMPTIONS) == Py_True ||
       PyUnicode_CompareWithASCIIString(self->fields[METHOD], "OPTIONS") == 0))
    return CALL_SUBCLASS(self, _charge_unless_excused, self->fields[ROUTE], runner);
  if (early == none)
    return Py_NewRef(Py_None);
  return charges == Py_None
             ? admission_charge(object, (PyObject *[]){early, runner, none, Py_None, object}, 5)
             : admission_charge_constantly(self->state, object, charges,
                                           request_default_key(object, NULL),
                                           ATTACHED(self, OBSERVERS), runner, object);
}

static PyObject *request_enter_route(PyObject *object, PyObject *const *args,
                                     Py_ssize_t Py_UNUSED(count)) {
  request_object *self = (request_object *)object;
  PyObject *known = route_at(self, args[1]), *rest = NULL;
  if (!known)
    return NULL;
  set_field(self, ROUTE, Py_NewRef(PyTuple_GetItem(known, KNOWN_ROUTE)));
  set_field(self, PREPAID, Py_NewRef(PyTuple_GetItem(known, KNOWN_PREPAID)));
  set_field(self, UNREACHED, Py_NewRef(PyTuple_GetItem(known, KNOWN_LATE)));
  if (set_field(self, LIMITS,
                PySequence_Concat(self->fields[LIMITS], PyTuple_GetItem(known, KNOWN_EARLY))))
    rest = charge_early(self, known, args[0]);
  Py_DECREF(known);
  return rest;
}

static PyObject *request_enter(PyObject *object, PyObject *const *args, Py_ssize_t count) {
  request_object *self = (request_object *)object;
  if (self->has_entered)
    return Py_NewRef(Py_None);
  self->has_entered = true; /* so that a search for the route that fails is not made again */
  PyObject *store = PyObject_GetAttr(self->fields[RULES], NAME(self->state, storage));
  if (!store)
    return NULL;
  bool may_block = store_may_block((store_object *)store);
  Py_DECREF(store);
  return may_block || ATTACHED(self, DENIES_ADDRESSES) == Py_True
             ? CALL_SUBCLASS(self, _check_address_and_enter, args[0], args[1])
             : request_enter_route(object, args, count);
}

PyObject *request_enter_with(request_object *self, PyObject *source, PyObject *runner,
                             PyObject *place, bool *has_paid) {
  set_field(self, SOURCE, Py_NewRef(source));
  PyObject *rest = request_enter((PyObject *)self, (PyObject *[]){runner, place}, 2);
  *has_paid = rest == Py_None && self->fields[UNREACHED] == self->state->empty_tuple;
  return rest;
}

bool request_reach_prepaid(PyObject *object, PyObject *limits, bool is_bare) {
  LOCK_OBJECT(object);
  request_object *self = (request_object *)object;
  if (PyObject_RichCompareBool(self->fields[PREPAID], limits, Py_EQ) != 1)
    return false;
  self->has_reached = true;
  self->has_run = is_bare;
  return set_field(self, PREPAID, Py_NewRef(self->state->empty_tuple));
}

/* ---- Responding ---- */

static bool awaits_response(const request_object *self) {
  const tidegate_admission_state *state = self->admission.state;
  return (state && state->needs_response) || PyTuple_Size(self->fields[HELPERS]);
}

PyObject *request_finish_at_once(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_OBJECT(object);
  request_object *self = (request_object *)object;
  bool can = self->fields[ROUTE] != Py_None && self->fields[DENIAL] == Py_None &&
             !PyTuple_Size(self->fields[UNREACHED]) && !awaits_response(self);
  self->has_responded |= can;
  return PyBool_FromLong(can);
}

PyObject *request_must_close(PyObject *object, void *Py_UNUSED(closure)) {
  LOCK_OBJECT(object);
  const request_object *self = (request_object *)object;
  const tidegate_admission_state *state = self->admission.state;
  return PyBool_FromLong((state && state->holds_permits) || awaits_response(self));
}

static PyObject *own_headers(request_object *self, PyObject *present) {
  LOCK_EXTENSION();
  tidegate_answer answer;
  answer.header_count = 0;
  if (self->admission.admission)
    tidegate_admission_answer(self->admission.admission, &answer);
  return header_pairs(self->state, &answer, present, self->is_asgi);
}

PyObject *request_missing_headers(PyObject *object, PyObject *present) {
  LOCK_OBJECT(object);
  request_object *self = (request_object *)object;
  bool is_denied = self->fields[DENIAL] != Py_None;
  if (!is_denied && ATTACHED(self, SENDS_HEADERS) != Py_True)
    return PyList_New(0);
  if (!is_denied && self->fields[HELPER_RESULT] == Py_None)
    return own_headers(self, present);
  PyObject *result = is_denied ? PyObject_GetAttr(self->fields[DENIAL], NAME(self->state, result))
                               : CALL_SUBCLASS(self, _tightest_result);
  if (!result)
    return NULL;
  PyObject *missing = Py_IS_TYPE(result, self->state->types[RESULT_TYPE])
                          ? result_header_pairs(result, present, self->is_asgi)
                          : PyList_New(0);
  Py_DECREF(result);
  return missing;
}

/* ---- The type ---- */

int request_traverse(PyObject *object, visitproc visit, void *arg) {
  for (int i = 0; i < FIELDS; i++)
    Py_VISIT(((request_object *)object)->fields[i]);
  return admission_traverse(object, visit, arg);
}

int request_clear(PyObject *object) {
  for (int i = 0; i < FIELDS; i++)
    Py_CLEAR(((request_object *)object)->fields[i]);
  return 0;
}

static void request_dealloc(PyObject *object) {
  PyObject_GC_UnTrack(object);
  request_clear(object);
  admission_dealloc(object);
}

#define FIELD(name, field)                                                                         \
  { name, T_OBJECT_EX, offsetof(request_object, fields[field]), 0, NULL }
#define FLAG(name)                                                                                 \
  { #name, T_BOOL, offsetof(request_object, name), 0, NULL }

static PyMemberDef members[] = {
    FIELD("limiter", LIMITER),
    FIELD("settings", SETTINGS),
    FIELD("rules", RULES),
    FIELD("attachment", ATTACHMENT),
    FIELD("source", SOURCE),
    FIELD("method", METHOD),
    FIELD("limits", LIMITS),
    FIELD("prepaid", PREPAID),
    FIELD("unreached", UNREACHED),
    FIELD("helpers", HELPERS),
    FIELD("route", ROUTE),
    FIELD("denial", DENIAL),
    FIELD("known_client", CLIENT),
    FIELD("helper_result", HELPER_RESULT),
    FLAG(has_entered),
    FLAG(has_reached),
    FLAG(has_run),
    FLAG(has_responded),
    {0},
};

static PyGetSetDef properties[] = {{"must_close", request_must_close, NULL, NULL, NULL}, {0}};

static PyMethodDef methods[] = {
    {"client", request_client, METH_NOARGS, NULL},
    {"default_key", request_default_key, METH_NOARGS, NULL},
    {"enter", AS_METHOD(request_enter), METH_FASTCALL, NULL},
    {"enter_route", AS_METHOD(request_enter_route), METH_FASTCALL, NULL},
    {"finish_at_once", request_finish_at_once, METH_NOARGS, NULL},
    {"missing_headers", request_missing_headers, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, request_new},     {Py_tp_traverse, request_traverse},
    {Py_tp_clear, request_clear}, {Py_tp_dealloc, request_dealloc},
    {Py_tp_members, members},     {Py_tp_getset, properties},
    {Py_tp_methods, methods},     {0},
};

PyType_Spec request_spec = {"tidegate._native.Request", sizeof(request_object), 0, BASE_TYPE,
                            slots};
