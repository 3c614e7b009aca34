"""Requests a second of one FastAPI route under uvicorn: bare, with tidegate, and with slowapi."""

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
from pathlib import Path

import harness
from fastapi import FastAPI, Request, Response

LIMIT = 10_000_000
RULE = f"{LIMIT}/day"
SECONDS = 0.25  # short turns, and many, so that the contestants meet the same noise
REPEATS = 3


def bare() -> FastAPI:
    app = FastAPI()

    @app.get("/items/{item}")
    async def read(item: int) -> dict[str, int]:
        return {"item": item}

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


@contextmanager
def serve(factory: str) -> Iterator[int]:
    """Runs one worker, and gives its port. A connection waits until the worker is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, __file__, factory, str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=Path(__file__).parent)
        port = listener.getsockname()[1]
    try:
        yield port
    finally:
        server.kill()
        server.wait()


def remaining(port: int) -> int:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/items/1")
    value = connection.getresponse().getheader("X-RateLimit-Remaining", "0")
    connection.close()
    return int(value)


def contestant(name: str, port: int) -> Callable[[], float]:
    def measure() -> float:
        before = remaining(port)
        command = ["wrk", "-t1", "-c16", f"http://127.0.0.1:{port}/items/1"]
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            time.sleep(SECONDS)
            wrk.send_signal(signal.SIGINT)  # its own durations are whole seconds
            report = wrk.communicate()[0]
        (sent,) = map(int, re.findall(r"(\d+) requests in", report))
        refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", report)))
        harness.check_admitted(name, sent - refused, max(sent, 1), sent)
        if name != "bare":
            # A bucket refills meanwhile, and wrk does not count the requests that it abandons.
            charged = before - remaining(port)
            refill = LIMIT / 86_400 * (time.monotonic() - began)
            harness.check_admitted(name, charged, sent - refill - 1, sent + 17)
        return float(re.findall(r"Requests/sec:\s*([\d.]+)", report)[0])

    return measure


def main() -> None:
    names = ["bare", "tidegate"]
    if find_spec("slowapi"):
        names.append("slowapi")
    else:
        harness.missing("slowapi", "it is not installed")
    with ExitStack() as servers:
        ports = {name: servers.enter_context(serve(name)) for name in names}
        for port in ports.values():
            for _ in range(100):
                remaining(port)
        contestants = {name: contestant(name, port) for name, port in ports.items()}
        runs = [harness.interleave(contestants) for _ in range(REPEATS)]
    rates = {name: [rate for run in runs for rate in run[name]] for name in names}
    harness.figures("A FastAPI route under uvicorn", "requests a second", rates)
    if "slowapi" in rates:
        shares = {name: harness.ratio(rates[name], rates["bare"]) for name in names[1:]}
        harness.figures("A FastAPI route with a limit and its headers", "x the bare route", shares)
    harness.score("web", "token_bucket", harness.ratio(rates["tidegate"], rates["bare"]))


def work(factory: str, descriptor: str) -> None:
    import uvicorn

    config = uvicorn.Config(globals()[factory](), access_log=False, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
