/* Opening a command's store, and saying why that fails. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/store.h"

/* An outage that fails the call is in the call's error too, so its notice waits for the outcome. */
static tidegate_error outage;

static void hold_outage(void *context, tidegate_notice kind, const char *message) {
  if (kind == TIDEGATE_NOTICE_OUTAGE)
    snprintf(outage.message, sizeof outage.message, "%s", message);
  else
    app_store_notice(context, kind, message);
}

/* Each user has their own shared://NAME. Only root can see that another has one. */
static bool explain_missing(const char *url, bool insists) {
  const char *name = url + strlen("shared://");
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, "/dev/shm/tidegate-*/%.*s", (int)strcspn(name, "?"), name);
  glob_t found = {0};
  bool is_anothers = *name != '/' && glob(pattern, 0, NULL, &found) == 0;
  if (is_anothers)
    app_say("%s belongs to another user: run this as them, or give --store shared://%s", url,
            found.gl_pathv[0]);
  else if (insists)
    app_say("there is no store %s%s", url, *name == '/' ? "" : " of this user's");
  globfree(&found);
  return is_anothers || insists;
}

/* A file that root makes in a service's directory is one that the service cannot open. */
static bool is_in_anothers_directory(const char *url) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s", (int)strcspn(url + strlen("shared://"), "?"),
           url + strlen("shared://"));
  char *slash = strrchr(path, '/');
  if (slash)
    *slash = '\0';
  struct stat about;
  return slash && geteuid() == 0 && stat(path, &about) == 0 && about.st_uid != 0;
}

bool cli_target_open_store(cli_target *target, const char *url) {
  tidegate_store_options options = {.size = sizeof options,
                                    .notice = target->long_lived ? app_store_notice : hold_outage,
                                    .one_shot = !target->long_lived,
                                    .must_exist = target->need != CLI_MAKES_STORE};
  tidegate_error error;
  target->store = tidegate_store_open_with(url, &options, &error);
  if (!target->store && error.status == TIDEGATE_ERR_MISSING) {
    bool is_for_service =
        target->need == CLI_MAKES_OWN_STORE && (target->config || is_in_anothers_directory(url));
    if (explain_missing(url, target->need == CLI_NEEDS_STORE || is_for_service))
      return false;
    options.must_exist = false;
    options.isolated = target->need == CLI_TAKES_AS_EMPTY;
    target->store = tidegate_store_open_with(url, &options, &error);
  }
  if (target->store)
    return true;
  if (error.status != TIDEGATE_ERR_UNSUPPORTED || cli_become_full())
    app_say("%s", error.message);
  return false;
}

bool cli_target_is_private(const cli_target *target) {
  return strncasecmp(tidegate_store_url(target->store), "memory:", strlen("memory:")) == 0;
}

void cli_say_failure(const tidegate_error *error) {
  app_say("%s%s", error->message,
          error->status == TIDEGATE_ERR_PERMIT   ? ": use 'tidegate run'"
          : error->status == TIDEGATE_ERR_REFUND ? ": give --charged-at"
                                                 : "");
}

bool cli_target_perform(const cli_target *target, tidegate_call call, tidegate_result *result) {
  call.size = sizeof call;
  if (!call.items) {
    call.items = &target->item;
    call.count = 1;
  }
  tidegate_error error;
  bool done = tidegate_perform(&call, result, &error) == TIDEGATE_OK;
  if (!done)
    cli_say_failure(&error);
  else if (outage.message[0])
    app_say("%s", outage.message);
  outage.message[0] = '\0';
  return done;
}
