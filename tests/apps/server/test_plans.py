"""Plans and their file of keys, exceptions, and the other fields that the module shares."""

import hashlib
import time

import pytest

from support.redis_servers import wait_until
from support.serving import TOKEN, descriptors, forwarded, receive

PLANS = """
rules:
  - {name: strangers, limit: 4/day}
  - name: api
    match: {path: /api/*}
    key: header:Authorization
    limit: 1/day
    plans: {pro: 3/day, internal: unlimited}
    keys: KEYS
"""
PRO, INTERNAL = (hashlib.sha256(key).hexdigest() for key in (b"pro-key", b"internal-key"))
PREFLIGHT = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def with_keys(tmp_path):
    def write(content):
        (tmp_path / "keys.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        (tmp_path / "limits.yaml").write_text(PLANS.replace("KEYS", "keys.csv"))
        return f"token: {TOKEN}" + PLANS.replace("KEYS", str(tmp_path / "keys.csv"))

    return write


@pytest.mark.parametrize(
    "content",
    [
        f'{PRO},pro,"Acme, Inc."\n{INTERNAL},internal\n',
        f'\ufeffsha256,plan,label\r\n{PRO.upper()} , Pro ,"Acme, Inc."\r\n,,\r\n'
        f"{INTERNAL},internal,",
        f"sep=;\nCustomers\n\nCustomer;Plan;Key hash;Note\n"
        f"Acme, Inc.;pro;{PRO};a\n;internal;{INTERNAL};b\n",
        f"# keys\r{PRO}  -\tpro\tAcme, Inc.\r# ours\r{INTERNAL}\tinternal\r{PRO}\tpro\tAcme, Inc.",
    ],
)
def test_plans(serve, with_keys, content):
    server = serve(with_keys(content))
    assert server.allowed(9, "/api/x", bearer("internal-key")) == 9
    assert [server.check("/api/x", bearer(key)).status for key in ("invented", "another")] == [
        200,
        429,
    ]
    assert server.allowed(2, "/api/x", bearer("pro-key"), client="192.0.2.1") == 2
    assert (
        server.allowed(2, "/api/x", {"Authorization": "bearer  pro-key"}, client="192.0.2.2") == 1
    )
    assert server.allowed(9, "/other", bearer("internal-key")) == 3
    assert "Acme, Inc." in [row["client"] for row in server.call("top").json["limited"]]
    assert server.call("reset", key="Acme, Inc.").status == 200
    assert server.call("peek", rule="api", key="pro-key").json["remaining"] == 3


def test_an_unlimited_key_can_be_blocked(serve, with_keys):
    server = serve(with_keys(f"{INTERNAL},internal"))
    assert server.call("block", rule="api", key="internal-key", duration=60).status == 200
    assert server.check("/api/x", bearer("internal-key")).status == 403


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f"hash,plan\nsk_live_secret,pro\n{PRO},pro",
            "keys.csv:2: column 1 must be the key's SHA-256",
        ),
        (f"{PRO},pro\n{INTERNAL[1:]},gold", "keys.csv:2: column 1"),
        (f"\n{PRO},gold", 'keys.csv:2: the rule "api" has no plan "gold"'),
        (f"{PRO},pro\n{PRO},internal", "gives this key another plan"),
        (f'{PRO},pro,"Acme\n{INTERNAL},internal', "keys.csv:1: a quote is not closed"),
        (f"{PRO},pro".encode("utf-16"), "save it as CSV in UTF-8"),
    ],
)
def test_a_bad_file_of_keys(tidegate, with_keys, content, message):
    with_keys(content)
    error = tidegate.error("check-config", "limits.yaml")
    assert message in error
    assert "secret" not in error


def test_a_million_keys_and_no_more(tidegate, with_keys, tmp_path):
    with_keys("".join(f"{number:064x},pro\n" for number in range(999_999)) + f"{PRO},pro\n")
    target = "pro-key", "--config", "limits.yaml", "--rule", "api", "--store", "memory://"
    assert tidegate.json("peek", *target)["remaining"] == 3
    with open(tmp_path / "keys.csv", "a") as file:
        file.write(f"{INTERNAL},pro\n")
    assert "keys.csv:1000001: more than" in tidegate.error("peek", *target)


def test_unless_and_stars(serve):
    unless = [{"path": "/api/public/*"}, {"host": "in.example", "method": "GET"}]
    paths = ["/api/*", "/users/*/export"]
    server = serve([{"name": "none", "match": {"path": paths}, "unless": unless, "limit": "0/day"}])
    for target in (
        "/api/public",
        "/api/public/a/b",
        "/users/7",
        "/users/7/8/export",
        "/users/7/export/x",
    ):
        assert server.check(target).status == 200, target
    spellings = "/api/x /users/7/export /users/a%2Fb/export //users/7/x/../export/ /api/public/../x"
    for target in [*spellings.split(), "/api/public/..%2fx", "/api/public%2fx"]:
        assert server.check(target).status == 429, target
    assert [
        server.check("/api", host=host).status for host in ("in.example", "out.example,in.example")
    ] == [200, 429]


def test_keys_in_the_query(serve):
    server = serve([{"name": "api", "key": "query:api_key", "limit": "1/day"}])
    assert server.check("/?api_key=a+b").status == 200
    for target in "/x?z&api%5Fkey=%61%20b#c", "/?api_key=a+b&api_key=a+b":
        assert server.check(target).status == 429
    assert server.request("/check/x?api_key=a%20b").status == 429
    targets = "/?api_key=c&api_key=d", "/?api_key=d", "/?api_key=", "/?x_api_key=e"
    assert [server.check(target).status for target in targets] == [200, 429, 200, 429]


def test_preflights_have_an_allowance_of_their_own_and_pages_can_read_a_denial(serve):
    server = serve(
        "cors_origins: [https://App.example/]\nrules: [{name: a, limit: 4/minute; ban 1h}]"
    )
    origin = {"Origin": "https://app.example"}
    for _ in range(4):
        assert server.check("/", PREFLIGHT, method="OPTIONS").status == 200
        allowed = server.check("/", origin, method="POST")
        assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (200, None)
    assert server.check("/", PREFLIGHT, method="OPTIONS").headers["Retry-After"] == "15"
    denied = server.check("/", origin, method="POST")
    assert denied.headers["Access-Control-Allow-Origin"] == "https://app.example"
    assert "Retry-After" in denied.headers["Access-Control-Expose-Headers"]
    assert server.check("/", {"Origin": "https://app.example.evil"}).headers["Vary"] is None
    assert (
        server.check("/", PREFLIGHT | {"Cookie": "a=1"}, method="OPTIONS").headers["Retry-After"]
        == "3600"
    )


def test_variables_in_the_token_and_the_store(serve, tidegate, tmp_path, monkeypatch):
    config = (
        "token: ${ADMIN_TOKEN}\nstore: shared://${PLACE}/store\nrules: [{name: a, limit: 1/day}]"
    )
    (tmp_path / "limits.yaml").write_text(config)
    assert "limits.yaml:2: store needs the environment variable PLACE" in tidegate.error(
        "check-config", "limits.yaml"
    )
    monkeypatch.setenv("PLACE", str(tmp_path))
    assert "ADMIN_TOKEN, which is not set" in tidegate.error("serve", "--config", "limits.yaml")
    monkeypatch.setenv("ADMIN_TOKEN", TOKEN)
    server = serve(config)
    assert [server.call("top", token=token).status for token in (TOKEN, "${ADMIN_TOKEN}")] == [
        200,
        401,
    ]
    assert (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("limit: 1/day, failures: [401]", "never sees a response"),
        ("limit: 1/day, failures: [40]", "statuses such as 401"),
        ("limit: unlimited", "only a plan or an override"),
        ("limit: 1/day, unless: {}", "every request"),
        ("limit: 1/day, plans: {a: 1/day}", "go together"),
        ("limit: 1/day, plans: {a: 1/day}, keys: k.csv", "one header, cookie or query"),
    ],
)
def test_what_is_refused(tidegate, tmp_path, fields, message):
    (tmp_path / "limits.yaml").write_text(f"rules: [{{name: a, {fields}}}]")
    assert message in tidegate.error("check-config", "limits.yaml")


def test_a_hold_that_the_proxy_would_give_up_on_is_denied_uncharged(serve):
    server = serve(
        "timeout: 1m\nrules: [{name: a, limit: 1/35s leaky_bucket burst 9}]", "--proxy", "traefik"
    )
    assert [server.check().headers["Retry-After"] for _ in range(3)] == [None, "35", "35"]


def test_many_parameters_or_cookies_get_an_answer(serve):
    server = serve([{"name": "a", "key": "cookie:c1", "limit": "1000/day"}])
    for count in 900, 5000:
        assert server.request("/check/x?" + "i=1&" * count).status == 200
    for count in 700, 1000:
        cookies = "; ".join(f"c{number}=1" for number in range(count))
        assert server.check("/", {"Cookie": cookies}).status == 200


def test_clients_that_hang_up_free_their_places(serve):
    rules = "timeout: 1h\nrules: [{name: a, limit: 1/20s leaky_bucket burst 999}]"
    server = serve(rules, preexec_fn=descriptors(64))
    connections = [server.send("/check", forwarded()) for _ in range(20)]
    wait_until(lambda: server.metric("held_requests") == 19, "the holds")
    began = time.monotonic()
    assert receive(connections[0]).status == 200
    for connection in connections:
        connection.close()
    wait_until(lambda: server.metric("held_requests") == 0, "the places")
    assert time.monotonic() - began < 15


def test_ingress_nginx_s_documented_requests(serve):
    """The controller itself is not run."""
    rule = {
        "name": "a",
        "match": {"method": "POST", "host": "site.example", "path": "/login"},
        "limit": "1/day",
    }
    server = serve([rule], "--proxy", "ingress-nginx")

    def ask(url, method="POST"):
        sent = {
            "X-Original-URL": url,
            "X-Original-Method": method,
            "X-Forwarded-For": "203.0.113.7",
        }
        return server.request(
            "/check", sent | {"X-Forwarded-Uri": "/", "X-Forwarded-Host": "other"}
        ).status

    assert [ask("https://site.example/login?x") for _ in range(2)] == [200, 403]
    assert ask("https://site.example:443?/login") == 403
    assert ask("https://site.example/login", "GET") == ask("https://other.example/login") == 200
