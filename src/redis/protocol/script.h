/* A run of the script in ../lua, which makes one or more calls, and its reply. */
#ifndef TG_REDIS_SCRIPT_H
#define TG_REDIS_SCRIPT_H

#include "redis/backend.h"

#define TG_SERVER_CLOCK (-1)
#define TG_LATE (-2)

/* All zeros, but for `redis`, has no calls. */
typedef struct tg_script {
  const tg_redis *redis;
  bool is_bare;      /* keys have only their present names */
  bool is_for_notes; /* it is lua/notes.lua, and notes/run.c has written the rest */
  tg_buffer keys, calls;
} tg_script;

typedef enum tg_intent {
  TG_TRY,    /* change nothing, except by a strike */
  TG_COMMIT, /* carry out the decision */
  TG_UNDO    /* refund an ACQUIRE that was committed */
} tg_intent;

/* What the script says of a rolling window, in place of its records. */
typedef unsigned char tg_summary[10 * TG_RECORD_SIZE];

/* For calendar quotas: the time as far as it is known, and any that the script has asked about. */
typedef struct tg_instants {
  int64_t likely, wanted;
} tg_instants;

/* Some of a plan's checks, whose keys are in one slot. */
typedef struct tg_call {
  tg_plan *plan;
  const tg_key *keys; /* one for each of the plan's checks */
  tg_summary *summaries;
  uint64_t members; /* a bit for each */
  tg_intent intent;
  tg_instants instants;
  int64_t charged_at; /* for TG_UNDO */
  int64_t deadline;   /* by the server's clock, after which it must change nothing. Or 0 */
} tg_call;

/* What the script is told of a check, and of a change, whose numbers lua/change.lua names. */
typedef struct tg_arguments {
  uint8_t action;
  int64_t numbers[6];
} tg_arguments;
#define TG_CHANGE_NUMBERS 10
tg_arguments tg_arguments_of_check(const tg_call *call, const tg_check *check);
void tg_arguments_of_change(const tg_change *change, int64_t numbers[TG_CHANGE_NUMBERS]);

/* Adds to a script's `keys` or `calls`. */
void tg_script_add_word(tg_buffer *words, const void *bytes, size_t length);

void tg_script_add_call(tg_script *script, const tg_call *call);
/* `clock` says whether `now` is the caller's, or only an estimate of the server's. */
void tg_script_add_change(tg_script *script, const tg_change *change, const tg_clock *clock,
                          int64_t now);
/* A call that changes nothing, and succeeds where a decision on a key with that tag would. */
void tg_script_add_probe(tg_script *script, uint16_t tag);

/* Adds the commands of a first visit, which need one reply, or with `checks_sharding`, three. The
 * first has INFO's text. The second lists some keys that the script wrote, if the address routes
 * them all to the script's server, and the third means nothing. */
void tg_script_write_inspection(tg_script *script, tg_buffer *commands, uint16_t tag,
                                bool checks_sharding);

/* Adds the command, and leaves the script with no calls. */
void tg_script_write(tg_script *script, tg_buffer *commands, bool with_text);

/* The part of a reply that is still to be read. */
typedef struct tg_script_reply {
  const char *bytes;
  size_t length;
} tg_script_reply;

typedef struct tg_script_outcome {
  int64_t now;
  /* Unless it is -1, nothing was done: it was TG_LATE, or lacked this instant's period. */
  int64_t wanted;
  int64_t left_out; /* not 0 if some of a change was, or a turn was not handed back */
} tg_script_outcome;

/* These read the calls' replies in order, and are false for one that is not the script's. Except to
 * undo, the first sets each member's `before` and records. The rest have only an outcome. */
bool tg_script_read_call(tg_script_reply *reply, const tg_call *call, tg_script_outcome *outcome);
bool tg_script_read_outcome(tg_script_reply *reply, tg_script_outcome *outcome);

#endif
