"""What /check decides."""

import random
import time
import urllib.parse
from pathlib import Path

import pytest

from support.redis_servers import wait_until
from support.serving import TOKEN, forwarded, receive


def rule(name="r", limit="1/day", **fields):
    return {"name": name, "limit": limit, **fields}


def met(server, *arguments, **options):
    """The rules that a request meets, if each has the limit 0/day."""
    answer = server.check(*arguments, **options)
    return set() if answer.status == 200 else set(answer.json["violated-policies"])


def test_a_limit_alone_is_enough(serve):
    server = serve(None, "--limit", "3/hour")
    answers = [server.request("/check") for _ in range(4)]
    assert [(a.status, a.remaining) for a in answers] == [(200, 2), (200, 1), (200, 0), (429, 0)]
    assert answers[0].body == b""
    assert answers[0].headers["RateLimit-Policy"] == '"default";q=3;w=3600'
    denial = answers[3]
    assert 1140 <= int(denial.headers["Retry-After"]) <= 1200
    assert denial.headers["Content-Type"] == "application/problem+json"
    assert denial.json["violated-policies"] == ["default"]
    assert server.allowed(4, client="203.0.113.8") == 3


def test_any_method_is_checked_on_one_connection(serve):
    server = serve([rule(limit="5/day")])
    with server.connect() as connection:
        for left, method in enumerate(["GET", "POST", "PUT", "OPTIONS", "PURGE"]):
            server.send("/check", method=method, body=b"x" * left, connection=connection)
            assert receive(connection).remaining == 4 - left


def test_a_request_that_can_never_fit_has_no_retry_after(serve):
    denial = serve([rule(limit="0/day")]).check()
    assert denial.status == 429
    assert "Retry-After" not in denial.headers


def test_rules_apply_all_or_nothing(serve):
    server = serve([rule("all", "5/day"), rule("login", "2/day", match={"path": "/login"})])
    assert server.allowed(10, "/login") == 2
    assert server.allowed(10, "/other") == 3


def test_matching_on_method_host_and_header(serve):
    matches = {
        "get": {"method": "get"},
        "write": {"method": ["PUT", "POST"]},
        "host": {"host": ["Shop.example", "[::1]"]},
        "below": {"host": "*.shop.example"},
        "tier": {"header": {"X-Tier": "free"}},
        "present": {"header": "X-Debug"},
        "both": {"method": "DELETE", "header": ["X-Debug", "X-Tier: paid"]},
    }
    server = serve([rule(name, "0/day", match=match) for name, match in matches.items()])
    for method, rules in {"GET": {"get"}, "HEAD": {"get"}, "post": {"write"}, "X": set()}.items():
        assert met(server, method=method) == rules
    for host in ["shop.example", "SHOP.example:8443", "shop.example.", "[::1]:80"]:
        assert met(server, method="X", host=host) == {"host"}
    assert met(server, method="X", host="a.b.shop.example:1") == {"below"}
    assert met(server, method="X", host="workshop.example") == set()
    assert met(server, "/", [("x-tier", "paid"), ("X_Tier", "Free")], method="X") == {"tier"}
    assert met(server, "/", {"X-Debug": "", "X-Tier": "paid"}, method="X") == {"present"}
    assert met(server, "/", {"X-Debug": 1, "X-Tier": "paid"}, method="DELETE") == {
        "present",
        "both",
    }


PATHS = {
    "login": "/login /login/ //login /a/../login /%6cogin /login?x=1 /./login/. /../login /LOGIN "
    "/%2flogin /a/%2e%2E/login /login;jsessionid=1 /a/..;/login /\\login /login#x /login#/x "
    "/a%2fb/../login /login//.. /login;%2fx http://example.com/login",
    "api": "/api /api/ /api/a/b //api//a /x/../api/a /%61pi/a /api/search/..%2f..%2fx",
    "root": "/ // /?x /. http://example.com",
    "accent": "/caf%C3%A9 /café",
    None: "/logins /login/x /x/login /apis /x/api /x?/login /%256cogin /login%00 /login%3fx /% *",
}


def test_path_spellings(serve):
    paths = {"login": "/login", "api": "/api/*", "root": "/", "accent": "/caf%c3%a9/"}
    server = serve([rule(name, "0/day", match={"path": path}) for name, path in paths.items()])
    for name, targets in PATHS.items():
        for target in targets.split():
            rules = met(server, target)
            assert name in rules if name else not rules, target
    assert met(server, "/" + "x/../" * 5000 + "login") >= {"login"}


def test_random_spellings_of_a_path_all_match(serve):
    server = serve([rule(limit="0/day", match={"path": "/user/login"})])
    chance = random.Random(1)

    def spell(segment):
        letters = (chance.choice([c, c.upper(), f"%{ord(c):02x}"]) for c in segment)
        noise = chance.choices(["/", "/.", "/x/..", "/%2e", "/x/y/../%2E."], k=chance.randrange(3))
        return "".join([*noise, "/", *letters, chance.choice(["", "", ";a=b"])])

    for _ in range(200):
        target = spell("user") + spell("login") + chance.choice(["", "/", "?a=/..", "/."])
        assert met(server, target) == {"r"}, target


def test_one_allowance_for_a_route_unless_the_path_is_the_key(serve):
    server = serve(
        [
            rule("a", match={"path": "/items/*"}),
            rule("b", match={"path": "/pages/*"}, key="path"),
        ]
    )
    assert [server.allowed(1, path) for path in ["/items/1", "/items/2"]] == [1, 0]
    assert [server.allowed(1, p) for p in ["/pages/1", "/pages/2", "//pages/%31/?x"]] == [1, 1, 0]


def test_a_global_key_is_shared(serve):
    server = serve([rule(key="global")])
    assert [server.allowed(1, client=f"203.0.113.{n}") for n in (1, 2)] == [1, 0]


def test_a_missing_or_empty_header_is_limited_by_address(serve):
    server = serve([rule(limit="3/day", key="header:X-Api-Key")])
    assert server.allowed(1) == 1
    assert server.allowed(1, "/", {"X-Api-Key": ""}) == 1
    assert server.check("/", [("X-Api-Key", "a"), ("X_Api_Key", "b")]).status == 400
    assert server.allowed(5) == 1
    assert server.allowed(5, client="203.0.113.8") == 3
    assert server.allowed(5, "/", {"x-api-key": "a  "}) == 3
    assert server.allowed(5, "/", {"X-Api-Key": "a"}, client="203.0.113.9") == 0


def test_blanks_and_joined_headers_escape_no_rule(serve):
    matches = {"tier": {"header": {"X-Tier": "free"}}, "host": {"host": "a.example"}}
    server = serve([rule(name, "0/day", match=match) for name, match in matches.items()])
    for form in ["{} ", "{}\t", "{},other", "other, {}", "x, {} ,y"]:
        headers, host = {"X-Tier": form.format("free")}, form.format("a.example")
        assert met(server, "/", headers, host=host) == {"tier", "host"}, form
    assert met(server, "/", {"X-Tier": "fre,freer,"}, host="a.exampl,a.examples,") == set()


def test_a_call_needs_every_part_of_a_key(serve):
    server = serve([rule(key=["ip", "path"])])
    assert server.allowed(1, "/a") == 1
    assert server.call("peek", key="203.0.113.7,/a").json["remaining"] == 0
    answer = server.call("peek", key="203.0.113.7")
    assert answer.status == 400
    assert "each of its parts" in answer.json["detail"]


def test_a_header_cannot_reach_the_allowance_of_an_address(serve):
    server = serve([rule(key="header:K", overrides={"ip:203.0.113.7": "2/day"})])
    for value in ["203.0.113.7", "ip:203.0.113.7", "\\ip:203.0.113.7"]:
        assert server.allowed(3, "/", {"K": value}, client="198.51.100.1") == 1
    assert server.allowed(3) == 2


def test_cookie_keys(serve):
    server = serve([rule(key="cookie:id")])
    cookies = ["id=a", 'x=1; id="a"', "xid=b;id = a", "id=b", "xid=c", "id=d; id=e", "id=e"]
    assert [server.allowed(1, "/", {"Cookie": c}) for c in cookies] == [1, 0, 0, 1, 1, 1, 0]


def test_the_parts_of_a_key_do_not_run_together(serve):
    server = serve([rule(key=["header:A", "header:B"], overrides={"p\\,q,r": "2/day"})])
    for a, b in [("a,b", "c"), ("a", "b,c"), ("a\\", "b,c"), ("a\\,b", "c"), ("p", "q,r")]:
        assert server.allowed(3, "/", {"A": a, "B": b}) == 1
    assert server.allowed(3, "/", {"A": "p,q", "B": "r"}) == 2


def test_overrides(serve):
    overrides = {"2001:DB8::1": "3/day", "::ffff:198.51.100.1": "0/day"}
    server = serve([rule(overrides=overrides)])
    clients = ["2001:db8::ffff", "198.51.100.1", "198.51.100.2"]
    assert [server.allowed(5, client=client) for client in clients] == [3, 0, 1]


def test_exempt_ranges_are_neither_denied_nor_charged(serve):
    server = serve("exempt: [192.0.2.0/24]\nrules: [{name: r, key: global, limit: 1/day}]")
    assert server.allowed(3, client="192.0.2.9") == 3
    assert server.allowed(3, client="192.0.2.9, 203.0.113.7") == 1


def test_a_shadow_rule_counts_and_never_denies_or_holds(serve):
    server = serve([rule("trial", "2/day leaky_bucket", shadow=True), rule("real", "5/day")])
    assert "trial" not in server.check().headers["RateLimit"]
    assert server.allowed(6) == 4
    counts = {
        outcome: server.metric("decisions_total", rule="trial", outcome=outcome)
        for outcome in ["allowed", "shadow_denied", "denied", "uncharged"]
    }
    assert counts == {"allowed": 1, "shadow_denied": 4, "denied": 0, "uncharged": 2}


def test_ports_and_ipv6_rotation_share_an_allowance(serve):
    server = serve([rule()])
    assert sum(server.allowed(1, client=f"203.0.113.7:{5000 + n}") for n in range(5)) == 1
    assert sum(server.allowed(1, client=f"2001:db8::{n}") for n in range(50)) == 1
    narrow = serve("ipv6_prefix: 128\nrules: [{name: r, limit: 1/day}]")
    assert sum(narrow.allowed(1, client=f"2001:db8::{n}") for n in range(3)) == 3


def test_only_x_forwarded_for_names_the_client(serve):
    server = serve([rule()])
    statuses = []
    for n in range(3):
        forged = f"198.51.100.{n}"
        headers = {"X-Real-IP": forged, "Forwarded": f"for={forged}", "X-Forwarded-For": forged}
        query = urllib.parse.urlencode({"key": n, "cost": 0, "rule": "none"})
        statuses.append(server.request(f"/check?{query}", forwarded("/", headers)).status)
    assert statuses == [200, 429, 429]


def test_an_undeclared_balancer_is_an_error(serve):
    server = serve([rule()])
    answer = server.check(client="203.0.113.7, 10.0.0.5")
    assert answer.status == 500
    assert "trusted_proxies" in answer.json["detail"]
    assert "trusted_proxies" in server.events[0]["message"]


@pytest.mark.parametrize(("setting", "allowances"), [("[10.0.0.0/8]", 3), (2, 3), ("[]", 1)])
def test_trusted_proxies(serve, setting, allowances):
    server = serve(f"trusted_proxies: {setting}\nrules: [{{name: r, limit: 1/day}}]")
    chains = [f"198.51.100.{n}, 203.0.113.{n % 3}, 10.0.0.5" for n in range(6)]
    assert sum(server.allowed(1, client=chain) for chain in chains) == allowances


@pytest.mark.parametrize("missing", ["X-Forwarded-Uri", "X-Forwarded-Method"])
def test_a_proxy_that_omits_what_the_rules_need_is_an_error(serve, missing):
    server = serve([rule(match={"method": "POST", "path": "/login"})], "--proxy", "nginx")
    answer = server.request("/check", [pair for pair in forwarded() if pair[0] != missing])
    assert answer.status == 500
    assert missing in answer.json["detail"]


def test_too_many_limits_at_once_refuse_the_request(serve):
    server = serve([rule(f"r{n}", match={"header": f"H{n}"}) for n in range(65)])
    assert server.check("/", {f"H{n}": 1 for n in range(65)}).status == 500
    assert server.allowed(2, "/", {f"H{n}": 1 for n in range(64)}) == 1


def test_a_leaky_bucket_holds_answers_and_serves_others_meanwhile(serve):
    server = serve([rule(limit="2/second leaky_bucket burst 4")])
    started = time.monotonic()
    connections = [server.send("/check", forwarded()) for _ in range(4)]
    assert server.allowed(1, client="203.0.113.8") == 1
    for connection in connections:
        with connection:
            assert receive(connection).status == 200
    assert time.monotonic() - started >= 1.5


def test_a_turn_past_the_timeout_is_denied_uncharged(serve):
    server = serve([rule(limit="1/minute leaky_bucket burst 9")])
    assert server.allowed(5) == 1
    assert 30 < int(server.check().headers["Retry-After"]) <= 60
    assert server.call("peek", key="203.0.113.7").json["remaining"] == 8


def test_holds_end_in_order_of_time_and_take_no_thread(serve):
    slow = rule("slow", "1/25s leaky_bucket burst 2", match={"path": "/slow"})
    server = serve([slow, rule("quick", "50/second leaky_bucket", match={"path": "/quick"})])
    clients = [f"203.0.113.{n}" for n in range(100)]
    held = [server.send("/check", forwarded("/slow", client=c)) for c in clients * 2]
    wait_until(lambda: server.metric("held_requests") == 100, "the holds")
    quick = [server.send("/check", forwarded("/quick")) for _ in range(10)]
    assert [receive(connection).status for connection in quick] == [200] * 10
    assert server.metric("held_requests") == 100
    assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 10
    server.process.kill()
    server.process.wait()
    for connection in held + quick:
        connection.close()


@pytest.mark.parametrize("proxy", ["envoy", "caddy"])
def test_a_proxy_that_names_no_client_is_an_error_where_a_rule_needs_one(serve, proxy):
    rules = [
        rule("each", match={"path": "/each"}),
        rule("all", key="global", match={"path": "/all"}),
    ]
    server = serve(rules, "--proxy", proxy)

    def ask(path):
        return server.request(f"/check{path}", {"X-Forwarded-Uri": path})

    assert (ask("/each").status, ask("/all").status) == (500, 200)
    assert "X-Forwarded-For" in ask("/each").json["detail"]


def test_a_second_header_is_refused_with_its_name(serve, monkeypatch):
    monkeypatch.setenv("TIDEGATE_TOKEN", TOKEN)
    server = serve([rule(key="header:X-Api-Key")])
    assert server.allowed(2, "/", {"X-Api-Key": "spent"}) == 1
    assert server.call("block", rule="r", key="spent", duration=60).status == 200
    answer = server.check("/", [("X-Api-Key", "spent"), ("X-Api-Key", "new")])
    assert (answer.status, "X-Api-Key twice" in answer.json["detail"]) == (400, True)


def test_each_value_of_a_cookie_is_charged_up_to_four(serve):
    server = serve([rule(key=["cookie:id", "query:q"])])
    assert server.allowed(1, "/?q=1&q=2", {"Cookie": "id=a; id=b; id=a"}) == 1
    keys = [f"{cookie},{query}" for cookie in "abc" for query in "12"]
    assert [server.call("peek", key=key).json["remaining"] for key in keys] == [0] * 4 + [1] * 2
    assert server.check("/?q=1&q=2&q=3", {"Cookie": "id=x; id=y"}).status == 400


def test_a_bare_token_matches_in_a_block_an_override_and_a_call(serve, monkeypatch):
    monkeypatch.setenv("TIDEGATE_TOKEN", TOKEN)
    server = serve(
        [rule(key="header:Authorization", overrides={"big": "3/day", "token  two": "2/day"})]
    )

    def allowed(value):
        return server.allowed(4, "/", {"Authorization": value})

    assert [allowed("bearer big"), allowed("Token two"), allowed("Bearer used")] == [3, 2, 1]
    assert server.call("peek", key="BEARER used").json["remaining"] == 0
    for token in "used", "unseen":
        assert server.call("block", rule="r", key=token, duration=60).status == 200
        assert server.check("/", {"Authorization": f"bearer  {token}"}).status == 403
        assert server.call("acquire", key=f"Bearer {token}").json["blocked"]
        assert server.call("unblock", rule="r", key=token).status == 200
    assert allowed("Bearer unseen") == 1


def test_the_key_host_is_the_one_that_the_client_asked_for(serve):
    server = serve([rule(key="header:Host")])
    assert [server.allowed(2, host=host) for host in ("a.example", "b.example")] == [1, 1]


def test_a_window_under_a_second_is_advertised_at_its_true_rate(serve):
    answer = serve([rule("a", "10/100ms")]).check()
    assert answer.headers["RateLimit-Policy"] == '"a";q=100;w=1'
