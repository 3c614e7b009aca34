"""Requests a second of a FastAPI route under uvicorn: with headers alone, tidegate or slowapi."""

import sys
import time
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response

import harness
import load

LIMIT = 10_000_000
RULE = f"{LIMIT}/day"


def bare() -> FastAPI:
    app = FastAPI()

    @app.get("/items/{item}")
    async def read(item: int) -> dict[str, int]:
        return {"item": item}

    return app


def headers() -> Any:
    """The same five headers, from the least middleware that can send them."""
    app = bare()
    fields = {
        b"ratelimit": b'"read";r=9999999;t=1',
        b"ratelimit-policy": b'"read";q=10000000;w=86400',
        b"x-ratelimit-limit": b"10000000",
        b"x-ratelimit-remaining": b"9999999",
        b"x-ratelimit-reset": b"1800000000",
    }

    def middleware(app: Any) -> Any:
        async def handle(scope: Any, receive: Any, send: Any) -> None:
            async def send_with_headers(message: Any) -> None:
                if message["type"] == "http.response.start":
                    message["headers"] = [*message["headers"], *fields.items()]
                await send(message)

            await app(scope, receive, send_with_headers)

        return handle

    app.add_middleware(middleware)
    return app


def tidegate() -> FastAPI:
    from tidegate.adapters.fastapi import Limiter

    app = FastAPI()
    limiter = Limiter(app)

    @app.get("/items/{item}")
    @limiter.limit(RULE)
    async def read(item: int) -> dict[str, int]:
        return {"item": item}

    return app


def slowapi() -> FastAPI:
    from slowapi import Limiter
    from slowapi.util import get_remote_address

    app = FastAPI()
    limiter = app.state.limiter = Limiter(get_remote_address, headers_enabled=True)

    @app.get("/items/{item}")
    @limiter.limit(RULE)
    async def read(item: int, request: Request, response: Response) -> dict[str, int]:
        return {"item": item}

    return app


class Worker(load.Contestant):
    connections, path = 16, "/items/1"

    def remaining(self) -> int:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET", self.path)
        value = connection.getresponse().getheader("X-RateLimit-Remaining", "0")
        connection.close()
        return int(value)

    def options(self) -> list[str | Path]:
        self.before = [self.remaining() for _ in range(100)][-1]
        self.began = time.monotonic()
        return []

    def finish(self) -> int:
        sent = super().finish()
        if self.name != "headers":
            # A bucket refills meanwhile, and wrk does not count the requests that it abandons.
            charged = self.before - self.remaining()
            refill = LIMIT / 86_400 * (time.monotonic() - self.began)
            harness.check_admitted(self.name, charged, sent - refill - 1, sent + 17)
        return sent


def serve(each: load.Contestant) -> None:
    each.serve([sys.executable, __file__, each.name, str(each.port)])


def main() -> None:
    names = ["headers", "tidegate"]
    if find_spec("slowapi"):
        names.append("slowapi")
    else:
        harness.missing("slowapi", "it is not installed")
    rates = load.race(dict.fromkeys(names, serve), 2 * harness.ROUNDS, Worker)
    harness.figures("A FastAPI route under uvicorn", "requests a second", rates)
    if "slowapi" in rates:
        harness.score(
            "web-slowapi", "token_bucket", harness.ratio(rates["tidegate"], rates["slowapi"])
        )
    harness.score("web", "token_bucket", harness.ratio(rates["tidegate"], rates["headers"]))


def work(factory: str, port: str) -> None:
    import uvicorn

    uvicorn.run(globals()[factory](), port=int(port), access_log=False, log_level="warning")


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
