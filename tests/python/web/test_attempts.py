"""What is particular to Python in judging an attempt, and in who pays for a request."""

import contextlib
import functools
import logging

import flask
import flask_login
import pytest
from fastapi import Depends, Query, Request

from python.web.kits import CLIENT, KITS, FastAPIKit, FlaskKit, passes_through
from tidegate import Limiter, RateLimitExceeded, Rule, SetupError

LOGIN = "2/hour rolling_window; ban 1d"
FORM = {"method": "POST", "data": {"password": "guess"}}


@pytest.fixture(params=KITS, ids=lambda kit: kit.__name__)
def make(request, storage):
    return functools.partial(request.param, False, storage=storage)


def used(limiter, name, key=CLIENT):
    return limiter.peek_sync(name, key).limits[0].used


def answering(kit, text, **headers):
    def respond(_, status):
        response = type(kit).respond(kit, text, status)
        for name, value in headers.items():
            response.headers[name] = value
        return response

    kit.respond = respond


@pytest.mark.parametrize(
    ("body", "headers", "failed"),
    [
        ('{"success": false}', {}, True),
        (' {"valid": false}', {}, True),
        ('{"error": {"code": 1}}', {}, True),
        ('{"ok": 0, "error": ""}', {}, False),
        ('[{"ok": false}]', {}, False),
        ('{"ok": false', {}, False),
        ("[" * 4000, {}, False),
        ('{"ok": false}'.ljust(4096), {}, True),
        ('{"ok": false}'.ljust(4097), {}, False),
        ('{"ok": false}', {"Content-Encoding": "identity"}, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_short_json_body_may_tell_of_a_failure(make, body, headers, failed):
    kit = make()
    answering(kit, body, **headers)
    kit.route("/", kit.limiter.limit(LOGIN, name="login", only_failures=True))
    assert kit.call("/").text == body
    assert used(kit.limiter, "login") == failed


def test_a_redirect_that_says_nothing_is_logged_once(make, caplog):
    kit = make()
    answering(kit, "", Location="/home")
    kit.route("/", kit.limiter.limit(LOGIN, name="login", only_failures=True))
    with caplog.at_level(logging.WARNING, "tidegate"):
        assert kit.statuses(4, "/", headers={"X-Status": "303"}, **FORM) == [303, 303, 429, 429]
    (message,) = [record.message for record in caplog.records if record.name == "tidegate"]
    assert "limiter.succeeded()" in message and message.startswith("login ")
    assert not kit.limiter.peek_sync("login", CLIENT).banned


def test_flask_login_says_that_a_login_has_succeeded(storage):
    kit = FlaskKit(False, storage=storage)
    kit.app.secret_key = "test"
    flask_login.LoginManager(kit.app).user_loader(lambda _: None)

    @kit.app.post("/login")
    @kit.limiter.limit(LOGIN, only_failures=True)
    def login():
        if flask.request.form["password"] == "right":
            flask_login.login_user(type("User", (flask_login.UserMixin,), {"id": 1})())
        return flask.redirect("/")

    assert kit.statuses(4, "/login", method="POST", data={"password": "right"}) == [302] * 4
    assert kit.statuses(3, "/login", **FORM) == [302, 302, 429]


def test_an_exception_is_a_server_error(make):
    kit = make()
    kit.respond = lambda *_: 1 / 0
    limit = kit.limiter.limit
    quota = limit("9/month", name="quota", key_func=lambda request: "acme")
    kit.route("/", limit(LOGIN, name="listed", failures=401), quota)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            kit.call("/")
    assert (used(kit.limiter, "listed"), used(kit.limiter, "quota", "acme")) == (0, 0)


def test_a_reset_forgets_the_failures_too(make):
    kit = make()
    kit.route("/", kit.limiter.limit(LOGIN, name="login", only_failures=True))
    assert kit.statuses(2, "/", headers={"X-Status": "401"}) == [401] * 2
    kit.limiter.reset_sync("login", CLIENT)
    assert kit.statuses(3, "/", headers={"X-Status": "500"}) == [500, 500, 429]
    assert not kit.limiter.peek_sync("login", CLIENT).banned


def test_a_limit_that_counts_everything_still_bans_beside_one_that_does_not(make):
    kit = make()
    limit = kit.limiter.limit
    kit.route("/", limit(LOGIN, name="all"), limit(LOGIN, name="login", only_failures=True))
    assert kit.statuses(3, "/", headers={"X-Status": "500"}) == [500, 500, 429]
    assert [kit.limiter.peek_sync(name, CLIENT).banned for name in ("all", "login")] == [
        True,
        False,
    ]


def test_a_helper_is_judged_by_the_response_unless_it_returns_false(make):
    kit = make()
    check = kit.limiter.limit("9/hour", name="check", only_failures=True)(lambda value: value)
    values = iter([True, None, False])
    kit.respond = lambda *given: (check(next(values)), type(kit).respond(kit, *given))[1]
    kit.route("/")
    counts = []
    for status in "200", "401", "200":
        kit.call("/", headers={"X-Status": status})
        counts.append(used(kit.limiter, "check"))
    assert counts == [0, 1, 2]


@pytest.mark.parametrize(
    ("beneath", "status", "cost"),
    [
        (lambda view: view, 401, 0),
        (lambda view: view, 403, 40),
        (lambda view: view, 422, 40),
        (lambda view: view, 503, 0),
        (passes_through, 403, 0),
        (passes_through, 404, 40),
    ],
)
def test_who_pays_for_what_a_view_refuses(make, beneath, status, cost):
    kit = make()
    limit = kit.limiter.limit("99/hour", name="work", key_func=lambda request: "acme", cost=40)
    kit.route("/", limit, beneath)
    answer = kit.call("/", headers={"X-Status": str(status)})
    assert answer.headers["X-RateLimit-Remaining"] == str(99 - cost)
    assert used(kit.limiter, "work", "acme") == cost


def test_a_settled_cost_stands_whatever_the_response(make):
    kit = make()
    kit.respond = lambda *given: kit.limiter.settle_sync(7) and type(kit).respond(kit, *given)
    kit.route("/", kit.limiter.limit("99/hour", name="work", key_func=lambda r: "acme", cost=40))
    kit.call("/", headers={"X-Status": "502"})
    assert used(kit.limiter, "work", "acme") == 7


@pytest.mark.parametrize(("key", "cost"), [("acme", 0), (CLIENT, 2)])
def test_an_unknown_path_spends_a_quota_only_by_address(make, key, cost):
    kit = make(default_limits="9/month", key_func=lambda request: key)
    assert kit.statuses(2, "/missing") == [404] * 2
    assert used(kit.limiter, "default", key) == cost


def test_an_invalid_request_spends_no_estimate(storage):
    kit = FastAPIKit(True, storage=storage)
    options = {"key_func": lambda r: "acme", "cost": lambda r: int(r.query_params["most"])}
    by_dependency = Depends(kit.limiter.dependency("99/month", name="work", **options))

    @kit.app.get("/decorated")
    @kit.limiter.limit("99/month", name="work", **options)
    async def decorated(prompt: str, most: int = Query(gt=0)): ...

    @kit.app.get("/dependent", dependencies=[by_dependency])
    async def dependent(request: Request, prompt: str, most: int): ...

    for target in "decorated?most=9", "decorated?prompt=a&most=-1", "dependent?most=9":
        assert kit.call(f"/{target}").status_code == 422
    assert used_by_rule(storage, "work") == 0
    assert kit.call("/decorated?prompt=a&most=9").status_code == 200
    assert used_by_rule(storage, "work") == 9


def used_by_rule(storage, name, key="acme"):
    return Rule(storage, "99/month", name=name).peek_sync(key).limits[0].used


def test_a_second_header_gains_nothing_over_the_one_that_the_app_reads(storage):
    kit = FastAPIKit(True, storage=storage)
    kit.route("/", kit.limiter.limit("1/hour", key_func=lambda request: request.headers["X-Key"]))
    assert kit.call("/", headers={"X-Key": "spent"}).status_code == 200
    assert kit.call("/", headers=[("X-Key", "spent"), ("X-Key", "new")]).status_code == 429


def test_a_block_on_a_bare_token_covers_every_spelling(make):
    kit = make(key_func=lambda request: request.headers.get("Authorization"))
    kit.route("/", kit.limiter.limit("9/hour", name="api"))
    kit.limiter.block_sync("t", 60, "api")
    values = "Bearer t", "bearer  t", "t", "Bearer u"
    statuses = [kit.call("/", headers={"Authorization": each}).status_code for each in values]
    assert statuses == [403, 403, 403, 200]


def test_a_quota_needs_a_name_and_is_told_the_one_that_keeps_its_usage(storage):
    def export(): ...

    # A limit with no name has always stored its state under the name that its headers show.
    with pytest.raises(RateLimitExceeded) as denial:
        Limiter(storage=storage).limit("0/hour")(export)()
    stored_as = denial.value.result.limits[0].name
    with pytest.raises(SetupError, match=f"needs a name=.*name='{stored_as}' keeps"):
        Limiter(storage=storage).limit("3/month")(export)
    with pytest.raises(SetupError, match=f"name='{stored_as}' keeps"):
        Limiter(storage=storage).limit(lambda: "3/month")(export)()
    with pytest.raises(SetupError, match="RateLimit header"):
        FastAPIKit(True, storage=storage).limiter.dependency("3/month")


def test_a_shadows_ban_is_not_enforced_later(storage):
    trial = Limiter(storage=storage).limit("3/minute; ban 1d", name="api", shadow=True)(print)
    for _ in range(5):
        trial(end="")
    assert Limiter(storage=storage).limit("1000/hour; ban 1d", name="api")(lambda: "ran")() == "ran"


def test_each_shadow_reports_its_own_denials(make):
    told = []
    kit = make(on_decision=lambda name, key, outcome, result: told.append((name, outcome)))
    limit = functools.partial(kit.limiter.limit, shadow=True)
    kit.route("/", limit("1/hour", name="one"), limit("3/hour", name="three"))
    assert kit.statuses(10, "/") == [200] * 10
    assert [told.count(("three", outcome)) for outcome in ("allowed", "shadow_denied")] == [3, 7]


def test_a_plain_function_fails_by_raising_or_returning_false_unless_it_says_otherwise(storage):
    limiter = Limiter(storage=storage)

    @limiter.limit("9/hour", name="check", only_failures=True)
    def check(value, says=lambda: None):
        says()
        return value()

    counts = []
    for value, says in [
        (lambda: None, lambda: None),
        (lambda: 0, lambda: None),
        (lambda: False, lambda: None),
        (lambda: 1 / 0, lambda: None),
        (lambda: 1 / 0, limiter.succeeded),
        (lambda: True, limiter.failed),
    ]:
        with contextlib.suppress(ZeroDivisionError):
            check(value, says)
        counts.append(used(limiter, "check", None))
    assert counts == [0, 0, 1, 2, 2, 3]
    with pytest.raises(SetupError, match="failed must be called from inside"):
        limiter.failed()


@pytest.mark.parametrize("failures", [[], [40], [4010], ["4x"], "401 or 403", [True], 4.5])
def test_bad_failures_are_named_at_once(storage, failures):
    with pytest.raises((TypeError, ValueError), match="failures must be"):
        FlaskKit(False, storage=storage).limiter.limit(LOGIN, failures=failures)
    with pytest.raises(TypeError, match="failures is for endpoints"):
        Limiter(storage=storage).limit(LOGIN, failures=[401])
