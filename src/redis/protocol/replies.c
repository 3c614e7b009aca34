#include "redis/protocol/replies.h"

#include <string.h>

#include "core/error.h"
#include "redis/protocol/keys.h"

/* The first `text` in the reply's, or NULL. */
static const char *find(const tidegate_reply *reply, const char *text) {
  size_t length = strlen(text);
  for (size_t i = 0; i + length <= reply->length; i++)
    if (memcmp(reply->text + i, text, length) == 0)
      return reply->text + i;
  return NULL;
}

static bool starts_with(const tidegate_reply *reply, tidegate_reply_kind kind, const char *text) {
  return reply->kind == kind && reply->length >= strlen(text) &&
         memcmp(reply->text, text, strlen(text)) == 0;
}

static bool is_array(const tidegate_reply *reply, size_t least) {
  return reply->kind == TIDEGATE_REPLY_ARRAY && reply->length >= least;
}

bool tg_reply_is_error(const tidegate_reply *reply, const char *code) {
  return starts_with(reply, TIDEGATE_REPLY_ERROR, code);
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
  static const char *const signs[] = {"NOPERM",
                                      "nknown command",
                                      "nknown subcommand",
                                      "command is not allowed",
                                      "not supported",
                                      "unsupported command",
                                      NULL};
  return is_error_with(reply, signs);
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

/* A node that is set not to give out hosts means the one by which it was reached. */
bool tg_reply_redirect(const tidegate_reply *reply, tg_location *address) {
  size_t start = reply->length;
  while (start > 0 && reply->text[start - 1] != ' ')
    start--;
  const char *text = reply->text + start;
  size_t length = reply->length - start;
  tg_location sender = *address;
  if (length > 0 && text[0] == ':' && !memchr(text + 1, ':', length - 1))
    return tg_location_set(address, sender.host, strlen(sender.host),
                           tg_number_parse(text + 1, length - 1, UINT16_MAX));
  return tg_location_parse(address, text, length, 0);
}

bool tg_reply_slot_range(const tidegate_reply *element, const tg_location *sender,
                         tg_slot_range *range) {
  if (!is_array(element, 3) || !is_array(&element->elements[2], 2))
    return false;
  const tidegate_reply *first = &element->elements[0], *last = &element->elements[1];
  const tidegate_reply *host = &element->elements[2].elements[0], *port = host + 1;
  if (first->kind != TIDEGATE_REPLY_INTEGER || last->kind != TIDEGATE_REPLY_INTEGER ||
      port->kind != TIDEGATE_REPLY_INTEGER || first->integer < 0 ||
      first->integer > last->integer || last->integer >= TG_SLOTS)
    return false;
  range->first = (size_t)first->integer;
  range->last = (size_t)last->integer;
  range->has_owner = !(starts_with(host, TIDEGATE_REPLY_STRING, "?") && host->length == 1);
  if (!range->has_owner)
    return true;
  if (host->kind == TIDEGATE_REPLY_STRING && host->length > 0)
    return tg_location_set(&range->owner, host->text, host->length, port->integer);
  return tg_location_set(&range->owner, sender->host, strlen(sender->host), port->integer);
}

bool tg_reply_primary(const tidegate_reply *reply, tg_location *address) {
  if (!is_array(reply, 2))
    return false;
  const tidegate_reply *host = &reply->elements[0], *port = host + 1;
  return host->kind == TIDEGATE_REPLY_STRING && port->kind == TIDEGATE_REPLY_STRING &&
         tg_location_set(address, host->text, host->length,
                         tg_number_parse(port->text, port->length, UINT16_MAX));
}

/* ROLE is among the commands that an ACL often withholds. */
bool tg_reply_may_be_primary(const tidegate_reply *reply) {
  return tg_reply_is_error(reply, "NOPERM") ||
         (is_array(reply, 1) && starts_with(reply->elements, TIDEGATE_REPLY_STRING, "master"));
}

bool tg_reply_lacks_keys(const tidegate_reply *reply) {
  bool lacks = false;
  for (size_t i = 1; is_array(reply, i + 1); i++)
    lacks |= reply->elements[i].kind == TIDEGATE_REPLY_NIL;
  return lacks && reply->elements->kind == TIDEGATE_REPLY_STRING;
}

bool tg_reply_evicts(const tidegate_reply *reply, char policy[TG_POLICY_SIZE]) {
  static const char field[] = "\nmaxmemory_policy:";
  const char *value = reply->kind == TIDEGATE_REPLY_STRING ? find(reply, field) : NULL;
  if (!value)
    return false;
  value += strlen(field);
  size_t length = (size_t)(reply->text + reply->length - value);
  if (length >= TG_POLICY_SIZE)
    length = TG_POLICY_SIZE - 1;
  memcpy(policy, value, length);
  policy[length] = '\0';
  policy[strspn(policy, "abcdefghijklmnopqrstuvwxyz-")] = '\0';
  return *policy && strcmp(policy, "noeviction") != 0;
}
