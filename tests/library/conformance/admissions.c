/* The steps of a request, as a C server takes them. */
#include "library/conformance/suite.h"
#include "support/stage.h"

#define LOGIN "2/15min rolling_window; ban 1h"

static const tidegate_client client = {"203.0.113.7", "203.0.113.7"};

static tidegate_admission *open_request(void) {
  tidegate_admission *admission = tidegate_admission_open(stage.store, &client, MINUTE, NULL);
  require(admission, "the admission did not open");
  return admission;
}

static void add(tidegate_admission *admission, tidegate_limiter *limiter, const char *key,
                int64_t cost, tidegate_charge_options options) {
  options.size = sizeof options;
  assert_ok(
      tidegate_admission_add(admission, limiter, key, key ? strlen(key) : 0, cost, &options, NULL));
}

/* Takes the steps up to any sleep, and returns its length. */
static int64_t take_steps(tidegate_admission *admission) {
  int64_t sleep;
  assert_ok(tidegate_admission_perform(admission, &sleep, NULL));
  return sleep;
}

static tidegate_result result_of(const tidegate_admission *admission) {
  tidegate_summary summary;
  tidegate_admission_summarize(admission, 0, &summary);
  return summary.result;
}

static tidegate_admission *attempt(tidegate_limiter *limiter, tidegate_charge_options options) {
  tidegate_admission *admission = open_request();
  add(admission, limiter, NULL, 1, options);
  take_steps(admission);
  return admission;
}

/* Returns the result as it was before the response. */
static tidegate_result finish(tidegate_admission *admission, tidegate_response response) {
  tidegate_result result = result_of(admission);
  response.size = sizeof response;
  tidegate_admission_respond(admission, &response);
  tidegate_admission_end(admission);
  take_steps(admission);
  tidegate_admission_close(admission);
  return result;
}

static tidegate_result answer_with(tidegate_admission *admission, int status) {
  return finish(admission, (tidegate_response){.status = status});
}

static int64_t used(tidegate_limiter *limiter, const char *key) {
  return peek(limiter, key, 0).used;
}

TEST(only_failures_lead_to_a_ban) {
  tidegate_limiter *login = fresh(LOGIN);
  tidegate_statuses failures = {0};
  assert_ok(tidegate_statuses_add(&failures, "401", NULL));
  tidegate_charge_options options = {.failures = &failures};
  answer_with(attempt(login, options), 401);
  tidegate_admission *slow = attempt(login, options);
  tidegate_result brief = answer_with(attempt(login, options), 429);
  assert_true(!brief.allowed && !brief.banned);
  assert_int_equal(brief.retry_after, SECOND);
  answer_with(slow, 200);
  assert_true(answer_with(attempt(login, options), 401).allowed);
  assert_int_equal(answer_with(attempt(login, options), 429).retry_after, HOUR);
}

TEST(a_reset_forgets_the_failures) {
  tidegate_limiter *login = fresh(LOGIN);
  tidegate_charge_options options = {.only_failures = true};
  for (int i = 0; i < 2; i++)
    answer_with(attempt(login, options), 401);
  assert_ok(tidegate_reset(login, client.key, strlen(client.key)));
  for (int i = 0; i < 2; i++)
    answer_with(attempt(login, options), 500);
  assert_int_equal(answer_with(attempt(login, options), 429).retry_after, 15 * MINUTE);
}

TEST(a_form_is_judged_by_where_it_leads) {
  static const struct {
    const char *location;
    tidegate_verdict verdict;
  } cases[] = {{"/a/login", TIDEGATE_FAILURE},
               {"/a/%6cogin/?again", TIDEGATE_FAILURE},
               {"https://example.com/a/login#top", TIDEGATE_FAILURE},
               {"//example.com/a/login", TIDEGATE_FAILURE},
               {"login", TIDEGATE_FAILURE},
               {"?again", TIDEGATE_FAILURE},
               {NULL, TIDEGATE_FAILURE},
               {"/a", TIDEGATE_UNKNOWN},
               {"/a/login/done", TIDEGATE_UNKNOWN},
               {"/a/logi%", TIDEGATE_UNKNOWN},
               {"/home?from=//example.com/a/login", TIDEGATE_UNKNOWN},
               {"https://example.com", TIDEGATE_UNKNOWN},
               {"home", TIDEGATE_UNKNOWN}};
  tidegate_limiter *limiter = fresh("99/hour");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    tidegate_admission *admission =
        attempt(limiter, (tidegate_charge_options){.only_failures = true});
    tidegate_admission_respond(
        admission, &(tidegate_response){.size = sizeof(tidegate_response),
                                        .status = 303,
                                        .location = cases[i].location,
                                        .request_method = "POST",
                                        .request_content_type = "Multipart/Form-Data; boundary=x",
                                        .request_path = "/a/login"});
    assert_int_equal(tidegate_admission_get_charge(admission, 0)->verdict, cases[i].verdict);
    tidegate_admission_close(admission);
  }
}

TEST(a_shadows_ban_is_its_own) {
  tidegate_limiter_options options = {.size = sizeof options, .name = "api", .is_shadow = true};
  stage_open("");
  tidegate_limiter *trial = tidegate_limiter_open(stage.store, "1/minute; ban 1d", &options, NULL);
  for (int i = 0; i < 3; i++)
    assert_true(answer_with(attempt(trial, (tidegate_charge_options){0}), 200).allowed);
  assert_true(peek(trial, client.key, 1).banned);
  assert_true(peek(limiter_named("api", "9/hour; ban 1d"), client.key, 1).allowed);
  tidegate_limiter_close(trial);
}

TEST(an_answer_describes_the_end_of_the_delay_and_a_later_charge_has_less_time) {
  tidegate_limiter *queue = fresh("1/40s leaky_bucket burst 2"),
                   *next = limiter_for("1/30s leaky_bucket burst 9");
  acquire(queue, client.key, 1);
  acquire(next, client.key, 1);
  tidegate_admission *admission = open_request();
  add(admission, queue, NULL, 1, (tidegate_charge_options){0});
  assert_int_equal(take_steps(admission), 40 * SECOND);
  assert_int_equal(result_of(admission).remaining, 0);
  assert_int_equal(take_steps(admission), 0);
  assert_int_equal(result_of(admission).remaining, 1);
  assert_int_equal(result_of(admission).reset_after, 40 * SECOND);
  add(admission, next, NULL, 1, (tidegate_charge_options){0});
  take_steps(admission);
  assert_false(answer_with(admission, 429).allowed);
}

TEST(a_charge_that_waits_gets_its_turn) {
  stage_open_live("");
  tidegate_limiter *limiter = limiter_for("20/second gcra; 1 concurrent");
  int64_t began = tidegate_steady_now();
  for (int i = 0; i < 3; i++) {
    tidegate_admission *admission = open_request();
    add(admission, limiter, NULL, 1, (tidegate_charge_options){.waits = true});
    assert_ok(tidegate_admission_run(admission, NULL));
    assert_true(tidegate_admission_get_state(admission)->holds_permits);
    assert_true(answer_with(admission, 200).allowed);
  }
  assert_true(tidegate_steady_now() - began >= 95 * MS);
}

TEST(bad_charges_are_refused) {
  tidegate_limiter *limiter = fresh("99/hour");
  tidegate_admission *admission = tidegate_admission_open(stage.store, NULL, 0, NULL);
  tidegate_error error;
  assert_int_equal(tidegate_admission_add(admission, limiter, NULL, 0, 1, NULL, &error),
                   TIDEGATE_ERR_ARGUMENT);
  assert_contains(error.message, "no client");
  assert_int_equal(tidegate_admission_add(admission, limiter, "k", 1, -1, NULL, NULL),
                   TIDEGATE_ERR_COST);
  for (int i = 0; i < TIDEGATE_MAX_CHARGES; i++)
    add(admission, limiter, "k", 1, (tidegate_charge_options){0});
  assert_int_equal(tidegate_admission_add(admission, limiter, "k", 1, 1, NULL, NULL),
                   TIDEGATE_ERR_RULE);
  take_steps(admission);
  answer_with(admission, 200);
  assert_int_equal(used(limiter, "k"), TIDEGATE_MAX_CHARGES);
}

/* ---- Requests that overlap at random, beside plain counting ---- */

enum { IN_FLIGHT = 6, PERMITS = 4, QUOTA = 400, LATE = 40 };

typedef struct counts {
  int64_t quota, permits, late;
} counts;

typedef struct request {
  tidegate_admission *admission;
  counts own;
  bool is_settled;
} request;

static void end_request(request *self, uint64_t *seed, counts *all) {
  static const int statuses[] = {0, 200, 401, 404, 503};
  tidegate_response response = {.status = random_of(seed, statuses),
                                .is_before_endpoint = !random_below(seed, 4)};
  bool is_free = !self->is_settled && (response.is_before_endpoint || response.status >= 500);
  all->quota -= is_free ? self->own.quota : 0;
  all->permits -= self->own.permits;
  finish(self->admission, response);
  *self = (request){0};
}

TEST(random_requests_are_charged_what_the_rules_say) {
  for (uint64_t run = 0, seed = 22; run < 10; run++) {
    tidegate_limiter *quota = fresh("400/month"), *cap = limiter_for("4 concurrent");
    tidegate_limiter *late = limiter_for("40/hour rolling_window");
    request requests[IN_FLIGHT] = {0};
    counts all = {0};
    for (int step = 0; step < 200; step++, stage.now += MS) {
      request *self = &requests[random_below(&seed, IN_FLIGHT)];
      int64_t cost = 1 + random_below(&seed, 30), choice = random_below(&seed, 3);
      bool is_allowed = true;
      if (!self->admission) {
        add(self->admission = open_request(), quota, "acme", cost, (tidegate_charge_options){0});
        add(self->admission, cap, "all", 1, (tidegate_charge_options){0});
        if ((is_allowed = all.quota + cost <= QUOTA && all.permits < PERMITS))
          self->own = (counts){cost, 1, 0};
        all = (counts){all.quota + self->own.quota, all.permits + is_allowed, all.late};
      } else if (choice == 0) {
        tidegate_admission_settle(self->admission, 1, cost);
        all.quota += cost - self->own.quota;
        self->own.quota = cost;
        self->is_settled = true;
      } else if (choice == 1) {
        add(self->admission, late, NULL, 1, (tidegate_charge_options){0});
        is_allowed = all.late < LATE;
        self->own.late += is_allowed;
        all.late += is_allowed;
      } else {
        end_request(self, &seed, &all);
        continue;
      }
      take_steps(self->admission);
      assert_int_equal(result_of(self->admission).allowed, is_allowed);
      if (!is_allowed) {
        all = (counts){all.quota - self->own.quota, all.permits - self->own.permits,
                       all.late - self->own.late};
        self->own = (counts){0};
        end_request(self, &seed, &all);
      }
      assert_int_equal(used(quota, "acme"), all.quota);
      assert_int_equal(used(cap, "all"), all.permits);
      assert_int_equal(used(late, client.key), all.late);
    }
    for (size_t i = 0; i < IN_FLIGHT; i++)
      tidegate_admission_close(requests[i].admission);
  }
}

int run_admissions(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_failures_lead_to_a_ban),
      cmocka_unit_test(a_reset_forgets_the_failures),
      cmocka_unit_test(a_form_is_judged_by_where_it_leads),
      cmocka_unit_test(a_shadows_ban_is_its_own),
      cmocka_unit_test(an_answer_describes_the_end_of_the_delay_and_a_later_charge_has_less_time),
      cmocka_unit_test(a_charge_that_waits_gets_its_turn),
      cmocka_unit_test(bad_charges_are_refused),
      cmocka_unit_test(random_requests_are_charged_what_the_rules_say),
  };
  return cmocka_run_group_tests_name("admissions", tests, NULL, stage_close);
}
