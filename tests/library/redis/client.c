/* A user of the library that the tests drive: redis_client URL [one_shot] [isolated] [hour_ahead].
 *
 * Each line of input is a command with tab-separated fields, and is answered by a line of JSON. A
 * notice is a line of its own. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <tidegate.h>

enum { MOST_FIELDS = 32, MOST_THREADS = 16, MOST_ITEMS = 8, KEY_SIZE = 24 };

static const char *url;
static tidegate_store *store;

/* The linker sends the library's readings of the clock here. */
static bool hour_ahead;
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  int status = __real_clock_gettime(clock, time);
  time->tv_sec += hour_ahead && clock == CLOCK_REALTIME ? 3600 : 0;
  return status;
}

static int64_t number(const char *text) {
  return strtoll(text, NULL, 10);
}

static void print_text(const char *text) {
  putchar('"');
  for (; *text; text++)
    printf(*text == '"' || *text == '\\' || (unsigned char)*text > '~' ? "\\u%04x" : "%c",
           (unsigned char)*text);
  putchar('"');
}

static void print_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context;
  static const char *const kinds[] = {"outage", "recovered", "warning"};
  flockfile(stdout);
  printf("{\"notice\": \"%s\", \"message\": ", kinds[kind]);
  print_text(message);
  puts("}");
  funlockfile(stdout);
}

static void print_outcome(const tidegate_error *error, const tidegate_result *result,
                          int64_t started) {
  flockfile(stdout);
  printf("{\"status\": \"%s\", \"allowed\": %d, \"degraded\": %d, \"remaining\": %" PRId64
         ", \"reset_after\": %" PRId64 ", \"delay\": %" PRId64 ", \"now\": %" PRId64
         ", \"took\": %" PRId64 ", \"message\": ",
         tidegate_status_name(error->status), result->allowed, result->degraded, result->remaining,
         result->reset_after, result->delay, result->now, tidegate_steady_now() - started);
  print_text(error->message);
  puts("}");
  funlockfile(stdout);
}

static tidegate_limiter *open_limiter(const char *rule) {
  tidegate_limiter *limiter = tidegate_limiter_open(store, rule, NULL, NULL);
  if (!limiter)
    abort();
  return limiter;
}

/* OPERATION, then RULE KEY COST for each item. The last acquire can be handed back, or released. */
static void perform(char **fields, size_t count) {
  static tidegate_turn turn;
  static tidegate_permit permit;
  tidegate_item items[MOST_ITEMS];
  tidegate_call call = {.size = sizeof call,
                        .operation = (tidegate_operation)number(fields[0]),
                        .items = items,
                        .charged_at = TIDEGATE_JUST_NOW,
                        .duration = TIDEGATE_SECOND};
  if (call.operation == TIDEGATE_ACQUIRE || call.operation == TIDEGATE_HAND_BACK)
    call.turn = &turn;
  call.permit = &permit;
  for (char **item = fields + 1; item + 3 <= fields + count; item += 3)
    items[call.count++] =
        (tidegate_item){open_limiter(item[0]), item[1], strlen(item[1]), number(item[2])};
  tidegate_error error = {TIDEGATE_OK, ""};
  tidegate_result result;
  int64_t started = tidegate_steady_now();
  if (tidegate_perform(&call, &result, &error) == TIDEGATE_OK)
    error = (tidegate_error){TIDEGATE_OK, ""};
  print_outcome(&error, &result, started);
  for (size_t i = 0; i < call.count; i++)
    tidegate_limiter_close(items[i].limiter);
}

/* RULE KEYS COUNT: requests that go round the keys "0", "1" and so on. */
static void batch(char **fields) {
  size_t count = (size_t)number(fields[2]);
  char(*keys)[KEY_SIZE] = calloc(count, sizeof *keys);
  tidegate_request *requests = calloc(count, sizeof *requests);
  tidegate_result *results = calloc(count, sizeof *results);
  if (!keys || !requests || !results)
    abort();
  for (size_t i = 0; i < count; i++) {
    int length = snprintf(keys[i], KEY_SIZE, "%zu", i % (size_t)number(fields[1]));
    requests[i] = (tidegate_request){keys[i], (size_t)length, 1};
  }
  tidegate_limiter *limiter = open_limiter(fields[0]);
  tidegate_status status = tidegate_acquire_batch(limiter, requests, count, results);
  flockfile(stdout);
  printf("{\"status\": \"%s\", \"results\": [", tidegate_status_name(status));
  for (size_t i = 0; i < count; i++)
    printf("%s[%d, %d, %" PRId64 "]", i ? ", " : "", results[i].allowed, results[i].degraded,
           results[i].remaining);
  puts("]}");
  funlockfile(stdout);
  tidegate_limiter_close(limiter);
  free(keys);
  free(requests);
  free(results);
}

static struct {
  pthread_t threads[MOST_THREADS];
  size_t thread_count;
  tidegate_limiter *limiter, *global;
  int64_t keys;
  atomic_bool stopping;
  _Atomic int64_t started, allowed, denied, degraded, failed, slowest;
} load;

static void *work(void *unused) {
  (void)unused;
  while (!load.stopping) {
    char key[KEY_SIZE];
    int length = snprintf(key, sizeof key, "%" PRId64, load.started++ % load.keys);
    tidegate_item items[] = {{load.global, "global", 6, 1}, {load.limiter, key, (size_t)length, 1}};
    tidegate_result result;
    int64_t started = tidegate_steady_now();
    tidegate_status status = load.global ? tidegate_acquire_all(items, 2, &result)
                                         : tidegate_acquire_all(items + 1, 1, &result);
    int64_t took = tidegate_steady_now() - started, slowest = load.slowest;
    while (took > slowest && !atomic_compare_exchange_weak(&load.slowest, &slowest, took))
      continue;
    ++*(status            ? &load.failed
        : result.degraded ? &load.degraded
        : result.allowed  ? &load.allowed
                          : &load.denied);
    /* Calls that do not wait would leave the servers no processor. */
    if (status || result.degraded)
      usleep(500);
  }
  return NULL;
}

static void *reconnect(void *unused) {
  while (!load.stopping)
    tidegate_store_close(tidegate_store_open(url, NULL));
  return unused;
}

static void start_threads(const char *count, void *(*job)(void *)) {
  for (int64_t i = 0; i < number(count); i++)
    if (pthread_create(&load.threads[load.thread_count++], NULL, job, NULL))
      abort();
}

static void print_load(void) {
  printf("{\"allowed\": %" PRId64 ", \"denied\": %" PRId64 ", \"degraded\": %" PRId64
         ", \"failed\": %" PRId64 ", \"slowest\": %" PRId64 "}\n",
         load.allowed, load.denied, load.degraded, load.failed, load.slowest);
}

/* THREADS RULE KEYS [GLOBAL_RULE] */
static void start_load(char **fields, size_t count) {
  load.limiter = open_limiter(fields[1]);
  load.keys = number(fields[2]);
  load.global = count > 3 ? open_limiter(fields[3]) : NULL;
  start_threads(fields[0], work);
}

static void stop_load(void) {
  load.stopping = true;
  for (; load.thread_count > 0; load.thread_count--)
    pthread_join(load.threads[load.thread_count - 1], NULL);
  tidegate_limiter_close(load.limiter);
  tidegate_limiter_close(load.global);
  load.limiter = load.global = NULL;
}

/* CHILDREN CALLS RULE KEY: the parent and each child make that many calls at once. */
static void fork_and_call(char **fields) {
  tidegate_limiter *limiter = open_limiter(fields[2]);
  bool is_child = false;
  for (int64_t i = 0; i < number(fields[0]) && !is_child; i++)
    is_child = fork() == 0;
  if (is_child)
    alarm(20);
  int allowed = 0;
  for (int64_t i = 0; i < number(fields[1]); i++) {
    tidegate_result result;
    if (tidegate_acquire(limiter, fields[3], strlen(fields[3]), 1, &result) || result.degraded)
      abort();
    allowed += result.allowed;
  }
  tidegate_limiter_close(limiter);
  if (is_child) {
    tidegate_store_close(store);
    _exit(allowed);
  }
  for (int status; wait(&status) > 0; allowed += WEXITSTATUS(status))
    if (!WIFEXITED(status))
      abort();
  printf("{\"allowed\": %d}\n", allowed);
}

static void obey(char *line) {
  char *fields[MOST_FIELDS];
  size_t count = 0;
  line[strcspn(line, "\n")] = '\0';
  const char *command = strsep(&line, "\t");
  for (size_t i = 0; i < MOST_FIELDS; i++)
    fields[i] = line ? (count++, strsep(&line, "\t")) : "";
  if (strcmp(command, "perform") == 0) {
    perform(fields, count);
  } else if (strcmp(command, "batch") == 0) {
    batch(fields);
  } else if (strcmp(command, "fork") == 0) {
    fork_and_call(fields);
  } else if (strcmp(command, "stats") == 0) {
    tidegate_store_tend(store);
    tidegate_stats stats = {.size = sizeof stats};
    tidegate_store_stats(store, &stats);
    printf("{\"degraded\": %" PRIu64 ", \"unsent\": %" PRIu64 "}\n", stats.degraded, stats.unsent);
  } else {
    if (strcmp(command, "start_load") == 0)
      start_load(fields, count);
    if (strcmp(command, "start_reconnecting") == 0)
      start_threads(fields[0], reconnect);
    if (strcmp(command, "stop_load") == 0)
      stop_load();
    print_load();
  }
}

int main(int count, char **arguments) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  tidegate_store_options options = {.size = sizeof options, .notice = print_notice};
  for (int i = 2; i < count; i++) {
    options.one_shot |= strcmp(arguments[i], "one_shot") == 0;
    hour_ahead |= strcmp(arguments[i], "hour_ahead") == 0;
    options.isolated |= strcmp(arguments[i], "isolated") == 0;
  }
  tidegate_error error = {TIDEGATE_OK, ""};
  int64_t started = tidegate_steady_now();
  url = arguments[1];
  store = tidegate_store_open_with(url, &options, &error);
  print_outcome(&error, &(tidegate_result){0}, started);
  char line[4096];
  while (store && fgets(line, sizeof line, stdin))
    obey(line);
  stop_load();
  tidegate_store_close(store);
  return 0;
}
