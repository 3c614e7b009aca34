/* What the files of tidegate._native share.
 *
 * The GIL is held across every call into the library, none of which sleeps or does I/O. The library
 * runs its callbacks under its own locks, so they never run Python code: that could hand the GIL to
 * a thread which then waits for the same lock. Where Python has no GIL, LOCK_EXTENSION takes its
 * place.
 *
 * A function that returns bool or a pointer gives false or NULL with an exception set.
 */
#ifndef TIDEGATE_NATIVE_H
#define TIDEGATE_NATIVE_H

#include <Python.h>

#include <tidegate.h>

/* A wheel must run on 3.11 whichever Python built it. Later headers make these take no reference,
 * and make a format with '#' fail there, even for the stable ABI. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE

/* LOCK_EXTENSION begins each function that calls the library, or uses state that threads share.
 * LOCK_OBJECT is for one that reads members which Python may set. Each lasts until the function
 * returns and, like the GIL, is let go while the thread is blocked. */
#ifdef Py_GIL_DISABLED
extern PyObject *extension_lock;
#define LOCK_OBJECT(object)                                                                        \
  __attribute__((cleanup(PyCriticalSection_End))) PyCriticalSection critical_section;              \
  PyCriticalSection_Begin(&critical_section, object)
#else
#define LOCK_OBJECT(object) (void)0
#endif
#define LOCK_EXTENSION() LOCK_OBJECT(extension_lock)

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define FINAL_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
#define BASE_TYPE (FINAL_TYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC)

/* ---- module.c -------------------------------------------------------------------------------- */

enum {
  STORE_TYPE,
  LIMITER_TYPE,
  RESULT_TYPE,
  ADMISSION_TYPE,
  REQUEST_TYPE,
  ASGI_REQUEST_TYPE,
  EXCHANGE_TYPE,
  GUARD_TYPE,
  HOLD_TYPE,
  READY_TYPE,
  NETWORKS_TYPE,
  FIGURES_TYPE,
  TYPE_COUNT
};

/* The package's classes that the extension makes instances of. */
enum { ASYNC_HOLD_CLASS, SYNC_HOLD_CLASS, ADMISSION_CLASS, SUBCLASS_COUNT };

/* The names that every request looks up, which are made only once. */
/* clang-format off */
#define FOR_EACH_NAME(X)                                                                           \
  X(GET) X(REMOTE_ADDR) X(_acquire_sync) X(_charge_unless_excused) X(_check_address_and_enter)     \
  X(_get_loop) X(_learn_route) X(_send_after_steps) X(_send_first) X(_tightest_result) X(admit)    \
  X(any) X(client) X(client_behind_proxies) X(constant_charges) X(decide_last) X(default_key)      \
  X(direct) X(headers) X(method) X(more_body) X(observers) X(price_and_decide) X(result) X(rules)  \
  X(storage) X(tidegate_requests) X(type)
/* clang-format on */
#define NUMBER_NAME(name) NAME_##name,
enum { FOR_EACH_NAME(NUMBER_NAME) NAME_COUNT };
#define NAME(state, name) ((state)->names[NAME_##name])
#define CALL_METHOD(state, object, name, ...)                                                      \
  PyObject_CallMethodObjArgs(object, NAME(state, name), __VA_ARGS__)

#define MOST_HEADERS (sizeof((tidegate_answer *)0)->headers / sizeof(tidegate_header))

/* The header last made at one position. Most are the same in the next response. */
typedef struct recent_header {
  const char *name; /* the library's constant */
  PyObject *pair;
} recent_header;

typedef struct module_state {
  PyTypeObject *types[TYPE_COUNT];
  PyObject *subclasses[SUBCLASS_COUNT];
  PyObject *names[NAME_COUNT], *empty_tuple, *ready_none;
  void *spare_hold;     /* the memory of a freed hold, kept for the next. Or NULL */
  PyObject *untimed[2]; /* the options of a charge with no timeout, by whether it waits */
  recent_header recent_headers[2][MOST_HEADERS]; /* as str, and as ASGI's bytes */
  struct admission_object *first_woken, *last_woken;
} module_state;

/* The state of the module that defined the root of a Store or Limiter subclass. */
module_state *state_of_subclass(PyTypeObject *type);

/* The last step of every tp_dealloc. `free_memory` is the type's tp_free, which is slow to look up.
 */
void free_object(PyObject *self, freefunc free_memory);

/* Raises the exception that stands for a library error, and returns NULL. */
PyObject *raise_error(const tidegate_error *error);
PyObject *raise_status(tidegate_status status);

PyObject *run_sync(PyObject *module, PyObject *coroutine);

/* ---- arguments.c ----------------------------------------------------------------------------- */

/* Raises "NAME must be EXPECTED, not TYPE". */
bool wrong_type(const char *name, const char *expected, PyObject *value);

/* Returns a new reference to the object that holds the key's bytes. */
PyObject *read_key(PyObject *key, tidegate_item *item);

/* Values past 64 bits saturate, so that the library judges them as it would any large number. */
bool read_integer(PyObject *value, const char *name, int64_t *integer);
bool read_cost(PyObject *value, int64_t *cost);

/* Seconds or a timedelta, as microseconds. Infinity gives TIDEGATE_FOREVER. */
bool read_time(PyObject *value, const char *name, int64_t *time);

/* The same, and None gives TIDEGATE_FOREVER too. */
bool read_timeout(PyObject *value, const char *name, int64_t *timeout);

/* The UTF-8 of a str that holds no NUL, valid as long as the str. */
const char *read_text(PyObject *value, const char *name);

PyObject *check_timeout(PyObject *module, PyObject *value);

PyObject *seconds_from(int64_t time);

/* ---- store.c --------------------------------------------------------------------------------- */

typedef struct store_object {
  PyObject ob_base;
  tidegate_store *store;
  module_state *state;
  bool remote;
  PyObject *clock; /* or NULL */
  int64_t reading; /* what the library's clock callback returns */
  struct store_object *fallback;
  PyObject *last_address; /* of a message to Redis, or NULL */
  struct notice *notices; /* not yet logged, oldest first */
  bool is_behind;         /* it needs polling, and Python has not been told */
} store_object;

extern PyType_Spec store_spec;

bool store_is_open(const store_object *self);
bool store_may_block(const store_object *self);

/* Call before the library decides anything on the store. */
bool store_read_clock(store_object *self);

/* Call after an exchange on it is closed, and then the next. */
void store_check_if_behind(store_object *self);

/* Call after the library has decided. */
bool store_log_notices(store_object *self);

/* ---- limiter.c ------------------------------------------------------------------------------- */

/* A limiter and its name, in a capsule that results share in order to format their headers. The
 * capsule leads to no container, so a result needs no garbage collection. */
typedef struct rule_handle {
  tidegate_limiter *limiter;
  PyObject *name;  /* an exact str, or None */
  PyObject *owner; /* NULL, unless the limiter is only borrowed and this keeps it open */
} rule_handle;

typedef struct limiter_object {
  PyObject ob_base;
  tidegate_limiter *limiter;
  store_object *store;
  PyObject *handle;
  size_t limit_count;
} limiter_object;

extern PyType_Spec limiter_spec;

bool limiter_is_open(const limiter_object *self);

/* A tuple of one item. A `cost` of NULL is 1. */
PyObject *limiter_as_items(PyObject *self, PyObject *key, PyObject *cost);
/* The rule's handle or, if `limiter` is an override's, one for that. */
PyObject *rule_in_force(const limiter_object *rule, tidegate_limiter *limiter, PyObject *store);
PyObject *set_spare_zone_directory(PyObject *module, PyObject *path);
PyObject *check_rule(PyObject *module, PyObject *args);
PyObject *kinds_in_rule(PyObject *module, PyObject *args);

/* ---- result.c, answer.c ---------------------------------------------------------------------- */

typedef struct result_object {
  PyObject ob_base;
  tidegate_result value;
  /* A handle or a tuple of them. An unpickled result has a dict of what answer.c would derive from
   * them, and one made by hand has NULL. */
  PyObject *source;
  tidegate_figures *figures; /* NULL if there is one limit, and no override */
} result_object;

extern PyType_Spec result_spec;
extern PyStructSequence_Desc figures_description;

/* Those of a result that has one limit. */
tidegate_figures figures_of(const tidegate_result *result);

PyObject *result_from(module_state *state, const tidegate_result *value, PyObject *rules,
                      const tidegate_figures *figures, size_t limit_count);
PyObject *restore_result(PyObject *module, PyObject *args);

/* A list of the headers that are not among `present`, which has names or pairs, or is NULL. `state`
 * is NULL unless the names are the library's constants, by which a recent header can be known. */
PyObject *header_pairs(module_state *state, tidegate_answer *answer, PyObject *present,
                       bool for_asgi);
PyObject *result_header_pairs(PyObject *self, PyObject *present, bool for_asgi);

PyObject *result_headers(PyObject *self, void *unused);
PyObject *result_asgi_headers(PyObject *self, void *unused);
PyObject *result_problem(PyObject *self, void *unused);
PyObject *result_limits(PyObject *self, void *unused);

/* ---- call.c ---------------------------------------------------------------------------------- */

/* Besides the library's operations: ACQUIRE with TIDEGATE_TURN_WITHIN. */
enum { OPERATION_BOOK = -1 };

/* A call's items, with the references that keep their pointers valid. */
typedef struct item_list {
  size_t count;
  size_t limit_count;
  store_object *store;
  PyObject *rules;
  PyObject *keys[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
} item_list;

/* That it is a tuple of three, which begins with a limiter. */
bool check_item(module_state *state, PyObject *triple);

/* On success, call items_release. With `deltas`, a cost may be negative. */
bool items_read(module_state *state, PyObject *sequence, bool deltas, item_list *list);
void items_release(item_list *list);

PyObject *perform(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* ---- query.c --------------------------------------------------------------------------------- */

PyObject *store_ask(PyObject *store, PyObject *args);

/* NULL also if listing the notes has raised an exception. */
PyObject *query_result(module_state *state, const tidegate_result *result);

/* ---- exchange.c, resp.c ---------------------------------------------------------------------- */

extern PyType_Spec exchange_spec;

/* Starts a call on Redis. It takes over `list`, even if it fails. */
PyObject *exchange_for_items(tidegate_call call, item_list *list);

/* The same for a query, which points into `list` and `arguments`. */
PyObject *exchange_for_query(store_object *store, const tidegate_query *query, item_list *list,
                             PyObject *arguments);

/* The same for an admission's step, from PyMem_Malloc, which it takes over and reports. It keeps
 * `owner` alive. None if the step has failed in a way that does not matter. */
PyObject *exchange_for_step(store_object *store, PyObject *owner, tidegate_admission *admission,
                            tidegate_admission_step *step);

PyObject *read_replies(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *is_quiet(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *join_messages(PyObject *module, PyObject *messages);
PyObject *store_open_probe(PyObject *store, PyObject *unused);
PyObject *store_endpoint(PyObject *store, void *unused);

/* ---- admission.c, guard.c, hold.c, addresses.c ----------------------------------------------- */

typedef struct admission_object {
  PyObject ob_base;
  tidegate_admission *admission; /* NULL until something needs it */
  const tidegate_admission_state *state;
  store_object *store;
  PyObject *charges; /* a tuple, which keeps their limiters and options alive */
  PyObject *wake, *loop;
  PyObject *outer;     /* that of the call from which this one was made */
  double timeout;      /* 0 for none */
  double delay;        /* to sleep before the next step */
  bool reads_response; /* a charge counts failures, and has no list of their statuses */
  bool woken;          /* it is in the module's list of those to wake */
  struct admission_object *next_woken;
} admission_object;

/* The flags of charge_options. */
enum {
  ONLY_FAILURES = 1,
  IS_ESTIMATE = 2,
  WAITS = 4,
  BY_ADDRESS = 8,
  BY_AUTHORIZATION = 16,
  IS_PREFLIGHT = 32
};

PyObject *charge_options(PyObject *module, PyObject *args);

extern PyType_Spec admission_spec;
extern PyType_Spec guard_spec;
extern PyType_Spec hold_spec;
extern PyType_Spec ready_spec;
extern PyType_Spec networks_spec;

/* A str of this many characters fits in a key however it is encoded. */
#define SHORT_KEY (TIDEGATE_MAX_KEY / 4)

/* Makes an admission of that subclass within an outer call, adds the charges, and advances. */
PyObject *admission_begin(PyTypeObject *type, PyObject *outer, PyObject *charges, PyObject *key,
                          PyObject *loop, bool *is_admitted);

/* These are the methods that _native.pyi describes. */
PyObject *admission_add(PyObject *self, PyObject *const *args, Py_ssize_t count);
PyObject *admission_advance(PyObject *self, PyObject *unused);
PyObject *admission_charge(PyObject *self, PyObject *const *args, Py_ssize_t count);
PyObject *admission_end_at_once(PyObject *self, PyObject *unused);
PyObject *admission_leave(PyObject *self, PyObject *error_type);
PyObject *admission_summary(PyObject *self, PyObject *const *args, Py_ssize_t count);

/* The caller keeps the rule alive. A `cost` of NULL is 1, and `options` are from charge_options. */
bool admission_add_one(admission_object *self, limiter_object *rule, PyObject *key, PyObject *cost,
                       PyObject *options);

/* The part of `charge` for charges that are the same for every call. It takes over `key`, which may
 * be NULL. */
PyObject *admission_charge_constantly(const module_state *state, PyObject *self, PyObject *charges,
                                      PyObject *key, PyObject *observers, PyObject *runner,
                                      PyObject *target);

int admission_traverse(PyObject *self, visitproc visit, void *arg);

/* All of a dealloc but the freeing. This, `add_one`, and on a local store `advance` and `leave`,
 * also take an admission_object that lies within a hold, and so is no Python object. */
void admission_empty(admission_object *self);
void admission_dealloc(PyObject *self);

/* For the arguments of a rule's `hold`, of which the cost may be NULL. */
PyObject *hold_new(int subclass, limiter_object *rule, PyObject *key, PyObject *cost,
                   PyObject *block, PyObject *timeout);
PyObject *make_ready_none(const module_state *state);
PyObject *make_hold(PyObject *module, PyObject *args);

/* Returns a class that behaves as `subclass` does, but is freed without Python's slower dealloc.
 * The subclass must have empty __slots__. */
PyObject *hold_class_from(PyObject *subclass);

/* Follows every use of an admission. Returns false if an exception is
 * set, including one that was set before. */
bool send_wakes(module_state *state);

PyObject *is_preflight(PyObject *module, PyObject *args);
PyObject *address_key(PyObject *module, PyObject *args, PyObject *keywords);
PyObject *find_client(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* The same, with its four arguments apart. */
PyObject *client_from(const module_state *state, PyObject *peer, PyObject *forwarded_for,
                      PyObject *proxies, PyObject *ipv6_prefix);

/* ---- request.c, asgi.c ----------------------------------------------------------------------- */

enum { REQUEST_FIELDS = 14 };

typedef struct request_object {
  admission_object admission;
  module_state *state;
  PyObject *fields[REQUEST_FIELDS];
  bool is_asgi, has_entered, has_reached, has_run, has_responded;
} request_object;

extern PyType_Spec request_spec;
extern PyType_Spec asgi_request_spec;

request_object *request_make(PyTypeObject *type, module_state *state, PyObject *attachment,
                             PyObject *source, PyObject *method);
bool request_is_for(const request_object *self, PyObject *attachment);

/* Sets the request's source and calls its `enter`. `has_paid` says whether it was admitted with no
 * limit left to charge. */
PyObject *request_enter_with(request_object *self, PyObject *source, PyObject *runner,
                             PyObject *place, bool *has_paid);

/* Lets a request through a decorator whose limits it has paid ahead. False if it has not. */
bool request_reach_prepaid(PyObject *self, PyObject *limits, bool is_bare);

/* These are the methods that _native.pyi describes. */
PyObject *request_finish_at_once(PyObject *self, PyObject *unused);
PyObject *request_missing_headers(PyObject *self, PyObject *present);
PyObject *request_must_close(PyObject *self, void *unused);

int request_traverse(PyObject *self, visitproc visit, void *arg);
int request_clear(PyObject *self);

PyObject *pass_gate(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *begin_asgi_request(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
