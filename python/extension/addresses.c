/* Networks, and the functions that read a request: who sent it, and whether it is a preflight. */
#include "native.h"

#include <limits.h>
#include <string.h>

typedef struct networks_object {
  PyObject ob_base;
  tidegate_networks *networks;
} networks_object;

static tidegate_networks *open_networks(PyObject *ranges) {
  Py_ssize_t count = PyTuple_Size(ranges);
  const char **texts = (const char **)PyMem_Calloc((size_t)count, sizeof *texts);
  if (!texts) {
    PyErr_NoMemory();
    return NULL;
  }
  Py_ssize_t read = 0;
  for (; read < count; read++) {
    texts[read] = read_text(PyTuple_GetItem(ranges, read), "a range");
    if (!texts[read])
      break;
  }
  tidegate_networks *networks = NULL;
  if (read == count) {
    tidegate_error error;
    networks = tidegate_networks_open(texts, (size_t)count, &error);
    if (!networks)
      raise_error(&error);
  }
  PyMem_Free((void *)texts);
  return networks;
}

static PyObject *networks_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"", NULL};
  PyObject *iterable;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:Networks", names, &iterable))
    return NULL;
  if (PyUnicode_Check(iterable)) {
    wrong_type("ranges", "a list of addresses and ranges", iterable);
    return NULL;
  }
  PyObject *ranges = PySequence_Tuple(iterable);
  tidegate_networks *networks = ranges ? open_networks(ranges) : NULL;
  Py_XDECREF(ranges);
  networks_object *self = networks ? PyObject_New(networks_object, type) : NULL;
  if (self)
    self->networks = networks;
  else
    tidegate_networks_close(networks);
  return (PyObject *)self;
}

static void networks_dealloc(PyObject *self) {
  tidegate_networks_close(((networks_object *)self)->networks);
  free_object(self, PyObject_Free);
}

static int networks_contain(PyObject *self, PyObject *address) {
  const char *text = read_text(address, "address");
  return text ? tidegate_networks_contain(((networks_object *)self)->networks, text) : -1;
}

static PyType_Slot slots[] = {
    {Py_tp_doc, "Networks(ranges, /)\n--\n\nIP addresses and CIDR ranges, to test with `in`."},
    {Py_tp_new, networks_new},
    {Py_tp_dealloc, networks_dealloc},
    {Py_sq_contains, networks_contain},
    {0},
};

PyType_Spec networks_spec = {"tidegate._native.Networks", sizeof(networks_object), 0, FINAL_TYPE,
                             slots};

static bool read_between(PyObject *value, const char *name, int least, int most, int *number) {
  int64_t integer;
  if (!read_integer(value, name, &integer))
    return false;
  if (integer < least || integer > most) {
    PyErr_Format(PyExc_ValueError, "%s must be between %d and %d, not %R", name, least, most,
                 value);
    return false;
  }
  *number = (int)integer;
  return true;
}

static bool read_prefix(PyObject *value, int *prefix) {
  return read_between(value, "ipv6_prefix", 1, 128, prefix);
}

PyObject *address_key(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
  static char *names[] = {"address", "ipv6_prefix", NULL};
  PyObject *address, *prefix_object = NULL;
  int prefix = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:address_key", names, &address,
                                   &prefix_object) ||
      (prefix_object && !read_prefix(prefix_object, &prefix)))
    return NULL;
  const char *text = read_text(address, "address");
  if (!text)
    return NULL;
  char key[TIDEGATE_ADDRESS_SIZE];
  if (tidegate_address_key(text, strlen(text), prefix, key) != TIDEGATE_OK)
    return PyErr_Format(PyExc_ValueError, "%R is not an IP address", address);
  return PyUnicode_FromString(key);
}

static bool read_optional_text(PyObject *value, const char *name, const char **text) {
  *text = value == Py_None ? NULL : read_text(value, name);
  return value == Py_None || *text;
}

static bool read_proxies(const module_state *state, PyObject *value,
                         tidegate_proxy_options *options) {
  if (Py_IS_TYPE(value, state->types[NETWORKS_TYPE]))
    options->trusted = ((networks_object *)value)->networks;
  else if (value != Py_None)
    return read_between(value, "trusted_proxies", 1, INT_MAX, &options->hops);
  return true;
}

/* Takes a method, and a list of (name, value) for the headers. */
PyObject *is_preflight(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *method;
  PyObject *pairs;
  tidegate_header headers[8];
  size_t count = 0;
  if (!PyArg_ParseTuple(args, "sO!", &method, &PyList_Type, &pairs))
    return NULL;
  for (; count < sizeof headers / sizeof *headers && (Py_ssize_t)count < PyList_Size(pairs);
       count++)
    if (!PyArg_ParseTuple(PyList_GetItem(pairs, (Py_ssize_t)count), "ss", &headers[count].name,
                          &headers[count].value))
      return NULL;
  return PyBool_FromLong(tidegate_is_preflight(method, headers, count));
}

/* `likely` is the text of the str `made`, or NULL. A peer that is a name may have been cut short in
 * the middle of a character. */
static PyObject *as_str(const char *text, const char *likely, PyObject *made) {
  return likely && strcmp(text, likely) == 0
             ? Py_NewRef(made)
             : PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *client_from(const module_state *state, PyObject *peer, PyObject *forwarded_for,
                      PyObject *proxies, PyObject *ipv6_prefix) {
  const char *host, *hops;
  tidegate_proxy_options options = {.size = sizeof options};
  if (!read_optional_text(peer, "peer", &host) ||
      !read_optional_text(forwarded_for, "forwarded_for", &hops) ||
      !read_proxies(state, proxies, &options) || !read_prefix(ipv6_prefix, &options.ipv6_prefix))
    return NULL;
  tidegate_client client;
  tidegate_error error;
  if (tidegate_client_find(host, hops, &options, &client, &error) != TIDEGATE_OK)
    return raise_error(&error);
  PyObject *address = as_str(client.address, host, peer);
  PyObject *key = address ? as_str(client.key, client.address, address) : NULL;
  PyObject *pair = key ? PyTuple_Pack(2, address, key) : NULL;
  Py_XDECREF(address);
  Py_XDECREF(key);
  return pair;
}

PyObject *find_client(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  if (count != 4)
    return PyErr_Format(PyExc_TypeError, "find_client() takes 4 arguments (%zd given)", count);
  return client_from(PyModule_GetState(module), args[0], args[1], args[2], args[3]);
}
