/* Admission: a tidegate_admission. It takes a local store's steps itself, and leaves to Python only
 * the sleeping and the carrying of calls to Redis. */
#include "native.h"

#include <structmember.h>

enum { RULE, KEY, COST, OPTIONS };

/* What `charge_options` packs into bytes. */
typedef struct packed_options {
  tidegate_charge_options options;
  tidegate_statuses failures;
} packed_options;

PyObject *charge_options(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *timeout;
  const char *failures = NULL;
  int flags, priority = 0;
  packed_options made = {0};
  tidegate_error error;
  if (!PyArg_ParseTuple(args, "iO|zi", &flags, &timeout, &failures, &priority) ||
      !read_timeout(timeout, "timeout", &made.options.timeout))
    return NULL;
  if (failures && tidegate_statuses_add(&made.failures, failures, &error) != TIDEGATE_OK)
    return raise_error(&error);
  made.options = (tidegate_charge_options){.size = sizeof made.options,
                                           .only_failures = flags & ONLY_FAILURES,
                                           .failures = failures ? &made.failures : NULL,
                                           .is_estimate = flags & IS_ESTIMATE,
                                           .is_by_address = flags & BY_ADDRESS,
                                           .is_authorization = flags & BY_AUTHORIZATION,
                                           .is_preflight = flags & IS_PREFLIGHT,
                                           .waits = flags & WAITS,
                                           .has_timeout = timeout != Py_None,
                                           .timeout = made.options.timeout,
                                           .priority = priority};
  return PyBytes_FromStringAndSize((const char *)&made, sizeof made);
}

/* ---- Waking ---- */

/* Runs with a wait queue locked, so it only makes a note for send_wakes. */
static void note_wake(void *context) {
  admission_object *self = context;
  module_state *state = self->store->state;
  if (self->woken || !self->wake)
    return;
  self->woken = true;
  self->next_woken = NULL;
  *(state->first_woken ? &state->last_woken->next_woken : &state->first_woken) = self;
  state->last_woken = self;
}

/* A lost wake would strand a queue, so one that Ctrl-C interrupts is sent again. */
bool send_wakes(module_state *state) {
  if (!state->first_woken)
    return !PyErr_Occurred();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  while (state->first_woken) {
    admission_object *first = state->first_woken;
    state->first_woken = first->next_woken;
    first->woken = false;
    PyObject *wake = Py_XNewRef(first->wake);
    for (int attempt = 0; wake && attempt < 2; attempt++) {
      PyObject *sent = PyObject_CallNoArgs(wake);
      Py_XDECREF(sent);
      if (sent)
        break;
      if (!type)
        PyErr_Fetch(&type, &value, &traceback);
      PyErr_Clear();
    }
    Py_XDECREF(wake);
  }
  PyErr_Restore(type, value, traceback);
  return type == NULL;
}

/* The list holds no reference, since another thread may be freeing an admission as it is woken. */
static void forget_wake(admission_object *self) {
  module_state *state = self->store->state;
  admission_object **link = &state->first_woken, *before = NULL;
  while (*link != self)
    link = &(before = *link)->next_woken;
  *link = self->next_woken;
  if (state->last_woken == self)
    state->last_woken = before;
  self->woken = false;
}

static int set_wake(PyObject *object, PyObject *wake, void *Py_UNUSED(closure)) {
  LOCK_EXTENSION();
  PyObject *before = ((admission_object *)object)->wake;
  ((admission_object *)object)->wake = Py_XNewRef(wake);
  Py_XDECREF(before);
  return 0;
}

/* Follows anything that may have used the store. Takes over `outcome`, which may be NULL. There is
 * seldom anything to send or log, and finding that out here is measurably quicker. */
static PyObject *after_use(admission_object *self, PyObject *outcome) {
  store_object *store = self->store;
  if (store && (store->state->first_woken || store->notices || store->is_behind) &&
      !(send_wakes(store->state) && store_log_notices(store)))
    Py_CLEAR(outcome);
  return outcome;
}

/* ---- Adding ---- */

static bool open_on(admission_object *self, store_object *store) {
  if (self->admission && store != self->store)
    PyErr_SetString(PyExc_ValueError, "the items of one call must be on one storage");
  if (self->admission)
    return store == self->store;
  int64_t timeout =
      self->timeout > 0 ? (int64_t)(self->timeout * TIDEGATE_SECOND) : TIDEGATE_FOREVER;
  tidegate_error error;
  if (!(self->admission = tidegate_admission_open(store->store, NULL, timeout, &error)))
    return raise_error(&error) != NULL;
  self->state = tidegate_admission_get_state(self->admission);
  self->store = (store_object *)Py_NewRef((PyObject *)store);
  return true;
}

bool admission_add_one(admission_object *self, limiter_object *rule, PyObject *key, PyObject *cost,
                       PyObject *packed_bytes) {
  const packed_options *packed = (void *)PyBytes_AsString(packed_bytes);
  tidegate_item item = {.cost = 1};
  if (!open_on(self, rule->store) || (cost && !read_cost(cost, &item.cost)) ||
      !(key = read_key(key, &item)))
    return false;
  const tidegate_charge_options *options = &packed->options;
  tidegate_charge_options with_failures;
  if (options->failures) {
    with_failures = *options;
    with_failures.failures = &packed->failures;
    options = &with_failures;
  }
  self->reads_response |= options->only_failures && !options->failures;
  tidegate_error error;
  tidegate_status status = tidegate_admission_add(self->admission, rule->limiter, item.key,
                                                  item.key_length, item.cost, options, &error);
  Py_DECREF(key);
  return status == TIDEGATE_OK || raise_error(&error);
}

/* A charge of three members is an item, whose options are given apart. */
static bool add_charge(admission_object *self, PyObject *charge, PyObject *default_key,
                       PyObject *item_options) {
  if (item_options &&
      !check_item(self->store ? self->store->state : state_of_subclass(Py_TYPE((PyObject *)self)),
                  charge))
    return false;
  PyObject *key = PyTuple_GetItem(charge, KEY);
  return admission_add_one(self, (limiter_object *)PyTuple_GetItem(charge, RULE),
                           key == Py_None ? default_key : key, PyTuple_GetItem(charge, COST),
                           item_options ? item_options : PyTuple_GetItem(charge, OPTIONS));
}

PyObject *admission_add(PyObject *object, PyObject *const *args, Py_ssize_t count) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  PyObject *before = self->charges;
  Py_ssize_t earlier = before ? PyTuple_Size(before) : 0, added = 0, total = PyTuple_Size(*args);
  if (!total)
    return PyErr_Format(PyExc_ValueError, "items must not be empty");
  if (!(self->charges = before ? PySequence_Concat(before, *args) : Py_NewRef(*args))) {
    self->charges = before;
    return NULL;
  }
  Py_XDECREF(before);
  while (added < total && add_charge(self, PyTuple_GetItem(*args, added),
                                     count > 1 ? args[1] : Py_None, count > 2 ? args[2] : NULL))
    added++;
  if (added == total)
    return Py_NewRef(Py_None);
  PyObject *all = self->charges, *kept = PyTuple_GetSlice(all, 0, earlier + added);
  self->charges = kept ? kept : Py_NewRef(all);
  Py_DECREF(all);
  return NULL;
}

static PyObject *admission_check_address(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  PyObject *store;
  const char *address;
  int is_listed;
  if (!PyArg_ParseTuple(args, "Osp", &store, &address, &is_listed) ||
      !open_on(self, (store_object *)store))
    return NULL;
  if (is_listed)
    tidegate_admission_block(self->admission);
  else
    tidegate_admission_check_address(self->admission, address);
  return Py_NewRef(Py_None);
}

/* ---- Steps ---- */

static bool call_locally(admission_object *self, tidegate_admission_step *step) {
  tidegate_result result;
  tidegate_error error;
  bool has_time = !self->store->clock || store_read_clock(self->store);
  tidegate_status status = !has_time    ? TIDEGATE_ERR_INSTANT
                           : step->call ? tidegate_perform(step->call, &result, &error)
                                        : tidegate_ask(step->query, &result, &error);
  status = tidegate_admission_report(self->admission, step, status, &result);
  return has_time && (status == TIDEGATE_OK || raise_error(&error));
}

/* Gives the seconds of a wait. A delay is left in `delay`, and gives None. */
static PyObject *take_sleep_step(admission_object *self, const tidegate_admission_step *step) {
  if (step->action == TIDEGATE_ACTION_WAIT)
    return seconds_from(step->sleep);
  self->delay = (double)step->sleep / TIDEGATE_SECOND;
  return Py_NewRef(Py_None);
}

static PyObject *take_local_steps(admission_object *self) {
  for (tidegate_admission_step step; tidegate_admission_next(self->admission, &step);) {
    if (step.action >= TIDEGATE_ACTION_DELAY)
      return take_sleep_step(self, &step);
    if (!call_locally(self, &step))
      return NULL;
  }
  return Py_NewRef(Py_None);
}

/* An exchange outlasts this call, and so must its step. */
static PyObject *take_remote_steps(admission_object *self) {
  for (tidegate_admission_step *step; (step = PyMem_Malloc(sizeof *step));) {
    bool has_step = tidegate_admission_next(self->admission, step);
    if (!has_step || step->action >= TIDEGATE_ACTION_DELAY) {
      PyObject *sleep = has_step ? take_sleep_step(self, step) : Py_NewRef(Py_None);
      PyMem_Free(step);
      return sleep;
    }
    PyObject *exchange = exchange_for_step(self->store, (PyObject *)self, self->admission, step);
    if (exchange != Py_None)
      return exchange;
    Py_DECREF(exchange);
  }
  return PyErr_NoMemory();
}

/* Gives an exchange to carry, the seconds to sleep unless woken, or None. */
static PyObject *take_steps(admission_object *self) {
  if (!self->admission || self->delay > 0)
    return Py_NewRef(Py_None);
  tidegate_admission_set_wake(self->admission, note_wake, self,
                              self->loop == Py_None ? NULL : self->loop);
  PyObject *outcome = self->store->remote ? take_remote_steps(self) : take_local_steps(self);
  if (self->store->remote && self->state->holds_permits)
    store_check_if_behind(self->store);
  return after_use(self, outcome);
}

static PyObject *admission_next(PyObject *self, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  return take_steps((admission_object *)self);
}

PyObject *admission_advance(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  if (!self->admission || self->store->remote)
    return PyBool_FromLong(self->admission != NULL);
  PyObject *step = take_steps(self), *type, *value, *traceback;
  Py_XDECREF(step);
  if (step)
    return PyBool_FromLong(step != Py_None || self->delay > 0 || self->state->is_denied);
  /* Its caller will take no more steps, so it must not stay in a wait queue. */
  PyErr_Fetch(&type, &value, &traceback);
  tidegate_admission_cancel(self->admission);
  while (!(step = take_steps(self)))
    PyErr_Clear();
  Py_DECREF(step);
  PyErr_Restore(type, value, traceback);
  return NULL;
}

/* ---- What it is told. Before it has a charge, there is nothing to tell it ---- */

static PyObject *tell(PyObject *object, void (*function)(tidegate_admission *admission)) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  if (self->admission)
    function(self->admission);
  self->delay = 0;
  return Py_NewRef(Py_None);
}

#define DEFINE_TELLING(name)                                                                       \
  static PyObject *admission_##name(PyObject *self, PyObject *Py_UNUSED(args)) {                   \
    return tell(self, tidegate_admission_##name);                                                  \
  }
DEFINE_TELLING(cancel)
DEFINE_TELLING(refund)

static PyObject *admission_abandon(PyObject *object, PyObject *Py_UNUSED(args)) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  bool held_permits = self->state && self->state->holds_permits;
  if (held_permits && !store_read_clock(self->store))
    return NULL;
  PyObject *outcome = tell(object, tidegate_admission_abandon);
  if (held_permits && self->store->remote)
    store_check_if_behind(self->store);
  return after_use(self, outcome);
}

/* A generator that is being closed may not wait. */
PyObject *admission_leave(PyObject *self, PyObject *error_type) {
  if (error_type == PyExc_GeneratorExit)
    return admission_abandon(self, NULL);
  Py_DECREF(tell(self, tidegate_admission_end));
  return admission_advance(self, NULL);
}

static PyObject *admission_settle(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  unsigned long long charges;
  PyObject *value;
  int64_t cost;
  if (!PyArg_ParseTuple(args, "KO", &charges, &value) || !read_cost(value, &cost))
    return NULL;
  if (self->admission)
    tidegate_admission_settle(self->admission, charges, cost);
  return Py_NewRef(Py_None);
}

static PyObject *admission_judge(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  unsigned long long charges;
  int has_failed;
  if (!PyArg_ParseTuple(args, "Kp", &charges, &has_failed))
    return NULL;
  if (self->admission)
    tidegate_admission_judge(self->admission, charges,
                             has_failed ? TIDEGATE_FAILURE : TIDEGATE_SUCCESS);
  return Py_NewRef(Py_None);
}

static PyObject *admission_note_status(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  PyObject *store;
  int status, is_before_endpoint;
  if (!PyArg_ParseTuple(args, "Oip", &store, &status, &is_before_endpoint) ||
      !open_on(self, (store_object *)store))
    return NULL;
  tidegate_admission_note_status(self->admission, status, is_before_endpoint);
  return Py_NewRef(Py_None);
}

/* A client may put a NUL in a path, which then ends there. */
static int read_any_text(PyObject *value, const char **text) {
  return value == Py_None || (*text = PyUnicode_AsUTF8AndSize(value, NULL));
}

static PyObject *admission_respond(PyObject *object, PyObject *args) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  tidegate_response response = {.size = sizeof response};
  int is_before_endpoint = 0, body_reports_failure = 0;
  if (!PyArg_ParseTuple(args, "|ippO&O&O&O&O&", &response.status, &is_before_endpoint,
                        &body_reports_failure, read_any_text, &response.content_type, read_any_text,
                        &response.location, read_any_text, &response.request_method, read_any_text,
                        &response.request_content_type, read_any_text, &response.request_path))
    return NULL;
  response.is_before_endpoint = is_before_endpoint;
  response.body_reports_failure = body_reports_failure;
  if (self->admission)
    tidegate_admission_respond(self->admission, &response);
  return Py_NewRef(Py_None);
}

/* ---- A decorated call ---- */

PyObject *admission_begin(PyTypeObject *type, PyObject *outer, PyObject *charges, PyObject *key,
                          PyObject *loop, bool *is_admitted) {
  PyObject *object = PyType_GenericAlloc(type, 0);
  if (!object)
    return NULL;
  ((admission_object *)object)->outer = Py_NewRef(outer);
  ((admission_object *)object)->loop = Py_NewRef(loop);
  PyObject *added = admission_add(object, (PyObject *[]){charges, key}, 2);
  PyObject *is_left = added ? admission_advance(object, NULL) : NULL;
  *is_admitted = is_left == Py_False;
  if (!is_left)
    Py_CLEAR(object);
  Py_XDECREF(added);
  Py_XDECREF(is_left);
  return object;
}

PyObject *admission_charge_constantly(const module_state *state, PyObject *self, PyObject *charges,
                                      PyObject *key, PyObject *observers, PyObject *runner,
                                      PyObject *target) {
  PyObject *added = key ? admission_add(target, (PyObject *[]){charges, key}, 2) : NULL;
  PyObject *is_observed = added ? PyObject_GetAttr(observers, NAME(state, any)) : NULL;
  PyObject *is_left =
      is_observed == Py_False ? admission_advance(target, NULL) : Py_XNewRef(is_observed);
  PyObject *count = is_left == Py_True ? PyLong_FromSsize_t(PyTuple_Size(charges)) : NULL;
  PyObject *rest = count ? CALL_METHOD(state, self, decide_last, count, runner, target, NULL)
                   : is_left == Py_False ? Py_NewRef(Py_None)
                                         : NULL;
  Py_XDECREF(key);
  Py_XDECREF(added);
  Py_XDECREF(is_observed);
  Py_XDECREF(is_left);
  Py_XDECREF(count);
  return rest;
}

PyObject *admission_charge(PyObject *self, PyObject *const *args, Py_ssize_t Py_UNUSED(count)) {
  const module_state *state = state_of_subclass(Py_TYPE(self));
  PyObject *limits = args[0], *runner = args[1], *target = args[4], *rest = NULL;
  PyObject *rules = PyObject_GetAttr(self, NAME(state, rules)), *observers = NULL;
  PyObject *charges = rules ? CALL_METHOD(state, rules, constant_charges, limits, NULL) : NULL;
  if (charges == Py_None)
    rest =
        CALL_METHOD(state, self, price_and_decide, limits, runner, args[2], args[3], target, NULL);
  else if (charges && (observers = PyObject_GetAttr(rules, NAME(state, observers))))
    rest = admission_charge_constantly(state, self, charges,
                                       CALL_METHOD(state, self, default_key, NULL), observers,
                                       runner, target);
  Py_XDECREF(rules);
  Py_XDECREF(observers);
  Py_XDECREF(charges);
  return rest;
}

PyObject *admission_end_at_once(PyObject *object, PyObject *Py_UNUSED(args)) {
  const tidegate_admission_state *state = ((admission_object *)object)->state;
  if (!state || state->counts_failures || !state->holds_permits)
    return PyBool_FromLong(!state || !state->counts_failures);
  PyObject *is_left = admission_leave(object, Py_None);
  Py_XDECREF(is_left);
  return is_left ? PyBool_FromLong(is_left == Py_False) : NULL;
}

/* ---- What it says ---- */

PyObject *admission_summary(PyObject *object, PyObject *const *args, Py_ssize_t count) {
  LOCK_EXTENSION();
  admission_object *self = (admission_object *)object;
  tidegate_summary summary;
  uint64_t charges = count ? PyLong_AsUnsignedLongLongMask(*args) : 0;
  if (!self->admission || !tidegate_admission_summarize(self->admission, charges, &summary))
    return Py_NewRef(Py_None);
  PyObject *rules = PyTuple_New((Py_ssize_t)summary.count);
  for (Py_ssize_t i = 0; rules && summary.charges; summary.charges &= summary.charges - 1) {
    PyObject *charge = PyTuple_GetItem(self->charges, __builtin_ctzll(summary.charges));
    const limiter_object *rule = (limiter_object *)PyTuple_GetItem(charge, RULE);
    PyObject *in_force = rule_in_force(rule, summary.items[i].limiter, (PyObject *)self->store);
    if (!in_force || PyTuple_SetItem(rules, i++, in_force) < 0)
      Py_CLEAR(rules);
  }
  PyObject *result = rules ? result_from(self->store->state, &summary.result, rules,
                                         summary.figures, summary.limit_count)
                           : NULL;
  Py_XDECREF(rules);
  return result;
}

static PyObject *admission_outcome(PyObject *object, PyObject *number) {
  LOCK_EXTENSION();
  static const char *const outcomes[] = {"allowed", "denied", "shadow_denied", "uncharged"};
  admission_object *self = (admission_object *)object;
  const tidegate_charge *charge =
      tidegate_admission_get_charge(self->admission, PyLong_AsSize_t(number));
  return Py_BuildValue("sNz", outcomes[charge->outcome],
                       PyBool_FromLong(charge->verdict != TIDEGATE_UNKNOWN),
                       charge->status ? tidegate_status_message(charge->status) : NULL);
}

/* A property's closure points at its field in this struct, to give the field's offset. */
static tidegate_admission_state layout;

static PyObject *get_flag(PyObject *object, void *closure) {
  const char *state = (const char *)((admission_object *)object)->state;
  return PyBool_FromLong(state && *(const bool *)(state + ((char *)closure - (char *)&layout)));
}

static PyObject *get_charges(PyObject *object, void *Py_UNUSED(closure)) {
  LOCK_EXTENSION();
  PyObject *charges = ((admission_object *)object)->charges;
  return charges ? Py_NewRef(charges) : PyTuple_New(0);
}

/* ---- The type ---- */

/* The collector finalizes garbage before it clears any, so no wake can reach a cleared function. */
static void admission_finalize(PyObject *object) {
  admission_object *self = (admission_object *)object;
  if (!self->wake && !(self->state && self->state->holds_permits))
    return;
  LOCK_EXTENSION();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  if (self->woken)
    forget_wake(self);
  Py_CLEAR(self->wake);
  Py_XDECREF(admission_abandon(object, NULL));
  PyErr_Clear(); /* the interpreter may be half gone */
  PyErr_Restore(type, value, traceback);
}

int admission_traverse(PyObject *object, visitproc visit, void *arg) {
  admission_object *self = (admission_object *)object;
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self->store);
  Py_VISIT(self->charges);
  Py_VISIT(self->wake);
  Py_VISIT(self->loop);
  Py_VISIT(self->outer);
  return 0;
}

static void close_admission(admission_object *self) {
  LOCK_EXTENSION();
  tidegate_admission_close(self->admission);
  if (self->store && self->store->state->first_woken && !PyErr_Occurred() &&
      !send_wakes(self->store->state))
    PyErr_WriteUnraisable(NULL);
}

void admission_empty(admission_object *self) {
  admission_finalize((PyObject *)self);
  close_admission(self);
  Py_XDECREF(self->loop);
  Py_XDECREF(self->outer);
  Py_XDECREF(self->charges);
  Py_XDECREF((PyObject *)self->store);
}

void admission_dealloc(PyObject *object) {
  PyObject_GC_UnTrack(object);
  admission_empty((admission_object *)object);
  free_object(object, PyObject_GC_Del);
}

static PyGetSetDef properties[] = {
    {"charges", get_charges, NULL, NULL, NULL},
    {"wake", NULL, set_wake, NULL, NULL},
    {"is_denied", get_flag, NULL, NULL, &layout.is_denied},
    {"holds_permits", get_flag, NULL, NULL, &layout.holds_permits},
    {"needs_response", get_flag, NULL, NULL, &layout.needs_response},
    {"counts_failures", get_flag, NULL, NULL, &layout.counts_failures},
    {0},
};

static PyMemberDef members[] = {
    {"store", T_OBJECT, offsetof(admission_object, store), READONLY, NULL},
    {"loop", T_OBJECT, offsetof(admission_object, loop), 0, NULL},
    {"outer", T_OBJECT, offsetof(admission_object, outer), 0, NULL},
    {"reads_response", T_BOOL, offsetof(admission_object, reads_response), READONLY, NULL},
    {"timeout", T_DOUBLE, offsetof(admission_object, timeout), 0, NULL},
    {"delay", T_DOUBLE, offsetof(admission_object, delay), 0, NULL},
    {0},
};

/* _native.pyi describes these. */
static PyMethodDef methods[] = {
    {"add", AS_METHOD(admission_add), METH_FASTCALL, NULL},
    {"charge", AS_METHOD(admission_charge), METH_FASTCALL, NULL},
    {"check_address", admission_check_address, METH_VARARGS, NULL},
    {"advance", admission_advance, METH_NOARGS, NULL},
    {"next", admission_next, METH_NOARGS, NULL},
    {"cancel", admission_cancel, METH_NOARGS, NULL},
    {"refund", admission_refund, METH_NOARGS, NULL},
    {"leave", admission_leave, METH_O, NULL},
    {"end_at_once", admission_end_at_once, METH_NOARGS, NULL},
    {"abandon", admission_abandon, METH_NOARGS, NULL},
    {"settle", admission_settle, METH_VARARGS, NULL},
    {"judge", admission_judge, METH_VARARGS, NULL},
    {"note_status", admission_note_status, METH_VARARGS, NULL},
    {"respond", admission_respond, METH_VARARGS, NULL},
    {"summary", AS_METHOD(admission_summary), METH_FASTCALL, NULL},
    {"outcome", admission_outcome, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_traverse, admission_traverse},
    {Py_tp_dealloc, admission_dealloc},
    {Py_tp_finalize, admission_finalize},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec admission_spec = {"tidegate._native.Admission", sizeof(admission_object), 0, BASE_TYPE,
                              slots};
