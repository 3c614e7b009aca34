/* Writing commands in the Redis protocol, and recognising errors in its replies. */
#include "base/error.h"
#include "redis/protocol/protocol.h"

static void append_header(tg_buffer *commands, char kind, size_t number) {
  char text[24];
  char *start = text + sizeof text;
  *--start = '\n';
  *--start = '\r';
  do
    *--start = (char)('0' + number % 10);
  while (number /= 10);
  *--start = kind;
  tg_buffer_append(commands, start, (size_t)(text + sizeof text - start));
}

void tg_commands_begin(tg_buffer *commands, size_t words) {
  commands->count++;
  append_header(commands, '*', words);
}

void tg_commands_word(tg_buffer *commands, const void *word, size_t length) {
  append_header(commands, '$', length);
  tg_buffer_append(commands, word, length);
  tg_buffer_append(commands, "\r\n", 2);
}

void tg_commands_add_list(tg_buffer *commands, const char *const *words) {
  size_t count = 0;
  while (words[count])
    count++;
  tg_commands_begin(commands, count);
  for (size_t i = 0; i < count; i++)
    tg_commands_word(commands, words[i], strlen(words[i]));
}

/* The first `text` in the reply's, or NULL. */
static const char *find(const tidegate_reply *reply, const char *text) {
  size_t length = strlen(text);
  for (size_t i = 0; i + length <= reply->length; i++)
    if (memcmp(reply->text + i, text, length) == 0)
      return reply->text + i;
  return NULL;
}

bool tg_reply_is_error(const tidegate_reply *reply, const char *code) {
  return reply->kind == TIDEGATE_REPLY_ERROR && reply->length >= strlen(code) &&
         memcmp(reply->text, code, strlen(code)) == 0;
}

/* An error that is not listed counts as an outage, which is the safer mistake. */
static const struct {
  const char *sign;
  const char *meaning; /* or NULL, if the server's words say it well */
} misconfigurations[] = {
    {"NOAUTH", "the server wants a password"},
    {"Protocol error: unauthenticated", "the server wants a password"},
    {"WRONGPASS", "the user name or password is wrong"},
    {"without any password configured", "the URL has a password, but the server has none"},
    {"NOPERM", NULL},
    {"The user executing the script", NULL},
    {"ACL failure in script", NULL},
    {"DENIED", "the server is in protected mode"},
    {"DB index is out of range", NULL},
    {"SELECT is not allowed", NULL},
    /* The server quotes the arguments, which for AUTH are secret. */
    {"unknown command", "the server lacks a command that is needed: check the URL's port"},
    {"syntax error", "the server is older than Redis 6.2"},
    {"cluster support disabled", "the server is not in a cluster: use redis://"},
    {"MOVED ", "the server is in a cluster: use redis+cluster://"},
    {"CROSSSLOT", NULL},
};

void tg_reply_fault(const tidegate_reply *reply, tidegate_error *fault) {
  if (reply->kind != TIDEGATE_REPLY_ERROR || reply->length == 0) {
    tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE, "the reply makes no sense");
    return;
  }
  tidegate_reply start = *reply;
  if (start.length > sizeof fault->message)
    start.length = sizeof fault->message;
  tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE, "%.*s", (int)start.length, start.text);
  for (size_t i = 0; i < sizeof misconfigurations / sizeof *misconfigurations; i++) {
    if (find(&start, misconfigurations[i].sign)) {
      fault->status = TIDEGATE_ERR_CONFIGURATION;
      if (misconfigurations[i].meaning)
        tg_error_set(fault, fault->status, "%s", misconfigurations[i].meaning);
      return;
    }
  }
}

static bool is_error_with(const tidegate_reply *reply, const char *const *signs) {
  while (reply->kind == TIDEGATE_REPLY_ERROR && *signs && !find(reply, *signs))
    signs++;
  return reply->kind == TIDEGATE_REPLY_ERROR && *signs;
}

bool tg_reply_is_by_acl(const tidegate_reply *reply) {
  return is_error_with(reply, (const char *[]){"NOPERM", "The user executing the script",
                                               "ACL failure in script", NULL});
}

/* A server that says one of these has done nothing, and may do better later. */
static const char *const passing_refusals[] = {
    "ASK ",     "TRYAGAIN",   "NOSCRIPT",    "LOADING",    "BUSY",    "OOM ",
    "READONLY", "MASTERDOWN", "CLUSTERDOWN", "NOREPLICAS", "MISCONF", "max number of clients",
    NULL};

bool tg_reply_shows_no_change(const tidegate_reply *reply) {
  tidegate_error fault = {TIDEGATE_OK, ""};
  if (reply->kind == TIDEGATE_REPLY_ERROR)
    tg_reply_fault(reply, &fault);
  return fault.status == TIDEGATE_ERR_CONFIGURATION || is_error_with(reply, passing_refusals) ||
         is_error_with(reply, (const char *[]){"REFUSED Z", "REFUSED P", NULL});
}

bool tg_reply_refuses_command(const tidegate_reply *reply) {
  return is_error_with(reply, (const char *[]){"NOPERM", "nknown command", "nknown subcommand",
                                               "command is not allowed", "not supported",
                                               "unsupported command", NULL});
}

bool tg_reply_refuses_script(const tidegate_reply *reply, tidegate_error *fault) {
  static const char *const commands[] = {"ZCOUNT", "ZADD", "ZREMRANGEBYSCORE",
                                         "ZREM",   "PTTL", "PEXPIRE"};
  for (size_t i = 0; reply->kind == TIDEGATE_REPLY_ERROR && i < sizeof commands / sizeof *commands;
       i++)
    if (find(reply, "REFUSED ") && find(reply, commands[i])) {
      tg_error_set(
          fault, TIDEGATE_ERR_CONFIGURATION,
          "the ACL refuses %s: a cap needs +zcount +zadd +zrem +zremrangebyscore +pttl +pexpire",
          commands[i]);
      return true;
    }
  tg_reply_fault(reply, fault);
  if (fault->status == TIDEGATE_ERR_CONFIGURATION || is_error_with(reply, passing_refusals) ||
      !is_error_with(reply,
                     (const char *[]){"user_script", "running script", "compiling script", NULL}))
    return false;
  fault->status = TIDEGATE_ERR_CONFIGURATION;
  return true;
}

bool tg_reply_lacks_keys(const tidegate_reply *reply) {
  bool lacks = false;
  for (size_t i = 1; reply->kind == TIDEGATE_REPLY_ARRAY && i < reply->length; i++)
    lacks |= reply->elements[i].kind == TIDEGATE_REPLY_NIL;
  return lacks && reply->elements->kind == TIDEGATE_REPLY_STRING;
}

bool tg_reply_evicts(const tidegate_reply *reply, char policy[TG_MAXMEMORY_POLICY_SIZE]) {
  static const char field[] = "\nmaxmemory_policy:";
  const char *value = reply->kind == TIDEGATE_REPLY_STRING ? find(reply, field) : NULL;
  if (!value)
    return false;
  value += strlen(field);
  size_t length = (size_t)(reply->text + reply->length - value);
  if (length >= TG_MAXMEMORY_POLICY_SIZE)
    length = TG_MAXMEMORY_POLICY_SIZE - 1;
  memcpy(policy, value, length);
  policy[length] = '\0';
  policy[strspn(policy, "abcdefghijklmnopqrstuvwxyz-")] = '\0';
  return *policy && strcmp(policy, "noeviction") != 0;
}
