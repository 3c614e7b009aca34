"""Requests a second of a FastAPI route under uvicorn: with headers alone, tidegate or slowapi."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec
from typing import Any

from fastapi import FastAPI, Request, Response

import harness

LIMIT = 10_000_000
RULE = f"{LIMIT}/day"
TURN = 0.02  # seconds: short turns, and many, so that the contestants meet the same noise
TURNS = 12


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


class Contestant:
    """One worker under load from wrk. It is stopped except during its turns."""

    def __init__(self, name: str, processes: ExitStack) -> None:
        self.name = name
        self.processes = processes
        # A connection waits until the worker is ready.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            command = [sys.executable, __file__, name, str(listener.fileno())]
            self.worker = processes.enter_context(running(command, pass_fds=[listener.fileno()]))
            self.port = listener.getsockname()[1]

    def remaining(self) -> int:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET", "/items/1")
        value = connection.getresponse().getheader("X-RateLimit-Remaining", "0")
        connection.close()
        return int(value)

    def start(self) -> None:
        self.before = [self.remaining() for _ in range(100)][-1]
        self.began = time.monotonic()
        self.worker.send_signal(signal.SIGSTOP)
        pin(self.worker, max)
        url = f"http://127.0.0.1:{self.port}/items/1"
        command = ["wrk", "-t1", "-c16", "-d1h", url]
        self.wrk = self.processes.enter_context(running(command, stdout=subprocess.PIPE))
        pin(self.wrk, min)

    def take_turn(self) -> float:
        began = time.monotonic()
        self.worker.send_signal(signal.SIGCONT)
        time.sleep(TURN)
        self.worker.send_signal(signal.SIGSTOP)
        return time.monotonic() - began

    def finish(self) -> int:
        """Returns how many requests were answered."""
        self.wrk.send_signal(signal.SIGINT)
        report = self.wrk.communicate()[0]
        self.worker.send_signal(signal.SIGCONT)
        (sent,) = map(int, re.findall(r"(\d+) requests in", report))
        refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", report)))
        harness.check_admitted(self.name, sent - refused, max(sent, 1), sent)
        if self.name != "headers":
            # A bucket refills meanwhile, and wrk does not count the requests that it abandons.
            charged = self.before - self.remaining()
            refill = LIMIT / 86_400 * (time.monotonic() - self.began)
            harness.check_admitted(self.name, charged, sent - refill - 1, sent + 17)
        return sent


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def pin(process: subprocess.Popen[str], choose: Callable[[set[int]], int]) -> None:
    """Or else a worker that is woken would share wrk's core in some turns and not in others."""
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        os.sched_setaffinity(int(thread), {choose(os.sched_getaffinity(0))})


def measure(names: list[str]) -> dict[str, float]:
    """One round, on new workers, as each process's layout in memory has a speed of its own."""
    with ExitStack() as processes:
        contestants = [Contestant(name, processes) for name in names]
        for contestant in contestants:
            contestant.start()
        time.sleep(0.1)  # for the last wrk to connect
        turns = harness.interleave({each.name: each.take_turn for each in contestants}, TURNS)
        return {each.name: each.finish() / sum(turns[each.name]) for each in contestants}


def main() -> None:
    names = ["headers", "tidegate"]
    if find_spec("slowapi"):
        names.append("slowapi")
    else:
        harness.missing("slowapi", "it is not installed")
    rounds = [measure(names) for _ in range(2 * harness.ROUNDS)]
    rates = {name: [each[name] for each in rounds] for name in names}
    harness.figures("A FastAPI route under uvicorn", "requests a second", rates)
    if "slowapi" in rates:
        harness.score(
            "web-slowapi", "token_bucket", harness.ratio(rates["tidegate"], rates["slowapi"])
        )
    harness.score("web", "token_bucket", harness.ratio(rates["tidegate"], rates["headers"]))


def work(factory: str, descriptor: str) -> None:
    import uvicorn

    config = uvicorn.Config(globals()[factory](), access_log=False, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
