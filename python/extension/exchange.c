/* Exchange: a call on Redis, as messages for Python to carry. */
#include "native.h"

#include <string.h>

typedef struct exchange_object {
  PyObject ob_base;
  tidegate_exchange *exchange; /* NULL once closed */
  store_object *store;
  int64_t began;   /* when the first message was asked for, or 0 */
  bool carried;    /* there is no more to send */
  item_list list;  /* empty for a probe, or an admission's step */
  PyObject *owner; /* of what a query or a step points to */
  tidegate_admission *admission;
  tidegate_admission_step *step; /* until it is reported */
  bool is_query, is_probe;
  tidegate_figures *figures;
} exchange_object;

static exchange_object *exchange_new(store_object *store) {
  exchange_object *self =
      (exchange_object *)PyType_GenericAlloc(store->state->types[EXCHANGE_TYPE], 0);
  if (self)
    self->store = (store_object *)Py_NewRef((PyObject *)store);
  return self;
}

/* Closes it, and reports any step. Returns `status`, unless the admission excuses that. */
static tidegate_status exchange_end(exchange_object *self, tidegate_status status,
                                    const tidegate_result *result) {
  tidegate_exchange_close(self->exchange);
  if (self->exchange && !self->is_probe)
    store_check_if_behind(self->store);
  self->exchange = NULL;
  if (self->step)
    status = tidegate_admission_report(self->admission, self->step, status, result);
  PyMem_Free(self->step);
  self->step = NULL;
  return status;
}

PyObject *exchange_for_items(tidegate_call call, item_list *list) {
  exchange_object *self = exchange_new(list->store);
  if (!self) {
    items_release(list);
    return NULL;
  }
  self->list = *list;
  self->figures = PyMem_Calloc(list->limit_count, sizeof *self->figures);
  if (!self->figures) {
    Py_DECREF(self);
    return PyErr_NoMemory();
  }
  call.items = self->list.items;
  call.count = self->list.count;
  call.figures = self->figures;
  tidegate_error error;
  if (store_read_clock(self->store) && !(self->exchange = tidegate_exchange_open(&call, &error)))
    raise_error(&error);
  if (!self->exchange)
    Py_CLEAR(self);
  return (PyObject *)self;
}

PyObject *exchange_for_query(store_object *store, const tidegate_query *query, item_list *list,
                             PyObject *arguments) {
  exchange_object *self = exchange_new(store);
  if (!self) {
    items_release(list);
    return NULL;
  }
  self->list = *list;
  self->owner = Py_NewRef(arguments);
  self->is_query = true;
  tidegate_error error;
  self->exchange = tidegate_exchange_open_query(query, &error);
  if (self->exchange)
    return (PyObject *)self;
  Py_DECREF(self);
  return raise_error(&error);
}

PyObject *exchange_for_step(store_object *store, PyObject *owner, tidegate_admission *admission,
                            tidegate_admission_step *step) {
  exchange_object *self = exchange_new(store);
  if (!self) {
    tidegate_admission_report(admission, step, TIDEGATE_ERR_MEMORY, NULL);
    PyMem_Free(step);
    return NULL;
  }
  self->owner = Py_NewRef(owner);
  self->admission = admission;
  self->step = step;
  tidegate_error error;
  if (store_read_clock(store)) {
    self->exchange = step->call ? tidegate_exchange_open(step->call, &error)
                                : tidegate_exchange_open_query(step->query, &error);
    if (self->exchange)
      return (PyObject *)self;
    if (exchange_end(self, error.status, NULL) != TIDEGATE_OK)
      raise_error(&error);
  }
  Py_DECREF(self);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *store_open_probe(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  store_object *store = (store_object *)object;
  if (!store_is_open(store))
    return NULL;
  tidegate_exchange *probe = tidegate_exchange_open_probe(store->store, tidegate_steady_now());
  if (!probe)
    return Py_NewRef(Py_None);
  exchange_object *self = exchange_new(store);
  if (!self) {
    tidegate_exchange_close(probe);
    return NULL;
  }
  self->exchange = probe;
  self->is_probe = true;
  return (PyObject *)self;
}

PyObject *store_endpoint(PyObject *object, void *Py_UNUSED(closure)) {
  store_object *store = (store_object *)object;
  const tidegate_endpoint *at = store->store ? tidegate_store_endpoint(store->store) : NULL;
  if (!at)
    return PyErr_Format(PyExc_AttributeError, "only a Redis storage has an endpoint");
  return Py_BuildValue("{sysysysysisNsNsNsNsysysy}", "user", at->user, "password", at->password,
                       "sentinel_user", at->sentinel_user, "sentinel_password",
                       at->sentinel_password, "database", at->database, "connect_timeout",
                       seconds_from(at->connect_timeout), "tls", PyBool_FromLong(at->tls),
                       "tls_verify", PyBool_FromLong(at->tls_verify), "tls_verify_host",
                       PyBool_FromLong(at->tls_verify_host), "tls_ca", at->tls_ca, "tls_cert",
                       at->tls_cert, "tls_key", at->tls_key);
}

static int exchange_traverse(PyObject *object, visitproc visit, void *arg) {
  exchange_object *self = (exchange_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->store);
  Py_VISIT(self->list.store);
  Py_VISIT(self->owner);
  return 0;
}

static void exchange_dealloc(PyObject *object) {
  exchange_object *self = (exchange_object *)object;
  PyObject_GC_UnTrack(object);
  LOCK_EXTENSION();
  exchange_end(self, TIDEGATE_ERR_UNAVAILABLE, NULL);
  Py_XDECREF(self->owner);
  items_release(&self->list);
  PyMem_Free(self->figures);
  Py_XDECREF((PyObject *)self->store);
  free_object(object, PyObject_GC_Del);
}

/* Most messages go where the last one went. */
static PyObject *address_of(store_object *store, const tidegate_message *message) {
  PyObject *last = store->last_address;
  const char *host = last ? PyUnicode_AsUTF8AndSize(PyTuple_GetItem(last, 0), NULL) : NULL;
  if (host && strcmp(host, message->host) == 0 &&
      PyLong_AsLong(PyTuple_GetItem(last, 1)) == message->port &&
      (PyTuple_GetItem(last, 2) == Py_True) == message->to_sentinel)
    return Py_NewRef(last);
  PyErr_Clear(); /* a path need not be UTF-8 */
  store->last_address = Py_BuildValue("NiN", PyUnicode_DecodeFSDefault(message->host),
                                      message->port, PyBool_FromLong(message->to_sentinel));
  Py_XDECREF(last);
  return Py_XNewRef(store->last_address);
}

/* A closed exchange has no more to send and wants no replies, so a late carrier just stops. */
static PyObject *exchange_next(PyObject *object, PyObject *spent_seconds) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  int64_t spent;
  if (!read_time(spent_seconds, "spent", &spent))
    return NULL;
  if (!self->began)
    self->began = tidegate_steady_now();
  const tidegate_message *message = NULL;
  if (self->exchange && !self->carried)
    message = tidegate_exchange_next(self->exchange, self->began + spent);
  self->carried = !message;
  PyObject *next =
      message
          ? Py_BuildValue("NNnNNN(nnnI)", address_of(self->store, message),
                          PyBytes_FromStringAndSize(message->bytes, (Py_ssize_t)message->length),
                          (Py_ssize_t)message->replies, seconds_from(message->delay),
                          seconds_from(message->timeout), PyBool_FromLong(message->patient),
                          (Py_ssize_t)(message->keys + message->slot_keys),
                          (Py_ssize_t)message->keys_length, (Py_ssize_t)message->call_length,
                          message->slot)
          : Py_NewRef(Py_None);
  if (next && !store_log_notices(self->store))
    Py_CLEAR(next);
  return next;
}

static bool read_parts(PyObject *pair, const char **bytes, Py_ssize_t sizes[4]) {
  PyObject *payload = PyTuple_GetItem(pair, 0), *parts = PyTuple_GetItem(pair, 1);
  if (!parts || PyBytes_AsStringAndSize(payload, (char **)bytes, &sizes[3]) < 0)
    return false;
  for (int i = 0; i < 3; i++)
    sizes[i] = PyLong_AsSsize_t(PyTuple_GetItem(parts, i));
  return true;
}

PyObject *join_messages(PyObject *Py_UNUSED(module), PyObject *messages) {
  enum { KEYS, KEYS_LENGTH, CALL_LENGTH, LENGTH };
  const char *bytes[TIDEGATE_MOST_JOINED];
  Py_ssize_t sizes[TIDEGATE_MOST_JOINED][4], totals[3] = {0}, count = PyList_Size(messages);
  if (count > TIDEGATE_MOST_JOINED)
    return PyErr_Format(PyExc_ValueError, "too many messages to join");
  for (Py_ssize_t i = 0; i < count; i++) {
    if (!read_parts(PyList_GetItem(messages, i), &bytes[i], sizes[i]))
      return NULL;
    for (int j = 0; j < 3; j++)
      totals[j] += sizes[i][j];
  }
  char head[TIDEGATE_JOIN_HEAD_SIZE];
  size_t head_length = tidegate_join_head(head, (size_t)count, (size_t)totals[KEYS]);
  PyObject *joined = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)head_length + totals[KEYS_LENGTH] +
                                                         totals[CALL_LENGTH]);
  if (!joined)
    return NULL;
  char *keys = (char *)memcpy(PyBytes_AsString(joined), head, head_length) + head_length;
  char *calls = keys + totals[KEYS_LENGTH];
  for (Py_ssize_t i = 0; i < count; i++) {
    size_t keys_length = (size_t)sizes[i][KEYS_LENGTH], call_length = (size_t)sizes[i][CALL_LENGTH];
    const char *call = bytes[i] + sizes[i][LENGTH] - call_length;
    keys = (char *)memcpy(keys, call - keys_length, keys_length) + keys_length;
    calls = (char *)memcpy(calls, call, call_length) + call_length;
  }
  return joined;
}

static void free_reply(const tidegate_reply *reply) {
  for (size_t i = 0; reply->elements && i < reply->length; i++)
    free_reply(&reply->elements[i]);
  PyMem_Free((void *)reply->elements);
}

/* The reply points into `value`. Call free_reply even if this fails. */
static bool read_reply(PyObject *value, int depth, tidegate_reply *reply) {
  Py_ssize_t length = 0;
  if (PyBytes_Check(value)) {
    *reply = (tidegate_reply){.kind = TIDEGATE_REPLY_STRING, .text = PyBytes_AsString(value)};
    length = PyBytes_Size(value);
  } else if (PyUnicode_Check(value)) {
    *reply = (tidegate_reply){.kind = TIDEGATE_REPLY_ERROR,
                              .text = PyUnicode_AsUTF8AndSize(value, &length)};
    if (!reply->text)
      return false;
  } else if (PyLong_CheckExact(value)) {
    int overflow;
    reply->integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    reply->kind = overflow ? TIDEGATE_REPLY_NIL : TIDEGATE_REPLY_INTEGER;
  } else if (PyList_Check(value) && depth < TIDEGATE_REPLY_DEPTH) {
    length = PyList_Size(value);
    tidegate_reply *elements = PyMem_Calloc((size_t)length, sizeof *elements);
    if (!elements)
      return PyErr_NoMemory() != NULL;
    *reply = (tidegate_reply){
        .kind = TIDEGATE_REPLY_ARRAY, .length = (size_t)length, .elements = elements};
    for (Py_ssize_t i = 0; i < length; i++)
      if (!read_reply(PyList_GetItem(value, i), depth + 1, &elements[i]))
        return false;
  }
  reply->length = (size_t)length;
  return true;
}

static PyObject *exchange_reply(PyObject *object, PyObject *replies) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  bool go_on = true;
  for (Py_ssize_t i = 0; go_on && i < PyList_Size(replies); i++) {
    tidegate_reply reply = {0};
    go_on = read_reply(PyList_GetItem(replies, i), 0, &reply) && self->exchange &&
            tidegate_exchange_reply(self->exchange, &reply);
    free_reply(&reply);
  }
  return PyErr_Occurred() ? NULL : PyBool_FromLong(go_on);
}

static PyObject *exchange_fail(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  int misconfigured, is_local;
  const char *reason;
  if (!PyArg_ParseTuple(args, "pps", &misconfigured, &is_local, &reason))
    return NULL;
  if (self->exchange)
    tidegate_exchange_fail(self->exchange,
                           misconfigured ? TIDEGATE_ERR_CONFIGURATION
                           : is_local    ? TIDEGATE_ERR_SYSTEM
                                         : TIDEGATE_ERR_UNAVAILABLE,
                           reason);
  return Py_NewRef(Py_None);
}

static PyObject *exchange_unsent(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  if (self->exchange)
    tidegate_exchange_unsent(self->exchange);
  return Py_NewRef(Py_None);
}

static PyObject *exchange_finish(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  tidegate_result result = {0};
  tidegate_error error = {TIDEGATE_ERR_UNAVAILABLE, "the call to Redis was interrupted"};
  tidegate_status status = self->exchange && self->carried
                               ? tidegate_exchange_finish(self->exchange, &result, &error)
                               : TIDEGATE_ERR_UNAVAILABLE;
  status = exchange_end(self, status, &result);
  if (!send_wakes(self->store->state) || !store_log_notices(self->store))
    return NULL;
  if (status != TIDEGATE_OK)
    return raise_error(&error);
  if (self->admission)
    return Py_NewRef(Py_None);
  if (self->is_query)
    return query_result(self->store->state, &result);
  return result_from(self->store->state, &result, self->list.rules, self->figures,
                     self->list.limit_count);
}

static PyObject *exchange_close(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  exchange_object *self = (exchange_object *)object;
  exchange_end(self, TIDEGATE_ERR_UNAVAILABLE, NULL);
  return send_wakes(self->store->state) && store_log_notices(self->store) ? Py_NewRef(Py_None)
                                                                          : NULL;
}

static PyObject *exchange_storage(PyObject *object, void *Py_UNUSED(closure)) {
  return Py_NewRef((PyObject *)((exchange_object *)object)->store);
}

static PyGetSetDef properties[] = {{"storage", exchange_storage, NULL, NULL, NULL}, {0}};

static PyMethodDef methods[] = {
    {"next", exchange_next, METH_O,
     "next($self, spent, /)\n--\n\n"
     "Return the next message or None. The server has had `spent` seconds so far."},
    {"reply", exchange_reply, METH_O,
     "reply($self, replies, /)\n--\n\n"
     "Take replies, among which a str is an error. False says to close the connection."},
    {"fail", exchange_fail, METH_VARARGS, NULL},
    {"unsent", exchange_unsent, METH_NOARGS, NULL},
    {"finish", exchange_finish, METH_NOARGS, NULL},
    {"close", exchange_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_traverse, exchange_traverse},
    {Py_tp_dealloc, exchange_dealloc},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec exchange_spec = {"tidegate._native.Exchange", sizeof(exchange_object), 0,
                             FINAL_TYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             slots};
