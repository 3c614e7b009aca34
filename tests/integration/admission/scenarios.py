"""Requests with their statuses, and what they must be charged, for every front end to run.

Each scenario has a path of its own, and the names of its limits begin with its own name.
"""

from dataclasses import dataclass, field

LOGIN = "5/15min rolling_window; ban 1h"
QUOTA = "1000/month"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@dataclass
class Limit:
    rule: str
    header: str | None = None  # that has its key, which is otherwise the address
    failures: list | bool | None = None  # True leaves it to the response
    cost: int | None = None
    shadow: bool = False


@dataclass
class Requests:
    """Requests that are alike. The application answers those that reach it with `status`."""

    answers: list  # the status that the client gets for each, in any order if `at_once`
    status: int = 200
    at_once: bool = False
    is_refused: bool = False  # by authentication, with `status`
    headers: dict | list = field(default_factory=dict)
    location: str = ""
    body: str = ""
    says: str = ""  # "failed" or "succeeded"
    remaining: list | None = None  # as the RateLimit header has it


@dataclass
class Scenario:
    limits: list[Limit]
    requests: list[Requests]
    used: list[int]  # of each limit at the end, by the address or by `key`
    banned: bool = False
    key: str = "acme"
    needs: set = field(default_factory=set)

    def __post_init__(self):
        for limit in self.limits:
            self.needs |= {"response"} if limit.failures else set()
            self.needs |= {"python"} if limit.failures is True or limit.cost else set()
        for each in self.requests:
            self.needs |= {"concurrency"} if each.at_once else set()
            self.needs |= {"authentication"} if each.is_refused else set()
            self.needs |= {"python"} if each.says else set()


ACME = {"X-Key": "acme"}

SCENARIOS = {
    "limits_are_charged_together_or_not_at_all": Scenario(
        [Limit("9/day"), Limit("2/day", "X-Key")],
        [Requests([200, 200, 429, 429], headers=ACME)],
        used=[2, 2],
    ),
    "guesses_end_in_a_ban": Scenario(
        [Limit(LOGIN, failures=[401])],
        [Requests([200] * 7), Requests([401] * 5 + [429], 401), Requests([429])],
        used=[5],
        banned=True,
    ),
    "guesses_at_once_cannot_outrun_the_limit": Scenario(
        [Limit(LOGIN, failures=[401])],
        [Requests([401] * 5 + [429] * 3, 401, at_once=True), Requests([429], 401)],
        used=[5],
        banned=True,
    ),
    "an_office_logs_in_at_once": Scenario(
        [Limit(LOGIN, failures=[401])],
        [Requests([200] * 5 + [429], at_once=True), Requests([200])],
        used=[0],
    ),
    "an_office_logs_in_at_once_with_no_list": Scenario(
        [Limit(LOGIN, failures=True)],
        [Requests([200] * 5 + [429], at_once=True), Requests([200])],
        used=[0],
    ),
    "four_typos_and_a_double_click": Scenario(
        [Limit(LOGIN, failures=[401])],
        [Requests([401] * 4, 401), Requests([200, 429], at_once=True), Requests([200])],
        used=[4],
    ),
    "a_failing_server_under_a_list": Scenario(
        [Limit(LOGIN, failures=[401])], [Requests([500] * 6, 500), Requests([200])], used=[0]
    ),
    "a_failing_server_bans_nobody": Scenario(
        [Limit(LOGIN, failures=True)], [Requests([500] * 5 + [429] * 2, 500)], used=[5]
    ),
    "a_class_of_statuses": Scenario(
        [Limit("2/day", failures=["4xx"])],
        [Requests([302] * 3, 302), Requests([403], 403), Requests([404, 429], 404)],
        used=[2],
    ),
    "guesses_that_authentication_refuses": Scenario(
        [Limit(LOGIN, "X-Key", failures=[401])],
        [Requests([401] * 5, 401, is_refused=True, headers=ACME), Requests([429], headers=ACME)],
        used=[5],
        banned=True,
    ),
    "a_guess_that_is_redirected_elsewhere": Scenario(
        [Limit(LOGIN, failures=True)],
        [Requests([302] * 5 + [429] * 3, 302, headers=FORM, location="/signin?error=1")],
        used=[5],
    ),
    "a_guess_that_is_redirected_back": Scenario(
        [Limit(LOGIN, failures=True)],
        [Requests([302] * 5 + [429], 302, headers=FORM, location="?error=1")],
        used=[5],
        banned=True,
    ),
    "a_guess_whose_body_says_so": Scenario(
        [Limit(LOGIN, failures=True)],
        [
            Requests([200] * 6, body='{"ok": true, "error": null, "errors": []}'),
            Requests([200] * 3, body='{"ok": false}'),
            Requests([200, 200, 429], body='{"errors": ["wrong"]}'),
        ],
        used=[5],
        banned=True,
    ),
    "a_view_says_which_it_was": Scenario(
        [Limit(LOGIN, failures=[401])],
        [Requests([401] * 6, 401, says="succeeded"), Requests([200] * 5 + [429], says="failed")],
        used=[5],
        banned=True,
    ),
    "a_stranger_spends_no_quota": Scenario(
        [Limit(QUOTA, "X-Key")],
        [Requests([401] * 3, 401, is_refused=True, headers=ACME), Requests([200], headers=ACME)],
        used=[1],
    ),
    "a_stranger_spends_no_estimate": Scenario(
        [Limit(QUOTA, "X-Key", cost=1000)],
        [
            Requests([401], 401, is_refused=True, headers=ACME),
            Requests([200, 429], headers=ACME),
            Requests([401], 401, is_refused=True, headers=ACME),
        ],
        used=[1000],
    ),
    "a_stranger_spends_a_plain_limit": Scenario(
        [Limit("2/day", "X-Key")],
        [Requests([401, 401, 429], 401, is_refused=True, headers=ACME)],
        used=[2],
    ),
    "a_stranger_spends_the_quota_of_its_address": Scenario(
        [Limit("2/month")], [Requests([401, 401, 429], 401, is_refused=True)], used=[2]
    ),
    "a_server_error_spends_no_quota": Scenario(
        [Limit("2/month", "X-Key"), Limit("9/day", "X-Key")],
        [Requests([502] * 3, 502, headers=ACME), Requests([404, 404, 429], 404, headers=ACME)],
        used=[2, 5],
        needs={"response"},
    ),
    "shadows_do_not_hide_each_other": Scenario(
        [Limit("1/day", shadow=True), Limit("3/day", shadow=True), Limit("10/day")],
        [Requests([200] * 10 + [429])],
        used=[1, 3, 10],
    ),
    "headers_describe_the_end_of_the_delay": Scenario(
        [Limit("2/1200ms leaky_bucket")], [Requests([200, 200], remaining=[1, 1])], used=[]
    ),
    "a_spelling_of_authorization_is_no_new_key": Scenario(
        [Limit("2/day", "Authorization")],
        [
            Requests(answers, headers={"Authorization": value})
            for answers, value in [
                ([200], "bearer t"),
                ([200], "BEARER  t"),
                ([429], "Bearer t"),
                ([429], "beareR \t t"),
                ([200], "Bearer T"),
            ]
        ],
        used=[2],
        key="Bearer t",
    ),
    "a_second_header_is_refused": Scenario(
        [Limit("1/day", "X-Key")],
        [
            Requests([200, 429], headers=[("X-Key", "acme"), ("x-key", "acme")]),
            Requests([400], headers=[("X-Key", "acme"), ("X-Key", "other")]),
            Requests([400], headers=[("X-Key", "other"), ("X-Key", "acme")]),
        ],
        used=[1],
        needs={"raw headers"},
    ),
}


def named_limits(name):
    return [(f"{name}.{number}", limit) for number, limit in enumerate(SCENARIOS[name].limits)]
