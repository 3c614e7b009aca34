"""What holds in every framework, for sync and async endpoints alike."""

import functools
import gc
import ipaddress
import logging
import random
import re
import time
import uuid

import pytest
from django.utils.functional import SimpleLazyObject
from werkzeug.local import LocalProxy

from python.web.kits import CLIENT, KITS, OTHER, passes_through
from support import redis_servers
from tidegate import AlgorithmType, Limiter, RateLimitExceeded, Rule
from tidegate.core.errors import UntrustedProxyError
from tidegate.limiter import SetupError


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=KITS, ids=lambda kit: kit.__name__)
def make(request, is_async, storage):
    return functools.partial(request.param, is_async, storage=storage)


def user(request):
    return request.headers.get("X-User")


def as_user(name, **headers):
    return {"headers": {"X-User": name, **headers}}


def forwarded(*values):
    return {"headers": [("X-Forwarded-For", value) for value in values]}


def test_both_answers_carry_the_headers(make, clock):
    kit = make()
    kit.route("/a", kit.limiter.limit("2/minute", name="api"))

    allowed = kit.call("/a")
    assert (allowed.status_code, allowed.text) == (200, "ok")
    assert allowed.headers["RateLimit"] == '"api";r=1;t=30'
    assert allowed.headers["RateLimit-Policy"] == '"api";q=2;w=60'
    assert allowed.headers["X-RateLimit-Limit"] == "2"
    assert allowed.headers["X-RateLimit-Remaining"] == "1"
    assert allowed.headers["X-RateLimit-Reset"] == str(int(clock.now) + 30)
    assert "Retry-After" not in allowed.headers

    kit.call("/a")
    denied = kit.call("/a")
    assert denied.status_code == 429
    assert denied.headers["Retry-After"] == "30"
    assert denied.headers["X-RateLimit-Remaining"] == "0"
    assert denied.headers["Content-Type"] == "application/problem+json"
    assert denied.json()["violated-policies"] == ["api"]
    assert kit.runs == 2

    clock.now += 30
    assert kit.statuses(2, "/a") == [200, 429]


def test_state_is_per_route_and_client_not_per_url(make):
    kit = make()
    same = kit.limiter.limit("1/minute")
    kit.route("/items/{id}", same)
    kit.route("/b", same)
    kit.route("/free")
    assert kit.call("/items/1").status_code == 200
    assert kit.call("/items/2?x=1").status_code == 429
    assert kit.call("/%69tems/3").status_code == 429
    assert kit.call("/items/1", method="POST").status_code == 429
    assert kit.call("/items/1", OTHER).status_code == 200
    assert kit.statuses(2, "/b") == [200, 429]
    assert "RateLimit" not in kit.call("/free").headers


def test_clients_learn_nothing_of_the_code_from_an_unnamed_limit(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("0/hour"))
    denied = kit.call("/a")
    (policy,) = denied.json()["violated-policies"]
    assert re.fullmatch("[0-9a-f]{12}", policy)
    assert denied.headers["RateLimit-Policy"] == f'"{policy}";q=0;w=3600'


def test_a_name_is_shared(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("2/minute", name="search"))
    kit.route("/b", kit.limiter.limit("2/minute", name="search"))
    assert [kit.call(path).status_code for path in ("/a", "/b", "/a", "/b")] == [200, 200, 429, 429]


@pytest.mark.parametrize("key_func", [None, user])
@pytest.mark.parametrize("between", [lambda function: function, passes_through])
def test_stacked_and_default_limits_are_all_or_nothing(make, key_func, between):
    kit = make(default_limits=["100/hour"])
    limit = kit.limiter.limit
    kit.route("/a", limit("20/minute", name="slow"), between, limit("2/second", key_func=key_func))
    answers = [kit.call("/a", **as_user("ann")) for _ in range(6)]
    assert [answer.status_code for answer in answers] == [200] * 2 + [429] * 4
    assert answers[0].headers["RateLimit-Policy"].count("q=") == 3
    assert answers[0].headers["X-RateLimit-Remaining"] == "1"
    assert kit.limiter.peek_sync("slow", CLIENT).remaining == 18
    assert kit.limiter.peek_sync("default", CLIENT).remaining == 98


def test_a_default_denial_does_not_charge_the_route(make):
    kit = make(default_limits="2/hour")
    view = kit.route("/a", kit.limiter.limit("5/hour"))
    kit.route("/b")
    assert kit.statuses(1, "/b") + kit.statuses(3, "/a") == [200, 200, 429, 429]
    assert kit.limiter.peek_sync(view, CLIENT).remaining == 4


def test_stacked_limits_with_one_window_stay_apart(make):
    kit = make(algorithm=AlgorithmType.FIXED_WINDOW)
    kit.route("/a", kit.limiter.limit("3/minute"), kit.limiter.limit("2/minute", key_func=user))
    assert kit.statuses(3, "/a", **as_user(CLIENT)) == [200, 200, 429]
    assert kit.statuses(2, "/a", **as_user("bob")) == [200, 429]


def test_unknown_paths_count_against_the_defaults(make):
    kit = make(default_limits=["2/hour"])
    kit.route("/a")
    assert kit.statuses(3, "/missing") == [404, 404, 429]
    assert kit.call("/missing").json()["violated-policies"] == ["default"]
    assert kit.call("/a").status_code == 429


@pytest.mark.parametrize("functions_are_async", [False, True])
def test_rule_key_and_cost_are_functions_of_the_request(make, functions_are_async):
    def shaped(function):
        async def async_function(request):
            return function(request)

        return async_function if functions_are_async else function

    plans = {"free": "2/minute", "pro": "10/minute", "staff": None}
    kit = make()
    limit = kit.limiter.limit(
        shaped(lambda request: plans[user(request)]),
        key_func=shaped(user),
        cost=shaped(lambda request: int(request.headers.get("X-Cost", 1))),
    )
    view = kit.route("/a", limit)
    assert kit.statuses(3, "/a", **as_user("free")) == [200, 200, 429]
    assert kit.call("/a", OTHER, **as_user("free")).status_code == 429
    assert kit.statuses(3, "/a", **as_user("pro", **{"X-Cost": "4"})) == [200, 200, 429]
    assert kit.statuses(12, "/a", **as_user("staff")) == [200] * 12
    assert kit.limiter.peek_sync(view, "pro", rule="10/minute").remaining == 2

    never = kit.call("/a", **as_user("pro", **{"X-Cost": "11"}))
    assert never.status_code == 429
    assert "Retry-After" not in never.headers


def test_a_missing_key_is_the_address_which_no_key_can_claim(make):
    kit = make(key_func=user)
    view = kit.route("/a", kit.limiter.limit("1/minute"))
    assert kit.statuses(2, "/a", OTHER, **as_user(CLIENT)) == [200, 429]
    assert kit.statuses(2, "/a") == [200, 429]
    assert kit.call("/a", OTHER).status_code == 200
    kit.limiter.reset_sync(view, ipaddress.ip_address(CLIENT))
    assert kit.call("/a").status_code == 200


def test_a_failing_key_function_does_not_let_the_request_in(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("5/minute", key_func=lambda request: 1 // 0))
    with pytest.raises(ZeroDivisionError):
        kit.call("/a")
    assert kit.runs == 0


def test_methods(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/minute", methods=["post"]))
    assert kit.statuses(3, "/a") == [200] * 3
    assert kit.statuses(2, "/a", method="POST") == [200, 429]


def test_exemptions(make):
    kit = make(
        default_limits=["1/hour"],
        exempt_addresses=["198.51.100.0/24", "2001:db8::1"],
        exempt_when=lambda request: user(request) == "root",
    )
    limiter = kit.limiter
    kit.route("/health", limiter.exempt)
    kit.route("/own", limiter.limit("2/hour"), limiter.exempt)
    kit.route("/staff", limiter.exempt, limiter.limit("1/hour", exempt_when=user))
    kit.route("/a", limiter.limit("1/hour", key_func=user))

    assert kit.statuses(3, "/health") == [200] * 3
    assert kit.statuses(3, "/own") == [200, 200, 429]
    assert kit.statuses(3, "/staff", **as_user("ann")) == [200] * 3
    assert kit.statuses(2, "/staff") == [200, 429]
    assert kit.statuses(3, "/a", OTHER) == [200] * 3
    assert kit.statuses(3, "/a", **as_user("root")) == [200] * 3
    assert kit.statuses(3, "/a", "2001:db8::1") == [200] * 3
    assert kit.statuses(2, "/a", "2001:db8::2") == [200, 429]
    assert kit.statuses(2, "/a", **forwarded(OTHER)) == [200, 429]


def test_a_shadow_limit_logs_and_never_denies_or_delays(make, caplog):
    kit = make()
    trial = kit.limiter.limit("2/hour leaky_bucket", shadow=True, name="trial", key_func=user)
    kit.route("/a", trial, kit.limiter.limit("4/hour"))
    with caplog.at_level(logging.WARNING, "tidegate"):
        answers = [kit.call("/a", **as_user("secret")) for _ in range(5)]
    assert [answer.status_code for answer in answers] == [200] * 4 + [429]
    assert "trial" not in answers[0].headers["RateLimit"]
    logged = [record.getMessage() for record in caplog.records if record.name == "tidegate"]
    # The second would have queued for longer than a request may be held.
    assert logged == [f"shadow limit trial would have denied a request from '{CLIENT}'"] * 3


def test_a_shadow_limiter_denies_nothing_even_if_it_is_set_up_wrongly(make, caplog):
    kit = make(shadow=True, default_limits=["1/hour"], exempt_addresses=[OTHER])
    kit.route("/a", kit.limiter.limit("1/hour", shadow=False))
    kit.route("/broken", kit.limiter.limit("1/hour", key_func=lambda request: 1 // 0))
    assert kit.statuses(3, "/a") == [200] * 3
    assert kit.call("/broken").status_code == 200
    assert kit.call("/a", "10.0.0.5", **forwarded(CLIENT)).status_code == 200
    assert "ZeroDivisionError" in caplog.text
    assert "trusted_proxies" in caplog.text


@pytest.mark.parametrize("algorithm", ["token_bucket", "fixed_window", "sliding_window"])
def test_only_failures_count(make, algorithm):
    kit = make(default_limits=["100/hour"])
    kit.route("/login", kit.limiter.limit("2/hour", algorithm=algorithm, only_failures=True))
    for _ in range(3):
        assert kit.call("/login").headers["X-RateLimit-Remaining"] == "2"
    assert kit.statuses(3, "/login", headers={"X-Status": "401"}) == [401, 401, 429]
    assert kit.call("/login").status_code == 429
    assert kit.limiter.peek_sync("default", CLIENT).remaining == 95


def test_a_function_says_what_a_failure_is(make):
    kit = make()
    kit.route("/login", kit.limiter.limit("1/hour", only_failures=lambda status: status != 302))
    assert kit.statuses(3, "/login", headers={"X-Status": "302"}) == [302] * 3
    assert kit.statuses(2, "/login") == [200, 429]


def test_peek_and_reset(make):
    kit = make()
    view = kit.route("/a", kit.limiter.limit("2/hour"), kit.limiter.limit("3/day"))
    assert kit.statuses(3, "/a", "2001:db8::1") == [200, 200, 429]
    assert not kit.limiter.peek_sync(view, "2001:db8::ffff")
    assert kit.limiter.peek_sync(view, CLIENT).remaining == 2
    kit.limiter.reset_sync(view, "2001:db8::2")
    assert kit.statuses(3, "/a", "2001:db8::1") == [200, 200, 429]
    with pytest.raises(ValueError, match="has no limit"):
        kit.limiter.peek_sync("typo", CLIENT)


@pytest.mark.parametrize("key_func", [None, user])
def test_a_custom_denial_keeps_the_headers(make, key_func):
    async def on_denied(request, denial):
        return kit.respond(f"{request.method}: wait {denial.retry_after:g}", 503)

    kit = make(on_denied=on_denied)
    kit.route("/a", kit.limiter.limit("1/minute", key_func=key_func))
    kit.call("/a")
    denied = kit.call("/a")
    assert (denied.status_code, denied.text) == (503, "GET: wait 60")
    assert denied.headers["Retry-After"] == "60"
    assert "problem" not in denied.headers["Content-Type"]


def test_a_request_is_not_held_past_its_timeout(make):
    kit = make()
    queue = kit.route("/queue", kit.limiter.limit("60/hour leaky_bucket"))
    kit.route("/block", kit.limiter.limit("1/minute", block=True))
    kit.route("/short", kit.limiter.limit("1/second", block=True, timeout=0.5))
    for path in ("/queue", "/block", "/short"):
        assert kit.statuses(2, path) == [200, 429]
    assert kit.limiter.peek_sync(queue, CLIENT).remaining == 59


@pytest.mark.parametrize(
    "options", [{"algorithm": "leaky_bucket"}, {"algorithm": "gcra", "block": True}]
)
def test_requests_wait_for_their_turn(make, options):
    kit = make(storage="memory://", default_limits=["100/day"])
    kit.route("/a", kit.limiter.limit("25/second", **options))
    began = time.monotonic()
    assert kit.statuses(3, "/a") == [200] * 3
    assert time.monotonic() - began >= 0.079
    assert kit.limiter.peek_sync("default", CLIENT).remaining == 97


def test_an_unattached_limiter_fails_loudly(make):
    kit = make(attach=False)
    kit.route("/a", kit.limiter.limit("5/minute"))
    with pytest.raises(SetupError, match=r"init_app|MIDDLEWARE"):
        kit.call("/a")
    assert kit.runs == 0


def test_a_second_app_starts_clean(make):
    for _ in range(2):
        kit = make(storage=None, default_limits=["2/hour"])
        kit.route("/a")
        assert kit.statuses(3, "/a") == [200, 200, 429]


def test_a_forged_address_gains_nothing(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/hour"))
    kit.call("/a")
    for header in ("8.8.8.8", f"8.8.8.8, {CLIENT}", f"{CLIENT}:40000, 8.8.4.4", f"9{CLIENT}"):
        headers = {"X-Forwarded-For": header, "X-Real-IP": "8.8.8.8"}
        assert kit.call("/a", headers=headers).status_code == 429


def test_an_undeclared_balancer_is_an_error(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/hour"))
    with pytest.raises(UntrustedProxyError, match="trusted_proxies"):
        kit.call("/a", "10.0.0.5", **forwarded(CLIENT))
    assert kit.runs == 0


def test_an_empty_list_says_that_there_is_no_proxy(make):
    kit = make(trusted_proxies=[])
    kit.route("/a", kit.limiter.limit("1/hour"))
    assert kit.call("/a", "10.0.0.5", **forwarded(CLIENT)).status_code == 200
    assert kit.call("/a", "10.0.0.5", **forwarded(OTHER)).status_code == 429


@pytest.mark.parametrize("proxies", [["10.0.0.0/8"], 1])
def test_a_declared_proxy_names_the_client_whatever_its_port(make, proxies):
    kit = make(trusted_proxies=proxies)
    kit.route("/a", kit.limiter.limit("1/hour"))
    assert kit.call("/a", "10.0.0.5", **forwarded(f"{CLIENT}:51234")).status_code == 200
    assert kit.call("/a", "10.0.0.6", **forwarded(f"8.8.8.8, {CLIENT}:51235")).status_code == 429
    assert kit.call("/a", "10.0.0.5", **forwarded(OTHER)).status_code == 200


def test_an_ipv6_network_is_one_client(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/hour"))
    statuses = [kit.call("/a", f"2001:db8::{n:x}").status_code for n in range(1, 6)]
    assert statuses == [200] + [429] * 4
    assert kit.call("/a", "2001:db8:0:1::1").status_code == 200


def test_no_peer_address_is_a_trusted_proxy(make):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/hour"))
    assert kit.statuses(2, "/a", None, **forwarded(CLIENT)) == [200, 429]
    assert kit.statuses(2, "/a", None, **forwarded(OTHER)) == [200, 429]
    assert kit.statuses(2, "/a", None) == [200, 429]


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with redis_servers.Server(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.mark.parametrize("on_redis", [False, True])
def test_random_traffic_agrees_with_plain_counting(make, on_redis, redis_url):
    url = f"{redis_url}?prefix={uuid.uuid4().hex}" if on_redis else "memory://"
    kit = make(storage=url, default_limits=["14/day"])
    limit = kit.limiter.limit
    kit.route("/a", limit("5/day"), limit("3/day", key_func=user))
    kit.route("/b", limit("2/day", only_failures=True))
    kit.route("/c")
    chance, used = random.Random(4), {}
    for _ in range(50):
        path, peer = chance.choice(["/a", "/b", "/c"]), chance.choice([CLIENT, OTHER])
        name, status = chance.choice(["ann", "bob", "cy"]), chance.choice([200, 400])
        counters = {("default", peer): 14}
        counters |= {"/a": {("a", peer): 5, ("a", name): 3}, "/b": {("b", peer): 2}}.get(path, {})
        fits = all(used.get(counter, 0) < most for counter, most in counters.items())
        for counter in counters:
            if fits and (counter[0], status) != ("b", 200):
                used[counter] = used.get(counter, 0) + 1
        answer = kit.call(path, peer, **as_user(name, **{"X-Status": str(status)}))
        assert answer.status_code == (status if fits else 429)


PREFLIGHT = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}


def test_a_preflight_has_an_allowance_of_its_own(make):
    kit = make(default_limits=["4/minute"], key_func=lambda request: request.headers["X-User"])
    kit.route("/a")
    for _ in range(4):
        assert kit.call("/a", method="OPTIONS", headers=PREFLIGHT).status_code != 429
        assert kit.call("/a", method="POST", **as_user("ann")).status_code == 200
    assert kit.call("/a", method="OPTIONS", headers=PREFLIGHT).status_code == 429
    assert kit.call("/a", OTHER, method="OPTIONS", headers=PREFLIGHT).status_code != 429


@pytest.mark.parametrize(
    "request_",
    [
        {"headers": {"Origin": "https://app.example"}},
        {"headers": PREFLIGHT | {"Cookie": "a=b"}},
        {"headers": PREFLIGHT | {"Authorization": "Basic x"}},
        {"headers": PREFLIGHT, "content": "password=guess"},
    ],
)
def test_any_other_options_request_is_ordinary(make, request_):
    kit = make(default_limits=["4/minute"])
    kit.route("/a")
    kit.call("/a", method="OPTIONS", **request_)
    assert kit.limiter.peek_sync("default", CLIENT).remaining == 3


def test_a_preflight_that_reaches_the_function_is_ordinary_too(make):
    kit = make()
    kit.methods = ["GET", "OPTIONS"]
    kit.route("/a", kit.limiter.limit("2/hour"))
    assert kit.statuses(2, "/a", method="OPTIONS", headers=PREFLIGHT) == [200, 200]
    assert (kit.call("/a").status_code, kit.runs) == (429, 2)


@pytest.mark.parametrize(
    "keys",
    [
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        ["k" * 70_000, "k" * 70_000 + "2"],
        ["é" * 40_000, b"k" * 70_000],
        [ipaddress.ip_address(OTHER), ipaddress.ip_address("::2")],
    ],
    ids=["uuid", "long", "wide", "address"],
)
def test_ordinary_keys(make, keys):
    kit = make()
    view = kit.route("/a", kit.limiter.limit("1/hour", key_func=lambda r: keys[int(user(r))]))
    assert kit.statuses(2, "/a", **as_user("0")) == kit.statuses(2, "/a", **as_user("1"))
    assert kit.runs == 2
    kit.limiter.reset_sync(view, keys[0])
    assert [kit.call("/a", **as_user(n)).status_code for n in "01"] == [200, 429]


@pytest.mark.parametrize(
    "key",
    [object, functools.partial(LocalProxy, object), functools.partial(SimpleLazyObject, object)],
)
def test_an_object_with_no_text_of_its_own_is_no_key(make, key):
    kit = make()
    kit.route("/a", kit.limiter.limit("1/hour", key_func=lambda request: key()))
    with pytest.raises(TypeError, match="__str__"):
        kit.call("/a")


def test_a_function_that_cannot_take_the_request_is_refused_at_once(make):
    for name in ("key_func", "exempt_when", "default_limits", "on_denied"):
        with pytest.raises(TypeError, match=r"must take \(request"):
            make(**{name: lambda: None})
    limiter = make().limiter
    for name in ("key_func", "cost", "exempt_when", "only_failures"):
        with pytest.raises(TypeError, match=f"{name} must take"):
            limiter.limit("1/hour", **{name: lambda a, b: None})


def test_headers_may_be_sent_only_with_a_denial(make):
    kit = make(headers=False)
    kit.route("/a", kit.limiter.limit("1/hour"))
    assert [name for name in kit.call("/a").headers if "ratelimit" in name] == []
    assert {"ratelimit", "retry-after"} <= set(kit.call("/a").headers)


def test_a_denial_that_is_raised_by_hand_is_a_429(make, storage):
    kit, rule = make(default_limits="9/hour"), Rule(storage, "1/hour", name="own")

    def respond(*args):
        if not (result := rule.acquire_sync("key")):
            raise RateLimitExceeded(result)
        return type(kit).respond(kit, *args)

    kit.respond = respond
    kit.route("/a")
    assert kit.call("/a").status_code == 200
    denied = kit.call("/a")
    assert (denied.status_code, denied.headers["Retry-After"]) == (429, "3600")
    assert denied.json()["violated-policies"] == ["own"]


def test_that_of_a_plain_function_is_not(make):
    kit = make()
    kit.respond = Limiter().limit("0/hour")(kit.respond)
    kit.route("/a")
    with pytest.raises(RateLimitExceeded):
        kit.call("/a")


@pytest.mark.parametrize("key_func", [None, user])
def test_a_denial_leaves_no_frames_for_the_collector(make, key_func):
    kit = make()
    kit.route("/x", kit.limiter.limit("1/hour", key_func=key_func))
    gc.collect()
    gc.disable()
    earlier = {id(each): each for each in gc.get_objects() if BaseException in type(each).__mro__}
    try:
        assert kit.statuses(3, "/x") == [200, 429, 429]
        denials = [each for each in gc.get_objects() if RateLimitExceeded in type(each).__mro__]
        assert not any(each.__traceback__ for each in denials if id(each) not in earlier)
    finally:
        gc.enable()
