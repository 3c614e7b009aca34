/* tidegate's contestant. worker.py describes the tape and the commands.
 *
 *   bench_decisions TAPE MODE KIND STORE_URL
 *
 * MODE is `single`, `batch`, `processes` (single calls, from processes in place of threads),
 * `items` (two in a call), `permit` (taken and released), `peek`, `cost` (of 7), `wait` or `clock`,
 * which reads the clock in place of each decision. KIND is the rest of the rule after its rate, or
 * `calendar`.
 */
#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <tidegate.h>

enum { KEY_SIZE = 13, BATCH = 64, MOST_CHECKS = 2, COST = 7 };

typedef char tape_key[KEY_SIZE];

/* Decides each key once, and returns how many were admitted. */
typedef size_t pass_function(tidegate_limiter *limiter, tape_key *keys, size_t count);

/* The work of one thread or process. */
typedef struct job {
  pass_function *pass;
  tidegate_limiter *limiter;
  tape_key *keys;
  size_t count;
  size_t passes;
  size_t admitted;
} job;

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void require(tidegate_status status) {
  if (status != TIDEGATE_OK)
    errx(1, "%s", tidegate_status_message(status));
}

static size_t pass_single(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_result result;
    require(tidegate_acquire(limiter, keys[i], KEY_SIZE, 1, &result));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_peek(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_result result;
    require(tidegate_peek(limiter, keys[i], KEY_SIZE, 1, &result));
    if (!result.used) /* so that each key is in the store */
      require(tidegate_acquire(limiter, keys[i], KEY_SIZE, 100, &result));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_cost(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_result result;
    require(tidegate_acquire(limiter, keys[i], KEY_SIZE, COST, &result));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_wait(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_result result;
    require(tidegate_wait(limiter, keys[i], KEY_SIZE, 1, TIDEGATE_SECOND, &result));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_batch(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t first = 0; first < count; first += BATCH) {
    tidegate_request requests[BATCH];
    tidegate_result results[BATCH];
    size_t size = count - first < BATCH ? count - first : BATCH;
    for (size_t i = 0; i < size; i++)
      requests[i] = (tidegate_request){keys[first + i], KEY_SIZE, 1};
    require(tidegate_acquire_batch(limiter, requests, size, results));
    for (size_t i = 0; i < size; i++)
      admitted += results[i].allowed;
  }
  return admitted;
}

static tidegate_limiter *second;

static size_t pass_items(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_item items[] = {{limiter, keys[i], KEY_SIZE, 1}, {second, keys[i], KEY_SIZE, 1}};
    tidegate_result result;
    require(tidegate_acquire_all(items, 2, &result));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_permit(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_permit permit;
    tidegate_result result;
    require(tidegate_hold(limiter, keys[i], KEY_SIZE, 1, &permit, &result));
    require(tidegate_release(limiter, keys[i], KEY_SIZE, &permit));
    admitted += result.allowed;
  }
  return admitted;
}

static size_t pass_clock(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  (void)limiter;
  (void)keys;
  for (size_t i = 0; i < count; i++)
    nanoseconds();
  return 0;
}

static void *run_job(void *argument) {
  job *work = argument;
  size_t admitted = 0;
  for (size_t i = 0; i < work->passes; i++)
    admitted += work->pass(work->limiter, work->keys, work->count);
  work->admitted = admitted;
  return NULL;
}

static void run_threads(job *jobs, size_t count) {
  pthread_t threads[MOST_CHECKS];
  for (size_t i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, run_job, &jobs[i]) != 0)
      errx(1, "cannot start a thread");
  for (size_t i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
}

static void run_processes(job *jobs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    pid_t child = fork();
    if (child < 0)
      err(1, "fork");
    if (child == 0) {
      run_job(&jobs[i]);
      _exit(0);
    }
  }
  for (int status; wait(&status) > 0;)
    if (status != 0)
      errx(1, "a child failed");
}

/* Splits the keys of `whole` among `count` jobs. */
static void time_jobs(job whole, size_t count, bool processes) {
  size_t size = count * sizeof(job);
  job *jobs = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (jobs == MAP_FAILED)
    err(1, "mmap");
  for (size_t i = 0; i < count; i++) {
    jobs[i] = whole;
    jobs[i].count = whole.count / count;
    jobs[i].keys += i * jobs[i].count;
  }
  int64_t start = nanoseconds();
  (processes ? run_processes : run_threads)(jobs, count);
  int64_t elapsed = nanoseconds() - start;
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++)
    admitted += jobs[i].admitted;
  printf("%zu %" PRId64 "\n", admitted, elapsed);
  munmap(jobs, size);
}

static int ascending(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

static void time_each_call(tidegate_limiter *limiter, tape_key *keys, size_t count) {
  int64_t *times = malloc(count * sizeof *times);
  if (!times)
    err(1, "malloc");
  size_t admitted = 0;
  for (size_t i = 0; i < count; i++) {
    int64_t start = nanoseconds();
    admitted += pass_single(limiter, &keys[i], 1);
    times[i] = nanoseconds() - start;
  }
  qsort(times, count, sizeof *times, ascending);
  printf("%zu %" PRId64 " %" PRId64 "\n", admitted, times[count - 1 - count / 10000],
         times[count - 1]);
  free(times);
}

static tidegate_limiter *open_limiter(const char *url, const char *algorithm, size_t count,
                                      size_t milliseconds) {
  /* Only GCRA's burst is not the count by default. */
  char rule[TIDEGATE_RULE_TEXT_SIZE];
  snprintf(rule, sizeof rule,
           strcmp(algorithm, "gcra") == 0 ? "%1$zu/%2$zums %3$s burst %1$zu" : "%zu/%zums %s",
           count, milliseconds, algorithm);
  if (strcmp(algorithm, "calendar") == 0)
    snprintf(rule, sizeof rule, "%zu/month", count);
  if (strcmp(algorithm, "concurrent") == 0)
    snprintf(rule, sizeof rule, "8 concurrent");
  tidegate_error error;
  tidegate_store_options options = {.size = sizeof options, .isolated = true};
  tidegate_store *store = tidegate_store_open_with(url, &options, &error);
  tidegate_limiter *limiter = store ? tidegate_limiter_open(store, rule, NULL, &error) : NULL;
  if (!limiter || !(second = tidegate_limiter_open(store, "1000000/366d", NULL, &error)))
    errx(1, "%s", error.message);
  tidegate_store_close(store);
  return limiter;
}

static tape_key *read_tape(const char *path, size_t *count) {
  struct stat status;
  FILE *file = fopen(path, "rb");
  if (!file || fstat(fileno(file), &status) != 0)
    err(1, "%s", path);
  *count = (size_t)status.st_size / KEY_SIZE;
  tape_key *keys = malloc(*count * KEY_SIZE);
  if (!keys || fread(keys, KEY_SIZE, *count, file) != *count)
    err(1, "%s", path);
  fclose(file);
  return keys;
}

int main(int argc, char **argv) {
  if (argc != 5)
    errx(2, "usage: TAPE MODE KIND STORE_URL");
  const char *mode = argv[2];
  pass_function *pass = strcmp(mode, "batch") == 0    ? pass_batch
                        : strcmp(mode, "clock") == 0  ? pass_clock
                        : strcmp(mode, "peek") == 0   ? pass_peek
                        : strcmp(mode, "cost") == 0   ? pass_cost
                        : strcmp(mode, "wait") == 0   ? pass_wait
                        : strcmp(mode, "items") == 0  ? pass_items
                        : strcmp(mode, "permit") == 0 ? pass_permit
                                                      : pass_single;
  size_t length;
  tape_key *keys = read_tape(argv[1], &length);
  tidegate_limiter *limiter = NULL;
  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("0");

  for (char line[128]; fgets(line, sizeof line, stdin);) {
    char *rest = line + strcspn(line, " ");
    size_t numbers[4];
    for (size_t i = 0; i < 4; i++)
      numbers[i] = strtoul(rest, &rest, 10);
    size_t first = numbers[0], count = numbers[1], passes = numbers[2], threads = numbers[3];
    bool runnable = limiter && count > 0 && first + count <= length;

    if (strncmp(line, "open ", 5) == 0 && !limiter) {
      limiter =
          open_limiter(argv[4], argv[3], numbers[0] * (pass == pass_cost ? COST : 1), numbers[1]);
      puts("0");
    } else if (strncmp(line, "time ", 5) == 0 && runnable && threads >= 1 &&
               threads <= MOST_CHECKS) {
      time_jobs((job){pass, limiter, keys + first, count, passes, 0}, threads,
                strcmp(mode, "processes") == 0);
    } else if (strncmp(line, "tail ", 5) == 0 && runnable) {
      time_each_call(limiter, keys + first, count);
    } else {
      errx(2, "not a valid command: %s", line);
    }
  }
  tidegate_limiter_close(limiter);
  tidegate_limiter_close(second);
  free(keys);
}
