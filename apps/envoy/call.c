/* The usual call is one admission. Refunds and checks come before it. If the call is denied, the
 * limits that were not reached are then looked at, and costs that stand regardless are charged. */
#include "envoy/call.h"

#include <openssl/sha.h>
#include <stdlib.h>

#include "common/message.h"

#define DAY (86400 * TIDEGATE_SECOND)

typedef enum stage { BEGUN, REFUNDING, CHECKING, ADMITTING, LOOKING, CHARGING, DONE } stage;

/* A descriptor. */
typedef struct part {
  const envoy_limit *limit; /* NULL if it has none */
  envoy_limiter *limiter;   /* NULL if it is unlimited too */
  tidegate_item item;       /* a cost of 0 only checks, and a negative one refunds */
  const char *label;        /* by which to show it if it is denied, or NULL */
  bool is_shadow, has_addend, has_address;

  bool is_seen, is_over, is_charged;
  tidegate_limit tightest;
  int64_t remaining, wait; /* until a retry if it is over, or else until its reset */
} part;

struct envoy_call {
  stage stage;
  bool is_denied;
  tidegate_result result; /* only its flags, and the longest `retry_after` */
  tidegate_error fault;
  char address[TIDEGATE_ADDRESS_SIZE];
  tidegate_store *store;
  tidegate_admission *admission;
  tidegate_admission_step step;
  tidegate_call call;
  uint64_t in_call; /* the parts that `call` or the admission has */
  tidegate_item items[ENVOY_MAX_DESCRIPTORS];
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
  size_t count;
  part parts[]; /* and then their keys */
};

/* Stands for the limit of a descriptor that brings its own. */
static const envoy_limit overriding = {
    .label = "override", .given_name = "", .charges_always = true};

static int64_t at_most(uint64_t number, uint32_t most) {
  return (int64_t)(number < most ? number : most);
}

/* ---- Reading the request ---- */

static bool retain_override(envoy_limiters *limiters, const char *domain,
                            const Envoy__Descriptor *given, part *made, tidegate_error *error) {
  const Envoy__Override *limit = given->limit;
  char name[TIDEGATE_MAX_NAME + 1], rule[ENVOY_RULE_SIZE];
  bool fits = envoy_extend_name(name, 0, envoy_bytes(domain));
  for (size_t i = 0; fits && i < given->n_entries; i++)
    fits = envoy_extend_name(name, i + 1, given->entries[i]->key);
  if (!fits)
    return app_fail(error, TIDEGATE_ERR_MEMORY, "a descriptor's keys are over %d bytes",
                    TIDEGATE_MAX_NAME);
  uint64_t multiplier = limit->unit_multiplier ? limit->unit_multiplier->value : 0;
  if (!envoy_unit_rule(limit->requests_per_unit, limit->unit, multiplier ? multiplier : 1, rule))
    return app_fail(error, TIDEGATE_ERR_ARGUMENT, "a descriptor's override has no unit");
  made->limit = &overriding;
  return (made->limiter = envoy_override_retain(limiters, name, rule, error)) != NULL;
}

/* Envoy's own action gives the client's address under this key. */
static bool read_address(const Envoy__Entry *entry, char address[TIDEGATE_ADDRESS_SIZE]) {
  static const char key[] = "remote_address";
  return entry->key.len == strlen(key) && memcmp(entry->key.data, key, entry->key.len) == 0 &&
         entry->value.len &&
         tidegate_address_key((const char *)entry->value.data, entry->value.len, 128, address) ==
             TIDEGATE_OK;
}

/* The store may show a key that has only addresses and what the file says. It shows a lone address
 * by itself. */
static bool may_show(const Envoy__Descriptor *given, const envoy_node *const *path) {
  for (size_t i = 0; path && i < given->n_entries; i++)
    if (!path[i]->shares_count && (!*path[i]->value || strchr(path[i]->value, '*')) &&
        (given->n_entries == 1 ||
         !read_address(given->entries[i], (char[TIDEGATE_ADDRESS_SIZE]){0})))
      return false;
  return path != NULL;
}

/* Its values, with commas between them. `path` may be NULL. Returns the end of the key. */
static char *write_key(const Envoy__Descriptor *given, const envoy_node *const *path, part *made,
                       char *key) {
  char *end = key;
  for (size_t i = 0; i < given->n_entries; i++) {
    bool is_shared = path && path[i]->shares_count;
    ProtobufCBinaryData value = is_shared ? envoy_bytes(path[i]->value) : given->entries[i]->value;
    if (i + 1 < given->n_entries) {
      end = envoy_escape(end, value, ',');
      *end++ = ',';
    } else if (value.len) {
      end = mempcpy(end, value.data, value.len);
    }
  }
  if (end - key > TIDEGATE_MAX_KEY) { /* a client may choose its length */
    unsigned char digest[SHA256_DIGEST_LENGTH];
    end = mempcpy(key, SHA256((unsigned char *)key, (size_t)(end - key), digest), sizeof digest);
  } else if (may_show(given, path)) {
    made->label = key;
  }
  made->item.key = key;
  made->item.key_length = (size_t)(end - key);
  *end = '\0';
  return end + 1;
}

static void find_address(envoy_call *self, const Envoy__Descriptor *given, part *made) {
  char address[TIDEGATE_ADDRESS_SIZE];
  for (size_t i = 0; i < given->n_entries; i++) {
    if (!read_address(given->entries[i], address))
      continue;
    if (!*self->address)
      memcpy(self->address, address, sizeof address);
    made->has_address |= strcmp(self->address, address) == 0;
  }
}

static size_t key_room(const Envoy__Descriptor *given, const envoy_node *const *path) {
  size_t room = 1;
  for (size_t i = 0; i < given->n_entries; i++)
    room += 3 * (path && path[i]->shares_count ? strlen(path[i]->value)
                                               : given->entries[i]->value.len) +
            1;
  return room;
}

static void drop_replaced(envoy_call *self) {
  uint64_t dropped = 0;
  for (const part *each = self->parts; each < self->parts + self->count; each++)
    for (size_t i = 0; each->limit && i < each->limit->replaces.count; i++)
      for (size_t j = 0; j < self->count; j++)
        if (self->parts[j].limit &&
            !strcmp(self->parts[j].limit->given_name, each->limit->replaces.items[i]))
          dropped |= UINT64_C(1) << j;
  for (; dropped; dropped &= dropped - 1)
    self->parts[__builtin_ctzll(dropped)] =
        (part){.has_address = self->parts[__builtin_ctzll(dropped)].has_address};
}

static bool check_request(const Envoy__Request *request, tidegate_error *error) {
  if (!request->domain.len || !request->n_descriptors)
    return app_fail(error, TIDEGATE_ERR_ARGUMENT, "a call needs a domain and a descriptor");
  bool fits = request->n_descriptors <= ENVOY_MAX_DESCRIPTORS;
  for (size_t i = 0; fits && i < request->n_descriptors; i++)
    fits = request->descriptors[i]->n_entries <= ENVOY_MAX_ENTRIES;
  return fits ||
         app_fail(error, TIDEGATE_ERR_MEMORY, "a call may have %d descriptors of %d entries",
                  ENVOY_MAX_DESCRIPTORS, ENVOY_MAX_ENTRIES);
}

static bool check_limit_count(const envoy_call *self, tidegate_error *error) {
  size_t count = 0;
  for (const part *each = self->parts; each < self->parts + self->count; each++)
    count += each->limiter ? tidegate_limiter_rule(each->limiter->whole)->count : 0;
  return count <= TIDEGATE_MAX_CALL_LIMITS ||
         app_fail(error, TIDEGATE_ERR_MEMORY, "a call may meet %d limits",
                  TIDEGATE_MAX_CALL_LIMITS);
}

static void read_cost(const Envoy__Request *request, const Envoy__Descriptor *given, part *made) {
  int64_t hits = given->hits_addend     ? at_most(given->hits_addend->value, UINT32_MAX)
                 : request->hits_addend ? request->hits_addend
                                        : 1;
  made->item.cost = given->is_negative_hits ? -hits : hits;
  made->has_addend = given->hits_addend || hits > 1;
}

envoy_call *envoy_call_open(envoy_limiters *limiters, const Envoy__Request *request,
                            tidegate_error *error) {
  if (!check_request(request, error))
    return NULL;
  const envoy_node *domain = envoy_find_domain(limiters->files, request->domain);
  const envoy_node *paths[ENVOY_MAX_DESCRIPTORS][ENVOY_MAX_ENTRIES];
  bool is_matched[ENVOY_MAX_DESCRIPTORS];
  size_t count = request->n_descriptors, room = 0;
  for (size_t i = 0; i < count; i++) {
    const Envoy__Descriptor *given = request->descriptors[i];
    is_matched[i] = domain && !given->limit && given->n_entries &&
                    envoy_match(domain, given, paths[i]) == given->n_entries;
    room += key_room(given, is_matched[i] ? paths[i] : NULL);
  }
  envoy_call *self = malloc(sizeof *self + count * sizeof(part) + room);
  if (!self)
    return app_fail(error, TIDEGATE_ERR_MEMORY, "out of memory");
  memset(self, 0, offsetof(envoy_call, step));
  memset(self->parts, 0, count * sizeof(part));
  self->store = limiters->store;
  self->count = count;
  char *keys = (char *)(self->parts + count);
  bool is_read = true;
  for (size_t i = 0; is_read && i < count; i++) {
    const Envoy__Descriptor *given = request->descriptors[i];
    part *made = &self->parts[i];
    if (is_matched[i] && (made->limit = paths[i][given->n_entries - 1]->limit))
      made->limiter = limiters->own[made->limit->index];
    else if (domain && given->limit)
      is_read = retain_override(limiters, domain->key, given, made, error);
    made->is_shadow = limiters->are_shadows || (made->limit && made->limit->is_shadow);
    read_cost(request, given, made);
    if (made->limiter)
      keys = write_key(given, is_matched[i] ? paths[i] : NULL, made, keys);
    if (!limiters->are_shadows)
      find_address(self, given, made);
  }
  drop_replaced(self);
  if (is_read && check_limit_count(self, error))
    return self;
  envoy_call_close(self);
  return NULL;
}

void envoy_call_close(envoy_call *self) {
  if (!self)
    return;
  tidegate_admission_close(self->admission);
  for (part *each = self->parts; each < self->parts + self->count; each++)
    if (each->limit == &overriding)
      envoy_limiter_release(each->limiter);
  free(self);
}

/* ---- Taking results ---- */

/* Takes the limit that has the least remaining, and the longest wait of any that denies. */
static void take_figures(part *self, const tidegate_limiter *limiter,
                         const tidegate_figures *figures, const tidegate_result *result) {
  const tidegate_rule *rule = tidegate_limiter_rule(limiter);
  int64_t retry_after = 0, reset_after = 0;
  self->remaining = INT64_MAX;
  for (size_t i = 0; i < rule->count; i++, figures++) {
    const tidegate_limit *limit = figures->limit ? figures->limit : &rule->limits[i];
    if (figures->denied && figures->retry_after > retry_after)
      retry_after = figures->retry_after;
    if (limit->algorithm == TIDEGATE_BAN || figures->remaining >= self->remaining)
      continue;
    self->tightest = *limit;
    self->remaining = figures->remaining;
    int64_t edge = limit->algorithm == TIDEGATE_SLIDING_WINDOW
                       ? 0
                       : tidegate_period_end(limit, figures, result);
    reset_after = edge ? edge - result->now : figures->reset_after;
  }
  self->wait = retry_after && retry_after != TIDEGATE_NEVER ? retry_after : reset_after;
  if (retry_after && (!self->wait || self->wait == TIDEGATE_NEVER))
    self->wait = self->tightest.window;
  self->is_seen = true;
}

static void take_flags(envoy_call *self, const tidegate_result *result) {
  self->result.degraded |= result->degraded;
  self->result.unavailable |= result->unavailable;
  self->result.blocked |= result->blocked;
}

static void take_call(envoy_call *self, const tidegate_result *result) {
  const tidegate_figures *figures = self->figures;
  for (uint64_t left = self->in_call; self->stage != REFUNDING && left; left &= left - 1) {
    part *each = &self->parts[__builtin_ctzll(left)];
    size_t count = tidegate_limiter_rule(each->limiter->whole)->count;
    take_figures(each, each->limiter->whole, figures, result);
    for (size_t i = 0; self->stage != CHARGING && each->item.cost >= 0 && i < count; i++)
      each->is_over |= figures[i].denied;
    each->is_charged = self->stage == CHARGING;
    figures += count;
    if (each->is_over && !each->is_shadow && self->stage == CHECKING) {
      self->is_denied = true;
      take_flags(self, result);
    }
  }
  self->result.degraded |= result->degraded;
}

static void take_admission(envoy_call *self) {
  const tidegate_admission_state *state = tidegate_admission_get_state(self->admission);
  tidegate_summary summary;
  if ((self->is_denied = state->is_denied)) {
    tidegate_admission_summarize(self->admission, 0, &summary);
    take_flags(self, &summary.result);
    self->result.retry_after = summary.result.retry_after;
  }
  size_t number = 0;
  for (uint64_t left = self->in_call; left; left &= left - 1, number++) {
    part *each = &self->parts[__builtin_ctzll(left)];
    const tidegate_charge *charge = tidegate_admission_get_charge(self->admission, number);
    if (!charge->result.now)
      continue;
    tidegate_admission_summarize(self->admission, UINT64_C(1) << number, &summary);
    take_figures(each, charge->item.limiter, summary.figures, &charge->result);
    each->is_charged = charge->outcome == TIDEGATE_ALLOWED;
    each->is_over = charge->outcome == TIDEGATE_DENIED || charge->outcome == TIDEGATE_SHADOW_DENIED;
    self->result.degraded |= charge->result.degraded;
  }
  for (part *each = self->parts; state->is_blocked && each < self->parts + self->count; each++)
    each->is_over |= each->has_address;
}

/* ---- Making calls ---- */

/* Whether the part is in the present stage's call, and at what cost. */
static bool takes_part(const envoy_call *self, const part *each, int64_t *cost) {
  *cost = each->item.cost;
  switch (self->stage) {
  case REFUNDING:
    return *cost < 0 && each->limiter->refundable;
  case CHECKING:
    *cost = !*cost;
    return each->item.cost <= 0;
  case ADMITTING:
    return *cost > 0;
  case LOOKING:
    return !each->is_seen;
  default:
    return *cost > 0 && !each->is_charged && each->has_addend && each->limit->charges_always &&
           !self->result.blocked && !self->result.unavailable;
  }
}

static size_t gather(envoy_call *self) {
  size_t count = 0;
  self->in_call = 0;
  for (size_t i = 0; i < self->count; i++) {
    const part *each = &self->parts[i];
    tidegate_item item = each->item;
    if (!each->limiter || !takes_part(self, each, &item.cost))
      continue;
    item.limiter = self->stage == REFUNDING ? each->limiter->refundable : each->limiter->whole;
    self->items[count++] = item;
    self->in_call |= UINT64_C(1) << i;
  }
  return count;
}

static bool open_admission(envoy_call *self) {
  if (!(self->admission = tidegate_admission_open(self->store, NULL, 0, &self->fault)))
    return false;
  if (*self->address)
    tidegate_admission_check_address(self->admission, self->address);
  const tidegate_item *item = self->items;
  for (uint64_t left = self->in_call; left; left &= left - 1, item++) {
    tidegate_charge_options options = {.size = sizeof options,
                                       .label = self->parts[__builtin_ctzll(left)].label};
    if (tidegate_admission_add(self->admission, item->limiter, item->key, item->key_length,
                               item->cost, &options, &self->fault) != TIDEGATE_OK)
      return false;
  }
  return true;
}

static bool take_admission_step(envoy_call *self, tidegate_task *task) {
  while (tidegate_admission_next(self->admission, &self->step))
    if (self->step.action != TIDEGATE_ACTION_DELAY) {
      task->call = self->step.call;
      task->query = self->step.query;
      return true;
    }
  take_admission(self);
  return false;
}

/* False if the stage needs nothing of the store. */
static bool begin_stage(envoy_call *self, tidegate_task *task) {
  size_t count = gather(self);
  if (self->stage == ADMITTING)
    return !self->is_denied && open_admission(self) && take_admission_step(self, task);
  if (!count)
    return false;
  bool is_peek = self->stage == CHECKING || self->stage == LOOKING;
  self->call = (tidegate_call){.size = sizeof self->call,
                               .operation = is_peek ? TIDEGATE_PEEK : TIDEGATE_ADJUST,
                               .items = self->items,
                               .count = count,
                               .charged_at = TIDEGATE_JUST_NOW,
                               .figures = self->figures};
  task->call = &self->call;
  task->query = NULL;
  return true;
}

bool envoy_call_next(envoy_call *self, tidegate_task *task) {
  if (self->stage == ADMITTING) {
    if (tidegate_admission_report(self->admission, &self->step, task->status, &task->result))
      self->fault = task->error;
    if (take_admission_step(self, task))
      return true;
  } else if (self->stage != BEGUN && task->status == TIDEGATE_OK) {
    take_call(self, &task->result);
  } else if (self->stage == CHECKING) {
    self->fault = task->error;
  }
  while (self->fault.status == TIDEGATE_OK && ++self->stage < DONE)
    if (begin_stage(self, task))
      return true;
  return false;
}

/* ---- The answer ---- */

static void describe_limit(const tidegate_limit *limit, struct envoy_status *made) {
  static const struct {
    Envoy__Unit unit;
    int64_t length;
  } units[] = {{ENVOY__UNIT__WEEK, 7 * DAY},
               {ENVOY__UNIT__DAY, DAY},
               {ENVOY__UNIT__HOUR, DAY / 24},
               {ENVOY__UNIT__MINUTE, 60 * TIDEGATE_SECOND},
               {ENVOY__UNIT__SECOND, TIDEGATE_SECOND}};
  int64_t months = limit->algorithm == TIDEGATE_CALENDAR_QUOTA ? limit->calendar.months : 0;
  int64_t count = limit->count, window = limit->window;
  if (window % TIDEGATE_SECOND) { /* Envoy has no smaller unit, so it is told the rate */
    window += TIDEGATE_SECOND - window % TIDEGATE_SECOND;
    count = (int64_t)((double)count * (double)window / (double)limit->window);
  }
  size_t at = 0;
  while (window % units[at].length)
    at++;
  made->limit.requests_per_unit = (uint32_t)at_most((uint64_t)count, UINT32_MAX);
  made->limit.unit = !months       ? units[at].unit
                     : months % 12 ? ENVOY__UNIT__MONTH
                                   : ENVOY__UNIT__YEAR;
  made->multiplier.value = (uint64_t)(!months       ? window / units[at].length
                                      : months % 12 ? months
                                                    : months / 12);
  made->limit.unit_multiplier = made->multiplier.value > 1 ? &made->multiplier : NULL;
}

/* A descriptor that comes twice is charged twice, and ratelimit tells of each charge in turn. */
static int64_t charged_later(const envoy_call *self, const part *each) {
  int64_t cost = 0;
  for (const part *later = each + 1; later < self->parts + self->count; later++)
    if (later->limiter == each->limiter && later->is_charged && !later->is_shadow &&
        later->item.key_length == each->item.key_length &&
        memcmp(later->item.key, each->item.key, each->item.key_length) == 0)
      cost += later->item.cost;
  return self->is_denied || !each->is_charged ? 0 : cost;
}

static void describe(const envoy_call *self, const part *each, struct envoy_status *made) {
  *made = (struct envoy_status){ENVOY__STATUS__INIT, ENVOY__LIMIT__INIT, ENVOY__NUMBER__INIT,
                                ENVOY__DURATION__INIT};
  bool is_undecided =
      (self->fault.status || self->result.unavailable) && each->limiter && !each->is_shadow;
  bool is_denied = is_undecided || (each->is_over && (!each->is_shadow || !each->limiter));
  made->status.code = is_denied ? ENVOY__CODE__OVER_LIMIT : ENVOY__CODE__OK;
  if (each->limit && !each->limiter)
    made->status.limit_remaining = UINT32_MAX;
  if (!each->limit || !each->limiter)
    return;
  describe_limit(
      each->is_seen ? &each->tightest : tidegate_limiter_rule(each->limiter->whole)->limits, made);
  made->limit.name = (char *)each->limit->given_name;
  made->status.current_limit = &made->limit;
  made->status.limit_remaining =
      is_denied || each->is_over
          ? 0
          : (uint32_t)at_most((uint64_t)(each->remaining + charged_later(self, each)), UINT32_MAX);
  int64_t wait = each->is_over && self->result.blocked ? self->result.retry_after : each->wait;
  made->reset.seconds =
      is_undecided
          ? 1
          : (uint64_t)at_most((uint64_t)(wait / TIDEGATE_SECOND + (wait % TIDEGATE_SECOND > 0)),
                              INT32_MAX);
  made->status.duration_until_reset = &made->reset;
}

void envoy_call_answer(const envoy_call *self, envoy_answer *answer) {
  answer->response = (Envoy__Response)ENVOY__RESPONSE__INIT;
  answer->response.n_statuses = self->count;
  answer->response.statuses = answer->statuses;
  answer->result = self->result;
  answer->result.allowed = !self->is_denied;
  answer->address = self->address;
  answer->fault = self->fault.status ? self->fault.message : NULL;
  answer->count = 0;
  for (size_t i = 0; i < self->count; i++) {
    const part *each = &self->parts[i];
    describe(self, each, &answer->parts[i]);
    answer->statuses[i] = &answer->parts[i].status;
    bool is_denied = answer->statuses[i]->code != ENVOY__CODE__OK;
    answer->result.allowed &= !is_denied;
    if (is_denied && each->wait > answer->result.retry_after)
      answer->result.retry_after = each->wait;
    if (!each->limiter)
      continue;
    answer->labels[answer->count] = each->limit->label;
    answer->outcomes[answer->count++] = is_denied         ? TIDEGATE_DENIED
                                        : each->is_over   ? TIDEGATE_SHADOW_DENIED
                                        : self->is_denied ? TIDEGATE_UNCHARGED
                                                          : TIDEGATE_ALLOWED;
  }
  answer->response.overall_code =
      answer->result.allowed ? ENVOY__CODE__OK : ENVOY__CODE__OVER_LIMIT;
}
