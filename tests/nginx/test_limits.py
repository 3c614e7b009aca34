"""What the module decides, and how it answers."""

import hashlib
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.redis_servers import free_port, wait_until
from support.transcripts import blocks, check_transcript

PREFLIGHT = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}


def test_exactly_the_limit_over_all_workers(nginx, store):
    site = nginx("location / { tidegate_limit 100/day; empty_gif; }", store)
    with ThreadPoolExecutor(8) as threads:
        statuses = list(threads.map(lambda _: site.request("/").status, range(400)))
    assert (statuses.count(200), statuses.count(429)) == (100, 300)
    assert len({line[-1] for line in site.logged(400) if line[1] == "200"}) == 3
    assert site.request("/", source="127.0.0.2").remaining == 99


def test_the_answers(nginx):
    site = nginx(
        "location / { tidegate_limit 1/minute name=api; APP }", "add_header Site yes always;"
    )
    allowed, denied = site.request("/"), site.request("/", method="POST", body=b"x" * 100000)
    assert allowed.headers["RateLimit"] == '"api";r=0;t=60'
    assert (denied.status, denied.headers["Retry-After"]) == (429, "60")
    assert denied.headers.get_all("Content-Type") == ["application/problem+json"]
    assert denied.json["violated-policies"] == ["api"]
    assert allowed.headers["Site"] == denied.headers["Site"] == "yes"
    assert [line[2:5] for line in site.logged(2)] in (
        [["allowed", "-", "0"], ["denied", "api", "0"]],
        [["denied", "api", "0"], ["allowed", "-", "0"]],
    )


def test_error_page_and_no_headers(nginx):
    site = nginx(
        "tidegate_limit 1/day; tidegate_headers off; error_page 429 /slow.html; root .;"
        "location /a { APP }",
        files={"slow.html": "slow down"},
    )
    assert "RateLimit" not in site.request("/a").headers
    denied = site.request("/a")
    assert (denied.status, denied.body, denied.headers["Retry-After"]) == (
        429,
        b"slow down",
        "86400",
    )


def test_directives_inherit_as_nginxs_own_do(nginx):
    site = nginx(
        """location /a { APP } location /b { APP }
        location /own { tidegate_limit 3/day; tidegate_limit 4/day; APP }
        location /twin { tidegate_limit 3/day; APP }
        location /free { tidegate_limit off; APP }""",
        "tidegate_limit 2/day;",
    )
    assert site.statuses(1, "/a") + site.statuses(2, "/b") == [200, 200, 429]
    assert site.statuses(4, "/own") == site.statuses(4, "/twin") == [200, 200, 200, 429]
    assert site.statuses(5, "/free") == [200] * 5


def test_keys(nginx):
    site = nginx(
        """location /real { set_real_ip_from 127.0.0.1; real_ip_header X-Client;
                          tidegate_limit 1/day; APP }
        location /api { tidegate_limit 1/day key=$http_x_key; APP }"""
    )
    clients = ["203.0.113.7", "203.0.113.8", "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"]
    assert [site.request("/real", {"X-Client": each}).status for each in clients] == [
        200,
        200,
        200,
        429,
        200,
    ]
    keys = ["a", "b", "a", "ip:127.0.0.1", "", ""]
    assert [site.request("/api", {"X-Key": each}).status for each in keys] == [
        200,
        200,
        429,
        200,
        200,
        429,
    ]
    assert site.request("/api", source="127.0.0.2").status == 200


def test_redirects_charge_each_limit_once_and_all_or_nothing(nginx, store):
    site = nginx(
        """root .; tidegate_policy limits.yaml;
        location / { try_files $uri /front$uri; }
        location /front { try_files $uri @app; tidegate_limit 2/day name=app; }
        location @app { tidegate_limit 2/day name=app; APP }""",
        store,
        files={"limits.yaml": "rules: [{name: all, limit: 5/day}]", "file": ""},
    )
    assert [site.request("/x").remaining for _ in range(2)] == [1, 0]
    assert site.statuses(1, "/x") == [429]
    time.sleep(0.3)
    assert site.statuses(4, "/file") == [200, 200, 200, 429]


def test_a_policy_file(nginx):
    rules = """
    deny: [127.0.0.9]
    cors_origins: [https://app.example]
    rules:
      - {name: site, limit: 2/day}
      - name: api
        match: {path: /api/*}
        key: query:key
        limit: 1/day
        plans: {internal: unlimited}
        keys: keys.csv
    """
    keys = f"{hashlib.sha256(b's3cret key').hexdigest()},internal"
    site = nginx(
        "tidegate_policy limits.yaml; location / { APP }",
        files={"limits.yaml": rules, "keys.csv": keys},
    )
    assert site.statuses(5, "/api/x?a=1&key=s3cret+key") == [200] * 5
    assert [site.request(f"/api/x?key={key}").status for key in "ab"] == [200, 429]
    assert site.statuses(3, "/", PREFLIGHT, method="OPTIONS") == [200, 200, 429]
    assert site.statuses(1, "/") == [200]
    denied = site.request("/", {"Origin": "https://app.example"})
    assert (denied.status, denied.headers["Access-Control-Allow-Origin"]) == (
        429,
        "https://app.example",
    )
    assert site.request("/", source="127.0.0.9").status == 403


def test_shadows_only_log(nginx):
    site = nginx(
        """location /mode { tidegate_shadow on; tidegate_limit 1/day name=mode; APP }
        location /one { tidegate_limit 1/day name=one shadow; tidegate_limit 9/day; APP }""",
        workers=1,
    )
    assert site.statuses(2, "/mode") + site.statuses(2, "/one") == [200] * 4
    assert [line[2:4] for line in site.logged(4)][1::2] == [
        ["shadow_denied", "mode"],
        ["shadow_denied", "one"],
    ]
    assert "RateLimit" not in site.request("/mode").headers


def test_a_leaky_bucket_holds_without_stopping_the_worker(nginx, store):
    site = nginx(
        'location / { tidegate_limit "4/second leaky_bucket burst 99";'
        "tidegate_timeout 900ms; APP }",
        store,
        workers=1,
    )

    def timed(_):
        return site.request("/").status, time.monotonic() - began

    began = time.monotonic()
    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(timed, range(12)))
    passed = sorted(at for status, at in answers if status == 200)
    assert len(passed) >= 4
    assert all(at >= turn / 4 for turn, at in enumerate(passed))
    assert min(at for status, at in answers if status == 429) < passed[-1]


def test_only_failures_count(nginx, store, application):
    site = nginx(
        """location / { tidegate_limit "3/15min rolling_window" failures=401,5xx; APP
                     proxy_intercept_errors on; error_page 401 =200 /pid; }""",
        store,
    )

    def attempt(status):
        answer = site.request("/", {"X-Status": status})
        time.sleep(0.1)
        return answer.status

    assert [attempt(200) for _ in range(6)] == [200] * 6
    assert [attempt(401), attempt(500)] == [200, 500]
    with site.send("/wait"):
        wait_until(lambda: application.waiting, "the request")
    site.logged(9)
    assert attempt(200) == 429


def test_http2(nginx, store):
    site = nginx("location / { tidegate_limit 60/day; empty_gif; }", store)
    load = ["h2load", "-n100", "-c2", "-m25", f"http://127.0.0.1:{site.h2_port}/"]
    assert "60 2xx, 0 3xx, 40 4xx, 0 5xx" in subprocess.check_output(load, text=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tidegate_limit 5/fortnight;", "fortnight"),
        ("tidegate_limit 5/minute gcra;", "needs quotes"),
        ("tidegate_limit 5/minute failures=4O1;", "4O1"),
        ("tidegate_limit 5/minute name=a/b;", "a/b"),
        ("tidegate_limit 5/minute; tidegate_limit off;", "both off and set"),
        ("tidegate_policy missing.yaml;", "No such file"),
        ("tidegate_policy bad.yaml;", 'bad.yaml:3: unknown field "limt"'),
        ("tidegate_policy plans.yaml;", "keys.csv:1: column 1 must be"),
    ],
)
def test_a_bad_rule_fails_the_test_with_its_line(prepare, line, cause):
    files = {
        "bad.yaml": "rules:\n- name: a\n  limt: 1/day",
        "plans.yaml": "rules: [{name: a, limit: 1/day, key: header:K, "
        "plans: {pro: 2/day}, keys: keys.csv}]",
        "keys.csv": "not-hashed,pro",
    }
    site = prepare(line, files=files)
    done = site.test()
    number = (site.folder / "nginx.conf").read_text().partition(line)[0].count("\n") + 1
    assert (done.returncode, cause in done.stderr, f"nginx.conf:{number}" in done.stderr) == (
        1,
        True,
        True,
    ), done.stderr


@pytest.mark.parametrize(
    ("url", "cause"), [("memory://", "each worker"), ("redis://h?tiemout=1", "tiemout")]
)
def test_a_bad_store_fails_the_test(prepare, url, cause):
    assert cause in prepare("", f"tidegate_store {url};").test().stderr


def test_the_manuals_site_gives_what_it_shows(nginx, root, tmp_path):
    front, back = free_port(), free_port()
    text = (root / "docs/nginx.md").read_text().replace("3000", str(back))
    text = text.replace("listen 8080", "listen 127.0.0.1:8080").replace("8080", str(front))
    site = re.search(r"(?ms)^http \{(.*)\}", blocks(text, "nginx")[0])[1]
    application = "location /login { return 401; } location / { return 200; }"
    nginx("", f"{site} server {{ listen 127.0.0.1:{back}; {application} }}")
    check_transcript(blocks(text, "console")[0], tmp_path, os.environ)


def test_the_manuals_examples_pass_the_test_which_creates_nothing(prepare, root):
    examples = blocks((root / "docs/nginx.md").read_text(), "nginx")
    assert len(examples) >= 2
    site = prepare(
        "", files={"tidegate.yaml": blocks((root / "docs/server.md").read_text(), "yaml")[0]}
    )
    listen = f"listen 127.0.0.1:{free_port()};"
    for example in examples:
        inner = re.sub(r"(?s).*^http \{(.*)\}", r"\1", example, flags=re.M)
        site.write("", inner.replace("/etc/tidegate/", "").replace("listen 8080;", listen))
        assert site.test().returncode == 0, site.test().stderr
    assert not list(site.folder.glob("tidegate-*"))
