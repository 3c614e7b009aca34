"""Requests that nginx cannot parse, which still reach the module through an error page."""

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
