/* Runs crash_writer under ptrace, so that the library needs no crash points of its own. */
#ifndef TESTS_CRASH_TRACER_H
#define TESTS_CRASH_TRACER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A writer that is about to open the store. `now` is its clock, or 0 for the real one. */
pid_t writer_start(const char *url, const char *rule, const char *key, int64_t cost, int64_t now,
                   int64_t charged_at);

/* The writer has two stages: opening the store, and its request. */
void writer_finish_stage(pid_t writer);

/* Each of these returns false if the stage ends first. */

/* Runs up to the instruction after the next one that changes the `size` bytes mapped at `file`. */
bool writer_run_to_change(pid_t writer, const void *file, size_t size);
/* Runs up to the next entry to a system call, or return from one. `entered`, unless NULL, gets the
 * call's number on entry, and -1 on return. */
bool writer_run_to_system_call(pid_t writer, long *entered);

#endif
