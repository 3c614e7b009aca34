"""`tidegate serve` asked directly, beside nginx's limit_req. One worker each, driven by wrk."""

import contextlib
import functools
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import harness

ALGORITHMS = ["token_bucket", "sliding_window", "fixed_window", "gcra", "leaky_bucket"]
KEYS = 1000
SECONDS = 0.35

# 1,000 clients in turn, each with an address of 13 bytes.
SCRIPT = f"""
local requests, turn = {{}}, 0
function init()
  for n = 1, {KEYS} do
    local client = string.format("198.18.%d.%d", 10 + n % 10, 100 + math.floor(n / 10))
    requests[n] = wrk.format("GET", nil, {{["X-Forwarded-For"] = client}})
  end
end
function request()
  turn = turn % {KEYS} + 1
  return requests[turn]
end
"""

# `return` would skip limit_req, and empty_gif is the cheapest handler that does not.
NGINX = """
daemon off; master_process off; pid pid; error_log stderr crit;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    limit_req_zone $http_x_forwarded_for zone=clients:10m rate={rate};
    server {{
        listen 127.0.0.1:{port};
        location /check {{ limit_req zone=clients {burst}; empty_gif; }}
    }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(arguments: Sequence[str | Path], port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server, from the moment that it listens, on a core that wrk does not use."""
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            else:
                raise SystemExit(f"{arguments[0]} did not start")
            yield process
        finally:
            process.terminate()


def load(name: str, port: int, script: Path, *, allowed: bool) -> float:
    """Requests a second."""
    arguments = ["wrk", "-t1", "-c32", "-d9s", "-s", str(script), f"http://127.0.0.1:{port}/check"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as wrk:
        os.sched_setaffinity(wrk.pid, {min(os.sched_getaffinity(0))})
        # wrk counts its duration in whole seconds, but reports when it is interrupted.
        time.sleep(SECONDS)
        wrk.send_signal(signal.SIGINT)
        output = wrk.communicate()[0]

    def figure(pattern: str) -> float:
        return sum(map(float, re.findall(pattern, output)))

    requests = figure(r"(\d+) requests in")
    if "Socket errors" in output or not requests:
        raise SystemExit(f"{name} failed:\n{output}")
    admitted = requests - figure(r"Non-2xx or 3xx responses: (\d+)")
    harness.check_admitted(name, admitted, *((requests, requests) if allowed else (0, KEYS)))
    return figure(r"Requests/sec: +([\d.]+)")


def compare(nginx: str, directory: Path, limits: dict[str, str], *, allowed: bool) -> None:
    script, configuration = directory / "clients.lua", directory / "nginx.conf"
    script.write_text(SCRIPT)
    rate, burst = ("1000000r/s", "burst=1000 nodelay") if allowed else ("1r/m", "")
    with contextlib.ExitStack() as stack:
        ports = {"nginx": (port := free_port())}
        configuration.write_text(NGINX.format(port=port, rate=rate, burst=burst))
        stack.enter_context(running([nginx, "-p", directory, "-c", configuration], port))
        for case, limit in limits.items():
            ports[f"tidegate {case}"] = port = free_port()
            options = ["--limit", limit, "--listen", str(port), "--store", "memory://"]
            stack.enter_context(running([harness.BIN / "tidegate", "serve", *options], port))
        rates = harness.interleave(
            {n: functools.partial(load, n, p, script, allowed=allowed) for n, p in ports.items()}
        )
    work = f"`serve`, 1,000 clients, {'all allowed' if allowed else 'nearly all denied'}"
    harness.figures(work, "requests a second", rates)
    for case in limits:
        name = case if allowed else f"{case}, denied"
        harness.score("serve", name, harness.ratio(rates[f"tidegate {case}"], rates["nginx"]))


def find_nginx() -> str | None:
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    if not nginx or not shutil.which("wrk"):
        harness.missing("wrk" if nginx else "nginx", "not on PATH")
        return None
    return nginx


def main() -> None:
    if not (nginx := find_nginx()):
        return
    with tempfile.TemporaryDirectory() as directory:
        limits = {algorithm: f"1000000/second {algorithm}" for algorithm in ALGORITHMS}
        compare(nginx, Path(directory), limits, allowed=True)
        compare(nginx, Path(directory), {"token_bucket": "1/minute"}, allowed=False)


if __name__ == "__main__":
    main()
