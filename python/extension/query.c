/* Queries: blocks, overrides, and the lists of a store's notes. */
#include "native.h"

#include <string.h>

static PyObject *text_of(const char *bytes, size_t length) {
  return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)length, "backslashreplace");
}

static void append_note(void *list, const tidegate_note *note) {
  if (PyErr_Occurred())
    return;
  const char *title = *note->title ? note->title : note->name;
  PyObject *row =
      Py_BuildValue("NNNLNNNN", text_of(title, strlen(title)),
                    note->shown ? text_of(note->text, note->text_length) : Py_NewRef(Py_None),
                    PyBytes_FromStringAndSize((const char *)note->digest, sizeof note->digest),
                    (long long)note->count, seconds_from(note->at), seconds_from(note->until),
                    PyBool_FromLong(note->is_shadow), text_of(note->detail, strlen(note->detail)));
  if (row)
    PyList_Append(list, row);
  Py_XDECREF(row);
}

static bool read_target(module_state *state, PyObject *target, tidegate_query *query,
                        item_list *list) {
  if (PyList_Check(target)) {
    query->each = append_note;
    query->context = target;
    return true;
  }
  if (!PyTuple_Check(target))
    return (query->address = read_text(target, "the address")) != NULL;
  if (!items_read(state, target, false, list))
    return false;
  query->limiter = list->items->limiter;
  query->key = list->items->key;
  query->key_length = list->items->key_length;
  query->key_is_digest = list->items->cost;
  return true;
}

PyObject *query_result(module_state *state, const tidegate_result *result) {
  PyObject *no_policies = PyErr_Occurred() ? NULL : PyTuple_New(0);
  PyObject *made = no_policies ? result_from(state, result, no_policies, NULL, 0) : NULL;
  Py_XDECREF(no_policies);
  return made;
}

PyObject *store_ask(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  store_object *self = (store_object *)object;
  tidegate_query query = {.size = sizeof query, .store = self->store};
  PyObject *target, *duration = Py_None;
  int kind;
  item_list list;
  list.count = 0;
  list.rules = NULL;
  list.store = NULL;
  if (!store_is_open(self) ||
      !PyArg_ParseTuple(args, "iO|Ozz", &kind, &target, &duration, &query.label, &query.rule) ||
      !read_timeout(duration, "duration", &query.duration) || !store_read_clock(self) ||
      !read_target(self->state, target, &query, &list))
    return NULL;
  query.kind = (tidegate_query_kind)kind;
  if (self->remote)
    return exchange_for_query(self, &query, &list, args);
  tidegate_result result;
  tidegate_error error;
  tidegate_status status = tidegate_ask(&query, &result, &error);
  items_release(&list);
  return status == TIDEGATE_OK ? query_result(self->state, &result) : raise_error(&error);
}
