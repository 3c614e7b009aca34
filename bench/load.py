"""HTTP servers under load from wrk, which take short turns so that they meet the same noise."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import harness

sys.path.append(str(harness.ROOT / "tests"))
from support.redis_servers import Server, free_port

TURN = 0.02  # seconds
TURNS = 12
CLIENTS = 1000

# The clients come in turn, each with an address of 13 bytes.
SCRIPT = f"""
local requests, turn = {{}}, 0
function init()
  for n = 1, {CLIENTS} do
    local client = string.format("198.18.%d.%d", 10 + n % 10, 100 + math.floor(n / 10))
    requests[n] = wrk.format("GET", nil, {{["X-Forwarded-For"] = client}})
  end
end
function request()
  turn = turn % {CLIENTS} + 1
  return requests[turn]
end
"""

NGINX = """
{modules}
daemon off; master_process off; pid pid; error_log stderr crit;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    {http}
    server {{ listen 127.0.0.1:{port}; root .; location /check {{ {location} }} }}
}}
"""


def find_nginx() -> str | None:
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    if not nginx or not shutil.which("wrk"):
        harness.missing("wrk" if nginx else "nginx", "not on PATH")
        return None
    return nginx


@contextmanager
def running(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def await_listener(process: subprocess.Popen[str], port: int) -> None:
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise SystemExit(f"{process.args!r} did not start")


def pin(process: subprocess.Popen[str], choose: Callable[[set[int]], int]) -> None:
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        os.sched_setaffinity(int(thread), {choose(os.sched_getaffinity(0))})


class Contestant:
    """A server and its wrk, each on a core of its own. Both are stopped except in their turns."""

    connections, path = 32, "/check"
    allows = True

    def __init__(self, name: str, stack: ExitStack) -> None:
        self.name, self.stack, self.port = name, stack, free_port()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def serve(self, command: Sequence[str | Path]) -> None:
        self.server = self.stack.enter_context(running(command, stderr=subprocess.DEVNULL))

    def serve_nginx(self, nginx: str, http: str, location: str, modules: str = "") -> None:
        text = NGINX.format(modules=modules, http=http, port=self.port, location=location)
        (self.folder / "nginx.conf").write_text(text)
        (self.folder / "check").write_text("a small file\n")
        self.serve([nginx, "-p", self.folder, "-c", self.folder / "nginx.conf"])

    def options(self) -> list[str | Path]:
        (self.folder / "clients.lua").write_text(SCRIPT)
        return ["-s", self.folder / "clients.lua"]

    def start(self) -> None:
        await_listener(self.server, self.port)
        options = ["-t1", f"-c{self.connections}", "-d1h", *self.options()]
        self.server.send_signal(signal.SIGSTOP)
        pin(self.server, max)
        self.wrk = self.stack.enter_context(
            running(
                ["wrk", *options, f"http://127.0.0.1:{self.port}{self.path}"],
                stdout=subprocess.PIPE,
                env={**os.environ, "LD_PRELOAD": str(harness.BIN / "libbench_poll.so")},
            )
        )
        time.sleep(0.05)  # for it to connect
        self.wrk.send_signal(signal.SIGSTOP)
        pin(self.wrk, min)

    def take_turn(self) -> float:
        self.wrk.send_signal(signal.SIGCONT)
        began = time.monotonic()
        self.server.send_signal(signal.SIGCONT)
        time.sleep(TURN)
        self.server.send_signal(signal.SIGSTOP)
        elapsed = time.monotonic() - began
        self.wrk.send_signal(signal.SIGSTOP)
        return elapsed

    def finish(self) -> int:
        """Returns how many requests were answered."""
        self.wrk.send_signal(signal.SIGCONT)
        time.sleep(0.01)  # or the signal may go to another thread than the one that reports
        self.wrk.send_signal(signal.SIGINT)
        report = self.wrk.communicate(timeout=10)[0]
        self.server.send_signal(signal.SIGCONT)
        sent = sum(map(int, re.findall(r"(\d+) requests in", report)))
        if not sent or re.search(r"(connect|read|write) [1-9]", report):
            raise SystemExit(f"{self.name} failed:\n{report}")
        refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", report)))
        bounds = (sent, sent) if self.allows else (0, CLIENTS)
        harness.check_admitted(self.name, sent - refused, *bounds)
        return sent


class Proxied(Contestant):
    """Its requests say what a proxy would say of them."""

    def options(self) -> list[str | Path]:
        more = '["X-Forwarded-Uri"] = "/check", ["X-Forwarded-Host"] = "example.com", '
        (self.folder / "clients.lua").write_text(SCRIPT.replace("nil, {", "nil, {" + more))
        return ["-s", self.folder / "clients.lua"]


class Crowd(Contestant):
    connections = 64


@contextmanager
def redis_url() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        yield server.url


def write_policy(each: Contestant, rules: int) -> Path:
    """Rules by path and by host, of which a request meets only the last."""
    matches = [f"host: h{n}.example" if n % 2 else f"path: /api/*/p{n}/*" for n in range(1, rules)]
    lines = [
        f"- {{name: r{n}, limit: 1000000/second, match: {{{match}}}}}\n"
        for n, match in enumerate([*matches, "path: /check"])
    ]
    (each.folder / "policy.yaml").write_text("rules:\n" + "".join(lines))
    return each.folder / "policy.yaml"


def compare_policies(where: str, start: Callable[[Contestant, Path], None]) -> None:
    rates = race(
        {
            "tidegate, one rule": lambda each: start(each, write_policy(each, 1)),
            "tidegate, 1,000 rules": lambda each: start(each, write_policy(each, 1000)),
        },
        2 * harness.ROUNDS,
        Proxied,
    )
    harness.figures(f"A policy in {where}", "requests a second", rates)
    harness.score("policy", where, harness.ratio(*reversed(rates.values())))


def race(
    entrants: Mapping[str, Callable[[Contestant], None]],
    rounds: int,
    kind: type[Contestant] = Contestant,
) -> dict[str, list[float]]:
    """Requests a second. Each function starts a server: anew in each round, since a process's
    layout in memory has a speed of its own."""
    rates: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        with ExitStack() as stack:
            contestants = [kind(name, stack) for name in entrants]
            for each in contestants:
                entrants[each.name](each)
            for each in contestants:
                each.start()
            turns = harness.interleave({each.name: each.take_turn for each in contestants}, TURNS)
            for each in contestants:
                rates[each.name].append(each.finish() / sum(turns[each.name]))
    return rates
