/* What a response means for a request's charges: which attempts failed, and who pays for work that
 * was not done. */
#include <strings.h>

#include "admission/admission.h"
#include "base/exact.h"
#include "base/sized.h"

static bool is_listed(const tidegate_statuses *statuses, int status) {
  return statuses && (unsigned)status < 8 * sizeof *statuses &&
         statuses->words[status / 64] >> status % 64 & 1;
}

void tidegate_admission_note_status(tidegate_admission *self, int status, bool is_before_endpoint) {
  self->noted_status = status;
  self->is_refused |= is_before_endpoint;
  self->final = tg_all_charges(self) & ~self->pending;
  for (uint64_t left = self->unjudged & self->final; left; left &= left - 1)
    if (is_listed(tg_first_charge(self, left)->options.failures, status))
      self->listed_as_failed |= tg_lowest(left);
}

void tidegate_admission_judge(tidegate_admission *self, uint64_t charges,
                              tidegate_verdict verdict) {
  for (uint64_t left = charges & self->unjudged & self->only_failures; left; left &= left - 1)
    tg_first_charge(self, left)->view.verdict = verdict;
}

void tidegate_admission_settle(tidegate_admission *self, uint64_t charges, int64_t cost) {
  charges &= tg_all_charges(self) & ~self->refunded;
  self->settled |= charges;
  tg_admission_set_due(self, charges, tg_max(cost, 0));
}

/* ---- Judging by the response alone ---- */

static bool has_word(const char *header, const char *word) {
  return header && strcasestr(header, word);
}

static bool posted_form(const tidegate_response *response) {
  return response->request_method && strcmp(response->request_method, "POST") == 0 &&
         (has_word(response->request_content_type, "application/x-www-form-urlencoded") ||
          has_word(response->request_content_type, "multipart/form-data"));
}

/* Slashes at the end make no difference, and a router's pattern lets a final line break pass. */
static bool is_same_path(const char *encoded, const char *end, const char *path) {
  encoded += strspn(encoded, "/");
  path += strspn(path, "/");
  while (encoded < end) {
    char byte = tidegate_url_take_byte(&encoded);
    if (byte && byte == *path)
      path++;
    else if (*path || (byte != '/' && byte != '\n'))
      return false;
  }
  return !path[strspn(path, "/\n")];
}

static bool leads_back(const char *location, const char *path) {
  location = location ? location : "";
  const char *end = location + strcspn(location, "?#");
  const char *slash = location + strcspn(location, "/?#");
  if (!path || location == end)
    return path;
  if (*slash == '/' && slash[1] == '/' && (slash == location || slash[-1] == ':'))
    return is_same_path(slash + 2 + strcspn(slash + 2, "/?#"), end, path);
  const char *last = strrchr(path, '/');
  return is_same_path(location, end, *location != '/' && last ? last : path);
}

/* A site answers a wrong password with the form again, or with a redirect to it. Another redirect
 * may lead to a home page or to an error page, and a guess may be able to cause a 5xx. */
static tidegate_verdict verdict_by_response(const tidegate_response *response, int status) {
  if (status >= 500)
    return TIDEGATE_UNKNOWN;
  if (status >= 400 || response->body_reports_failure)
    return TIDEGATE_FAILURE;
  if (!posted_form(response))
    return TIDEGATE_SUCCESS;
  if (status >= 300)
    return leads_back(response->location, response->request_path) ? TIDEGATE_FAILURE
                                                                  : TIDEGATE_UNKNOWN;
  return status == 200 && has_word(response->content_type, "html") ? TIDEGATE_FAILURE
                                                                   : TIDEGATE_SUCCESS;
}

/* ---- Taking the response ---- */

static void judge(tidegate_admission *self, uint64_t bit, const tidegate_response *response,
                  int status) {
  tg_charge *charge = tg_first_charge(self, bit);
  tidegate_verdict *verdict = &charge->view.verdict;
  const tidegate_statuses *failures = charge->options.failures;
  if (*verdict == TIDEGATE_UNKNOWN && status)
    *verdict = !failures ? verdict_by_response(response, status)
               : self->listed_as_failed & bit || is_listed(failures, status) ? TIDEGATE_FAILURE
                                                                             : TIDEGATE_SUCCESS;
  if (*verdict == TIDEGATE_SUCCESS)
    tg_admission_set_due(self, bit, 0);
  else if (*verdict == TIDEGATE_FAILURE && charge->view.item.limiter->failure_counter)
    self->unrecorded_failures |= bit;
}

void tidegate_admission_respond(tidegate_admission *self, const tidegate_response *given) {
  tidegate_response response;
  tg_sized_read(&response, sizeof response, given);
  /* A denial that came after the attempt says nothing of how that went. */
  int status = self->state.is_denied ? self->noted_status : response.status;
  for (uint64_t left = self->unjudged & self->only_failures; left; left &= left - 1)
    judge(self, tg_lowest(left), &response, status);

  /* A client who leaves while it is held has still used its turn. */
  bool has_left_queue = !response.status && self->state.waited;
  self->is_refused |= response.is_before_endpoint && !self->state.is_denied && !has_left_queue;
  if (self->is_refused || status >= 500)
    tg_admission_set_due(self, self->unjudged & self->for_work & ~self->settled, 0);
  self->unjudged = 0;
  self->state.needs_response = self->state.counts_failures = false;
  self->final = tg_all_charges(self) & ~self->pending;
}
