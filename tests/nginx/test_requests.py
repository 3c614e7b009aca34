"""What is particular to nginx in a request's way: authentication, error pages and subrequests."""

import base64
import re
import time

import pytest

from support.redis_servers import wait_until
from support.serving import receive

LOGIN = 'tidegate_limit "5/15min rolling_window; ban 1h" name=login failures=401;'
AUTH = "location = /auth { internal; tidegate_limit off; proxy_pass_request_body off; APP }"
USERS = {"users": "ann:{PLAIN}right\n", "401.html": "who are you?"}
BASIC = "auth_basic site; auth_basic_user_file users;"


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"ann:{password}".encode()).decode()}


def in_turn(site, count, *arguments, **options):
    """Gives Redis the time to hear how each request ended."""
    return [time.sleep(0.02) or site.request(*arguments, **options).status for _ in range(count)]


@pytest.mark.parametrize("page", ["", "error_page 401 /401.html;"])
def test_a_challenge_is_no_guess(nginx, store, page):
    locations = f"location / {{ {LOGIN} {BASIC} {page} APP }} location = /401.html {{ root .; }}"
    site = nginx(locations, store, files=USERS)
    for _ in range(8):
        assert in_turn(site, 1, "/") + in_turn(site, 1, "/", basic("right")) == [401, 200]
    assert in_turn(site, 7, "/", basic("wrong")) == [401] * 5 + [429] * 2
    assert site.request("/", basic("right")).headers["Retry-After"] == "3600"


@pytest.mark.parametrize(
    "location",
    [
        f"satisfy any; {BASIC} auth_request /auth; APP",
        f"{BASIC} error_page 401 = @application; APP",
    ],
    ids=["satisfy-any", "fallback"],
)
def test_a_challenge_does_not_excuse_a_guess_that_something_else_checks(nginx, location):
    site = nginx(
        f"location / {{ {LOGIN} {location} }} location @application {{ APP }} {AUTH}", files=USERS
    )
    assert site.statuses(6, "/", {"X-Auth": 401, "X-Status": 401}) == [401] * 5 + [429]


def test_a_refusal_that_another_handler_overrules_is_no_failure(nginx):
    site = nginx(
        f"location / {{ {LOGIN} satisfy any; {BASIC} auth_request /auth; APP }} {AUTH}", files=USERS
    )
    assert site.statuses(8, "/") == [200] * 8


@pytest.mark.parametrize(
    ("checks", "page", "shown"),
    [
        ("auth_request /auth; APP", "401 = @login", 302),
        ("auth_request /auth; APP", "401 =403 /401.html", 403),
        (f"{BASIC} APP", "401 =403 /401.html", 403),
        ("try_files /missing =401;", "401 =200 /401.html", 200),
    ],
    ids=["redirect", "auth_request", "auth_basic", "try_files"],
)
def test_an_error_page_hides_no_failure(nginx, store, checks, page, shown):
    site = nginx(
        f"""location / {{ {LOGIN} {checks} error_page {page}; }} {AUTH}
        location @login {{ return 302 /signin; }} location = /401.html {{ root .; }}""",
        store,
        files=USERS,
    )
    guess = basic("wrong") | {"X-Auth": 401}
    assert in_turn(site, 7, "/", guess) == [shown] * 5 + [429] * 2


def test_an_auth_subrequests_own_status_counts(nginx):
    site = nginx(
        f"location / {{ tidegate_limit 2/day failures=404; auth_request /auth; APP }} {AUTH}"
    )
    assert site.statuses(3, "/", {"X-Auth": 404}) == [500, 500, 429]


def test_a_login_page_is_not_charged_for_the_refusal_that_led_to_it(nginx):
    site = nginx(
        f"""location / {{ tidegate_limit 9/day; auth_request /auth; error_page 401 = @login; APP }}
        location @login {{ {LOGIN} APP }} {AUTH}"""
    )
    assert site.statuses(8, "/", {"X-Auth": 401}) == [200] * 8


@pytest.mark.parametrize(
    "headers", [{"X-Auth": 401}, {"X-Accel-Redirect": "/later"}], ids=["refused", "has-run"]
)
def test_a_later_denial_refunds_no_attempt_that_has_been_made(nginx, store, headers):
    site = nginx(
        f"""location / {{ tidegate_limit 3/day name=first; auth_request /auth; APP
                       error_page 401 = /later; }} {AUTH}
        location /later {{ tidegate_limit 0/day name=later; empty_gif; }}""",
        store,
    )
    answers = [site.request("/", headers).json["violated-policies"] for _ in range(4)]
    assert answers == [["later"]] * 3 + [["first"]]


def test_a_success_is_refunded_as_soon_as_its_response_begins(nginx, store):
    site = nginx(
        "location / { tidegate_limit 1/day failures=401; root .; limit_rate 1k; }",
        store,
        files={"large": "x" * 100_000},
    )
    with site.send("/large") as first:
        assert first.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: site.send("/large").recv(12) == b"HTTP/1.1 200", "the refund", 5)


def test_a_key_that_authentication_gives(nginx, store):
    site = nginx(
        f"""location / {{ auth_request /auth; auth_request_set $person $upstream_http_x_person;
            tidegate_limit 9/day name=site; tidegate_limit 2/day name=each key=$person after_auth;
            try_files /missing @application; }} location @application {{ APP }} {AUTH}""",
        store,
    )
    assert site.statuses(2, "/", {"X-Person": "ann", "X-Auth": 401}) == [401] * 2
    for person in "ann", "bob":
        assert in_turn(site, 3, "/", {"X-Person": person}) == [200, 200, 429]
    assert site.request("/", {"X-Person": "cy"}).headers["RateLimit"].startswith('"site";r=2;')


def test_a_stranger_who_hangs_up_during_authentication_spends_no_quota(nginx, store, application):
    site = nginx(
        """location / { tidegate_limit 9/month key=$arg_for; auth_request /auth/wait; APP }
        location /own { tidegate_limit 9/month key=$arg_for name=own; APP }
        location /auth { internal; APP }""",
        store,
    )
    for target, left in ("/?for=acme", 8), ("/own/wait?for=acme", 7):
        application.gate.clear()
        application.waiting.clear()
        with site.send(target):
            wait_until(lambda: application.waiting, "the request")
        wait_until(
            lambda target=target: f"{target} 499" in (site.folder / "log").read_text(), "499"
        )
        application.gate.set()
        time.sleep(0.1)
        assert site.request(target).remaining == left


def test_a_limit_in_the_target_of_auth_request_applies(nginx, store):
    site = nginx(
        """location / { tidegate_limit 9/day name=site; auth_request /auth; root .; index page; }
        location = /auth { tidegate_limit 3/day name=auth; APP }
        location /other { tidegate_limit 9/day name=site; empty_gif; }""",
        store,
        files={"page": ""},
        workers=1,
    )
    assert in_turn(site, 4, "/") == [200] * 3 + [429]
    assert site.request("/").json["violated-policies"] == ["auth"]
    assert site.logged(5)[-1][1:4] == ["429", "denied", "auth"]
    time.sleep(0.1)
    assert site.request("/other").remaining == 5


def test_failures_count_in_the_target_of_auth_request(nginx, store):
    site = nginx(
        f"location / {{ auth_request /auth; APP }} location /auth {{ {LOGIN} APP }}", store
    )
    assert in_turn(site, 7, "/") + in_turn(site, 6, "/", {"X-Auth": 401}) == (
        [200] * 7 + [401] * 5 + [429]
    )


def test_a_limit_in_an_included_page_is_charged_once_and_stops_only_that(nginx, store):
    include = '<!--# include virtual="/part" wait="yes" -->'
    site = nginx(
        "root .; ssi on; location /part { tidegate_limit 2/day; }",
        store + "default_type text/html;",
        files={"page": f"[{include}{include}]", "part": "x"},
    )
    answers = [site.request("/page") for _ in range(3)]
    assert [answer.status for answer in answers] == [200] * 3
    assert [answer.body == b"[xx]" for answer in answers] == [True, True, False]


@pytest.mark.parametrize(
    "limit", ["tidegate_policy limits.yaml;", "tidegate_limit 1/day key=$http_host;"]
)
def test_each_host_has_a_key_though_there_is_no_host_header(nginx, limit):
    """So it is on HTTP/3, which Debian 12's nginx does not have."""
    policy = "rules: [{name: host, limit: 1/day, key: 'header:Host'}]"
    site = nginx(f"location / {{ {limit} empty_gif; }}", files={"limits.yaml": policy})

    def status(host):
        with site.connect() as connection:
            connection.sendall(f"GET http://{host}/ HTTP/1.0\r\n\r\n".encode())
            return receive(connection).status

    assert [status(host) for host in ("a.example", "b.example", "a.example")] == [200, 200, 429]


def test_a_variable_hides_no_repeat_and_no_spelling(nginx):
    site = nginx(
        """location /header { tidegate_limit 1/day key=$http_x_key; empty_gif; }
        location /joined { tidegate_limit 1/day key=$host:${http_x_key}; empty_gif; }
        location /shadow { tidegate_limit 1/day key=$http_x_key shadow; empty_gif; }
        location /token { tidegate_limit 1/day key=$http_authorization; empty_gif; }
        location /cookie { tidegate_limit 1/day key=$cookie_id; empty_gif; }
        location /query { tidegate_limit 1/day key=$arg_id; empty_gif; }"""
    )
    twice = [("X-Key", "new"), ("X-Key", "spent")]
    paths = "/header", "/joined", "/shadow"
    assert [site.request(path, twice).status for path in paths] == [400, 400, 200]
    tokens = "Bearer t", "bearer  t"
    assert [site.request("/token", {"Authorization": t}).status for t in tokens] == [200, 429]
    cookies = "ID=a", "ID=b; ID=a", "ID=b", "; ".join(f"ID={n}" for n in range(5))
    assert [site.request("/cookie", {"Cookie": c}).status for c in cookies] == [200, 429, 200, 400]
    queries = "id=a&id=b", "id=b", "id=c&id=a"
    assert [site.request(f"/query?{query}").status for query in queries] == [200, 429, 429]


def test_a_cache_in_front_keeps_no_denial(nginx):
    site = nginx("")
    site.reload(
        f"""location / {{ proxy_cache pages; proxy_cache_valid any 1m; proxy_cache_key $request_uri;
                       proxy_pass http://127.0.0.1:{site.address[1]}/inner/; }}
        location /inner/ {{ tidegate_limit 1/day key=$http_x_user; empty_gif; }}""",
        "proxy_cache_path cache keys_zone=pages:1m;",
    )
    asked = ("/a", "ann"), ("/a", "ann"), ("/b", "ann"), ("/b", "bob")
    assert [site.request(path, {"X-User": user}).status for path, user in asked] == [
        200,
        200,
        429,
        200,
    ]


@pytest.mark.parametrize("page", ["", "error_page 429 /401.html;"])
def test_a_denied_upload_is_not_asked_to_continue(nginx, page):
    site = nginx(f"root .; location /up {{ tidegate_limit 0/day; {page} APP }}", files=USERS)
    with site.send("/up", {"Expect": "100-continue", "Content-Length": 9}, method="PUT") as sent:
        assert re.match(rb"HTTP/1.1 429 ", sent.recv(100))
