"""Loads `tidegate serve` with ever new keys and repeated reloads.

It fails if any request does, or if memory grows after the first quarter of the run. Linux only.
"""

import argparse
import http.client
import json
import re
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from load import await_listener, free_port, running

CLIENTS = 4
RELOAD_SECONDS = 0.5
MOST_GROWTH_KIB = 1024
OFFENDER = {"X-Api-Key": "offender", "X-Forwarded-For": "203.0.113.7", "X-Forwarded-Uri": "/api"}


def configuration(turn: int) -> str:
    """Every tenth is broken. The others have a rule and overrides that no earlier one had."""
    overrides = {f"partner-{turn}-{n}": f"{n + 1}/second" for n in range(turn % 100)}
    rules = [
        {"name": "api", "match": {"path": "/api/*"}, "key": "header:X-Api-Key", "limit": "5/30d"},
        {"name": "queue", "match": {"path": "/queue"}, "limit": "100/second leaky_bucket"},
        {"name": f"trial-{turn}", "key": "path", "limit": "1/second", "shadow": True},
        {"name": "anyone", "limit": "1000/hour", "overrides": overrides},
    ]
    return json.dumps({"rulez" if turn % 10 == 9 else "rules": rules})


def ask(
    connection: http.client.HTTPConnection,
    path: str,
    headers: dict[str, str],
    body: str | None = None,
    expected: int = 200,
) -> str:
    connection.request("POST" if body else "GET", path, body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != expected:
        raise SystemExit(f"{path} gave {response.status}, not {expected}: {text}")
    return text


def client(port: int, number: int, rate: float, seconds: float) -> int:
    """Returns how many requests it sent."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    started, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < seconds:
        time.sleep(max(0, sent / rate - elapsed))
        key, step = f"{number}-{sent}", sent % 100
        visitor = sent - (step == 2)  # step 2 queues behind step 1
        headers = {
            "X-Api-Key": key,
            "X-Forwarded-For": f"2001:{number + 1}:{visitor >> 16:x}:{visitor & 0xFFFF:x}::1",
            "X-Forwarded-Uri": "/queue" if step in (1, 2) else f"/api/{key}",
        }
        if step == 3:
            ask(connection, "/check", OFFENDER, expected=429)
        elif step % 10 == 4:
            body = json.dumps({"rule": "api", "key": key})
            ask(connection, "/v1/acquire", {"Content-Type": "application/json"}, body)
        else:
            ask(connection, "/check", headers)
        if step == 99:
            connection.close()
        sent += 1
    connection.close()
    return sent


def figure(pattern: str, text: str) -> int:
    return int(re.findall(pattern + r"\s+(\d+)", text)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=1000, help="requests a second")
    arguments = parser.parse_args()
    port = free_port()
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(CLIENTS) as pool:
        file = Path(directory) / "tidegate.yaml"
        file.write_text(configuration(0))
        # A small table is soon full, so that its paging in is not taken for a leak.
        options = ["--listen", str(port), "--store", "memory://?max_memory=1MiB"]
        with running([harness.BIN / "tidegate", "serve", "--config", file, *options]) as server:
            await_listener(server, port)
            operator = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            for _ in range(5):
                ask(operator, "/check", OFFENDER)
            pace = (arguments.rate / CLIENTS, arguments.seconds)
            runs = [pool.submit(client, port, number, *pace) for number in range(CLIENTS)]
            memory: list[int] = []
            while not any(run.done() for run in runs):
                file.with_suffix(".new").write_text(configuration(len(memory) + 1))
                file.with_suffix(".new").replace(file)
                server.send_signal(signal.SIGHUP)
                time.sleep(RELOAD_SECONDS)
                metrics = ask(operator, "/metrics", {})
                memory.append(figure("VmRSS:", Path(f"/proc/{server.pid}/status").read_text()))
            requests = sum(run.result() for run in runs)
            server.terminate()
            server.wait()

    reloads = [figure(f'reloads_total{{outcome="{o}"}}', metrics) for o in ("done", "failed")]
    print(f"{requests:,} requests, none failed; {figure('evictions_total', metrics):,} evictions")
    print(f"{reloads[0]:,} reloads, and {reloads[1]:,} broken files refused")
    quarters = [memory[(len(memory) - 1) * n // 4] for n in range(1, 5)]
    print("Resident KiB after each quarter:", ", ".join(f"{kib:,}" for kib in quarters))
    growth = max(memory[len(memory) // 4 :]) - quarters[0]
    if growth > MOST_GROWTH_KIB or server.returncode != 0:
        raise SystemExit(
            f"memory grew by {growth:,} KiB, and the exit status was {server.returncode}"
        )


if __name__ == "__main__":
    main()
