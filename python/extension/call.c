/* The general call: any operation, on one or more (algorithm, key, cost) items. */
#include "native.h"

bool check_item(module_state *state, PyObject *triple) {
  if (!PyTuple_Check(triple) || PyTuple_Size(triple) != 3) {
    PyErr_SetString(PyExc_TypeError, "each item must be a tuple of (algorithm, key, cost)");
    return false;
  }
  PyObject *rule = PyTuple_GetItem(triple, 0);
  return PyObject_TypeCheck(rule, state->types[LIMITER_TYPE])
             ? limiter_is_open((limiter_object *)rule)
             : wrong_type("an item's first member", "an algorithm", rule);
}

static bool read_limiter(const limiter_object *limiter, item_list *list) {
  if (!list->store)
    list->store = (store_object *)Py_NewRef((PyObject *)limiter->store);
  if (limiter->store != list->store) {
    PyErr_SetString(PyExc_ValueError, "the items of one call must be on one storage");
    return false;
  }
  list->limit_count += limiter->limit_count;
  if (list->limit_count > TIDEGATE_MAX_CALL_LIMITS) {
    PyErr_Format(PyExc_ValueError, "the items of one call may have at most %d limits in all",
                 TIDEGATE_MAX_CALL_LIMITS);
    return false;
  }
  list->items[list->count].limiter = limiter->limiter;
  return PyTuple_SetItem(list->rules, (Py_ssize_t)list->count, Py_NewRef(limiter->handle)) == 0;
}

static bool read_item(module_state *state, PyObject *triple, bool deltas, item_list *list) {
  if (!check_item(state, triple) ||
      !read_limiter((limiter_object *)PyTuple_GetItem(triple, 0), list))
    return false;
  tidegate_item *item = &list->items[list->count];
  PyObject *cost = PyTuple_GetItem(triple, 2);
  if (!(deltas ? read_integer(cost, "delta", &item->cost) : read_cost(cost, &item->cost)))
    return false;
  list->keys[list->count] = read_key(PyTuple_GetItem(triple, 1), item);
  if (!list->keys[list->count])
    return false;
  list->count++;
  return true;
}

bool items_read(module_state *state, PyObject *sequence, bool deltas, item_list *list) {
  list->count = list->limit_count = 0;
  list->store = NULL;
  /* A copy, since reading a cost can run code that changes the caller's list. */
  PyObject *triples = PySequence_Tuple(sequence);
  if (!triples)
    return false;
  Py_ssize_t count = PyTuple_Size(triples);
  if (count == 0)
    PyErr_SetString(PyExc_ValueError, "items must not be empty");
  list->rules = count ? PyTuple_New(count) : NULL;
  bool read = list->rules != NULL;
  for (Py_ssize_t i = 0; read && i < count; i++)
    read = read_item(state, PyTuple_GetItem(triples, i), deltas, list);
  Py_DECREF(triples);
  if (!read)
    items_release(list);
  return read;
}

void items_release(item_list *list) {
  while (list->count > 0)
    Py_DECREF(list->keys[--list->count]);
  Py_CLEAR(list->rules);
  Py_CLEAR(list->store);
}

static bool read_charged_at(module_state *state, PyObject *value, int64_t *charged_at) {
  if (value == Py_None)
    *charged_at = TIDEGATE_JUST_NOW;
  else if (Py_IS_TYPE(value, state->types[RESULT_TYPE]))
    *charged_at = ((result_object *)value)->value.charged_at;
  else
    return read_time(value, "charged_at", charged_at);
  return true;
}

/* Each operation has at most one argument besides its items. */
static bool read_operation(module_state *state, long operation, PyObject *argument,
                           tidegate_call *call) {
  call->operation = operation < 0 ? TIDEGATE_ACQUIRE : (tidegate_operation)operation;
  switch (operation) {
  case OPERATION_BOOK:
    call->patience = TIDEGATE_TURN_WITHIN;
    return read_timeout(argument, "timeout", &call->timeout);
  case TIDEGATE_ACQUIRE:
    if (argument == Py_None)
      return true;
    call->patience = TIDEGATE_QUEUE_WITHIN;
    return read_time(argument, "max_delay", &call->timeout);
  case TIDEGATE_ADJUST:
    return read_charged_at(state, argument, &call->charged_at);
  case TIDEGATE_PAUSE:
    return read_time(argument, "duration", &call->duration);
  default:
    return !PyErr_Occurred();
  }
}

static PyObject *perform_locally(module_state *state, tidegate_call call, const item_list *list) {
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
  call.figures = figures;
  tidegate_result result = {0};
  tidegate_error error;
  tidegate_status status = tidegate_perform(&call, &result, &error);
  if (!send_wakes(state) || !store_log_notices(list->store))
    return NULL;
  if (status != TIDEGATE_OK)
    return raise_error(&error);
  return result_from(state, &result, list->rules, figures, list->limit_count);
}

PyObject *perform(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  LOCK_EXTENSION();
  if (count != 3)
    return PyErr_Format(PyExc_TypeError, "perform() takes 3 arguments (%zd given)", count);
  module_state *state = PyModule_GetState(module);
  tidegate_call call = {.size = sizeof call};
  item_list list;
  if (!read_operation(state, PyLong_AsLong(args[0]), args[2], &call) ||
      !items_read(state, args[1], call.operation == TIDEGATE_ADJUST, &list))
    return NULL;
  if (list.store->remote)
    return exchange_for_items(call, &list);
  call.items = list.items;
  call.count = list.count;
  PyObject *outcome = store_read_clock(list.store) ? perform_locally(state, call, &list) : NULL;
  items_release(&list);
  return outcome;
}
