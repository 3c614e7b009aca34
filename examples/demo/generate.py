#!/usr/bin/env python3
"""Writes two hours of an invented shop's access log to standard output, the same on every run."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

START = datetime(2026, 3, 14, 9, tzinfo=UTC).timestamp()
MINUTE = 60
LENGTH = 120 * MINUTE

BROWSERS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/138.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) AppleWebKit/605.1.15 Safari/604.1",
]
PAGES = ["/", "/cart", "/search?q=lamp", *(f"/products/{number}" for number in range(1, 9))]
ASSETS = ["/static/site.css", "/static/site.js", "/static/logo.svg", "/favicon.ico"]

# Only random() is promised to give the same numbers in every version of Python.
chance = random.Random(7).random


class Request(NamedTuple):
    second: float
    client: str
    line: str
    agent: str
    status: int = 200


def between(least: float, most: float) -> float:
    return least + (most - least) * chance()


def one_of(choices: list[str]) -> str:
    return choices[int(between(0, len(choices)))]


def visit(client: str) -> Iterator[Request]:
    """A person: a burst for the first page and its assets, then a page now and then."""
    agent = one_of(BROWSERS)
    second = (between(0, LENGTH) + between(0, LENGTH)) / 2
    for asset in ASSETS:
        yield Request(second + between(0.1, 1.5), client, f"GET {asset}", agent)
    for _ in range(int(between(1, 9))):
        yield Request(second, client, f"GET {one_of(PAGES)}", agent)
        second += between(8, 70)
    if chance() < 0.2:
        yield Request(second, client, "POST /login", agent, 302)


def traffic() -> Iterator[Request]:
    for number in range(1, 121):
        yield from visit(f"192.0.2.{number}")
    for number in range(1, 21):
        yield from visit(f"2001:db8:{number:x}::{int(between(1, 65536)):x}")
    for _ in range(25):  # an office behind one address
        yield from visit("198.51.100.7")

    for check in range(0, LENGTH, 30):
        yield Request(check, "198.51.100.20", "GET /health", "uptime-check/2.1")

    for quarter in range(8):  # a batch job, whose bursts straddle the turn of a minute
        for call in range(30):
            second = quarter * 15 * MINUTE + 5 * MINUTE - 3 + call * 0.2
            yield Request(second, "198.51.100.42", f"GET /api/stock/{call}", "stock-sync/1.4")

    for page in range(420):  # a crawler, steady at about twice the demo's limit
        second = 25 * MINUTE + page * 2.8 + between(0, 1)
        yield Request(second, "203.0.113.15", f"GET /products/{page}", "price-watch/0.9")

    for guess in range(600):  # a password guesser
        second = 82 * MINUTE + guess * 0.4 + between(0, 0.3)
        yield Request(second, "203.0.113.66", "POST /login", "python-requests/2.32", 401)


def main() -> None:
    # A server writes a line when the answer is done, so a log is not quite in order.
    for request in sorted(traffic(), key=lambda request: request.second + between(0, 1.2)):
        time = datetime.fromtimestamp(START + request.second, UTC)
        print(
            f'{request.client} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "{request.line} HTTP/1.1" '
            f'{request.status} {int(between(200, 30000))} "-" "{request.agent}"'
        )


if __name__ == "__main__":
    main()
