"""Malformed and unusual requests. One that nginx cannot parse still comes through an error page."""

import contextlib
import os
import random
import re

import pytest

ERROR_PAGES = """root .; tidegate_policy limits.yaml;
error_page 400 405 408 414 494 497 501 505 /error.html;"""
FILES = {
    "error.html": "not understood",
    "limits.yaml": """rules:
    - {name: site, limit: 1000000/second, key: [ip, path]}
    - {name: login, limit: 1000000/second, match: {method: POST, path: /login, host: a.example}}
    - {name: api, limit: 1000000/second, key: [header:X-Key, cookie:id, query:key]}""",
}


def exchange(site, data):
    with site.connect() as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


@pytest.mark.parametrize(
    "data",
    [
        b"get / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(64),
        b"GET /../x HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
    ],
    ids=["method", "tls", "target", "no-host"],
)
def test_a_request_that_nginx_could_not_parse_gets_its_error_page(nginx, data):
    site = nginx(ERROR_PAGES, files=FILES, workers=1)
    workers = site.workers()
    answer = exchange(site, data)
    assert answer.startswith(b"HTTP/1.1 400 ") and answer.endswith(b"not understood")
    assert site.workers() == workers


LOCATIONS = """
tidegate_limit "1000000/second; 99 concurrent; ban 1ms" key=$http_x_key failures=4xx;
tidegate_limit 1000000/month key=$cookie_id$arg_key after_auth;
client_max_body_size 1k; large_client_header_buffers 2 1k; recursive_error_pages on;
error_page 401 403 404 413 = @page; error_page 429 500 502 =200 /basic;
location @page { tidegate_limit 500/second key=$http_authorization; try_files /no /error.html; }
location /basic { auth_basic site; auth_basic_user_file limits.yaml; }
location /asks { auth_request /auth; }
location /auth { tidegate_limit "200/second leaky_bucket burst 2" failures=401; APP }
location /app { tidegate_limit 20/day key=$arg_key; APP }"""
METHODS = [b"GET", b"POST", b"OPTIONS", b"HEAD", b"CONNECT", b"TRACE", b"PRI", b"get", b""]
TARGETS = [b"/", b"/app?key=%00&key=%zz&&=", b"/basic", b"/asks", b"/login", b"*", b"/../", b"/%00"]
TARGETS += [b"http://a.example", b"http://[::1]:1/?", b"a.example:443", b"/" + b"a/" * 900, b""]
VERSIONS = [b" HTTP/1.1", b" HTTP/1.1", b" HTTP/1.1", b" HTTP/1.0", b" HTTP/2.0", b" HTTP/9.", b""]
NAMES = [b"Host", b"X-Key", b"X_Key", b"Cookie", b"Authorization", b"Origin", b"Expect", b"X-Auth"]
NAMES += [b"Access-Control-Request-Method", b"Content-Length", b"Transfer-Encoding", b"", b" X"]
VALUES = [
    b"",
    b"a",
    b"0",
    b"401",
    b"5000",
    b"id=1; id=2;=;id",
    b"Basic ",
    b"bearer \t x",
    b"chunked",
]
VALUES += [b"100-continue", b"\xfe\xff\\", b"ip:127.0.0.1", b"x" * 1100, b"a\0b"]


def unusual_request(chance):
    lines = [chance.choice(METHODS[: chance.choice([3, 9])]) + b" " + chance.choice(TARGETS)]
    lines[0] += chance.choice(VERSIONS)
    lines += [b"Host: a.example"] * (chance.random() < 0.8)
    lines += [
        chance.choice(NAMES) + b": " + chance.choice(VALUES) for _ in range(chance.randrange(5))
    ]
    data = bytearray(b"\r\n".join([*lines, b"", b""]))
    for _ in range(chance.choice([0, 0, 0, 1, 4])):
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


def test_no_unusual_request_kills_a_worker(nginx, store):
    """`make test-asan` runs this with the module under AddressSanitizer."""
    site = nginx(ERROR_PAGES + LOCATIONS, store, files=FILES, workers=1)
    workers, chance = site.workers(), random.Random(int(os.environ.get("TIDEGATE_TEST_SEED", 1)))
    for _ in range(int(os.environ.get("TIDEGATE_TEST_RUNS", 3000))):
        data = unusual_request(chance) * chance.choice([1, 1, 2])
        with contextlib.suppress(OSError), site.connect() as connection:
            connection.sendall(data)
            if chance.random() < 0.8:  # or else it hangs up at once
                connection.settimeout(0.01)
                connection.recv(100)
    assert site.request("/pid").status == 200
    assert site.workers() == workers
    outcomes = set(
        re.findall(r" (allowed|denied|error) ", (site.folder / "log").read_text("latin-1"))
    )
    assert outcomes == {"allowed", "denied", "error"}
