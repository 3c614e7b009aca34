"""`tidegate replay` on a Combined log, on one with ten times the lines, and on other formats.

An argument sets the lines of the smaller log.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import harness

ALGORITHMS = ["token_bucket", "sliding_window", "fixed_window", "gcra", "leaky_bucket"]
COUNT, WINDOW = 10, 60
LINE = (
    '10.@.{}.{} - - [01/Jan/2026:@@:{:02}:{:02} +0000] "GET /products/{} HTTP/1.1" 200 5120 "-" '
    '"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/138.0.0.0"\n'
)
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/138.0.0.0"
ADDRESS, CLOCK, ASKED = "10.0.{0}.{1}", "00:{2:02}:{3:02}", "GET /products/{4} HTTP/1.1"
ISO, LOCAL = f"2026-01-01T{CLOCK}Z", f"01/Jan/2026:{CLOCK}"
OTHER_LINES = {
    "haproxy": f"Jan  1 {CLOCK} edge haproxy[7]: {ADDRESS}:4711 [{LOCAL}.000] web shop/one "
    f'0/0/1/8/9 200 5120 - - ---- 1/1/0/0/0 0/0 "{ASKED}"',
    "alb": f"h2 {ISO} app/shop/0a1b {ADDRESS}:4711 10.9.0.9:80 0.000 0.009 0.000 200 200 80 5120 "
    f'"{ASKED}" "{AGENT}" AES128 TLSv1.2 arn:x "Root=1-a" "shop.example" "-" 0 {ISO} "forward"',
    "envoy": f'[{ISO}] "{ASKED}" 200 - 0 5120 9 8 "{ADDRESS}" "{AGENT}" "4f2a" "shop.example" "-"',
    "iis": f"2026-01-01 {CLOCK} 10.9.0.9 GET /products/{{4}} - 443 - {ADDRESS} "
    f"{AGENT.replace(' ', '+')} - 200 0 0 9",
}
IIS_HEADER = (
    "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
    "cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken\n"
)
ASKER = {"remote_ip": ADDRESS, "remote_port": "4711", "proto": "HTTP/2.0", "method": "GET"}
JSON_LINES = {
    "nginx": {"time": ISO, "remote_addr": ADDRESS, "request": ASKED, "status": 200}
    | {"body_bytes_sent": 5120, "request_time": 0.009, "http_user_agent": AGENT},
    "caddy": {"level": "info", "ts": ISO, "logger": "http.log.access", "msg": "handled request"}
    | {"request": ASKER | {"uri": "/products/{4}", "headers": {"User-Agent": [AGENT]}}}
    | {"duration": 0.009, "size": 5120, "status": 200, "resp_headers": {"Server": ["Caddy"]}},
}

Requests = list[tuple[int, int]]


def make_requests(lines: int) -> Requests:
    """An hour of (second, client): a few clients are busy, and a line may be two seconds late."""
    chance = random.Random(1).random
    clients = min(lines // 10, 65536)
    return [
        (max(0, number * 3600 // lines - int(3 * chance())), int(clients ** chance()) - 1)
        for number in range(lines)
    ]


def write_log(path: Path, requests: Requests, hours: int) -> None:
    """Each hour has clients of its own, so it admits the same as the first."""
    text = "".join(
        LINE.format(*divmod(client, 256), *divmod(second, 60), second)
        for second, client in requests
    ).encode()
    with path.open("wb") as log:
        for hour in range(hours):
            log.write(text.replace(b"@@", b"%02d" % hour).replace(b"@", b"%d" % hour))


def admitted_by_model(requests: Requests, algorithm: str) -> int:
    interval, burst = WINDOW // COUNT, 1 if algorithm == "gcra" else COUNT
    counts: Counter[tuple[int, int]] = Counter()
    new_at: dict[int, int] = {}
    for second, client in sorted(requests):
        window, elapsed = divmod(second, WINDOW)
        if algorithm.endswith("window"):
            previous = counts[client, window - 1] if algorithm == "sliding_window" else 0
            fits = previous * (WINDOW - elapsed) // WINDOW + counts[client, window] < COUNT
        else:
            owed = max(0, new_at.get(client, 0) - second)
            if fits := owed <= (burst - 1) * interval:
                new_at[client] = second + owed + interval
        counts[client, window] += fits
    return counts.total()


def time_replay(log: Path, algorithm: str, admitted: int) -> float:
    rule = f"{COUNT}/{WINDOW}s {algorithm}"
    command = [str(harness.BIN / "tidegate"), "replay", str(log), "--limit", rule, "--json"]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - start
    harness.check_admitted(algorithm, json.loads(output)[0]["allowed"], admitted, admitted)
    return seconds


def measure_formats(requests: Requests, folder: Path) -> None:
    templates = {("replay-lines", name): line for name, line in OTHER_LINES.items()}
    for name, entry in JSON_LINES.items():
        text = json.dumps(entry, separators=(",", ":"))
        templates["replay-json", name] = re.sub(r'\{(?=")|(?<![0-9])\}', r"\g<0>\g<0>", text)
    admitted, contestants = admitted_by_model(requests, "token_bucket"), {}
    for (_, name), template in templates.items():
        with (folder / name).open("w") as log:
            log.write(IIS_HEADER if name == "iis" else "")
            for second, client in requests:
                log.write(template.format(*divmod(client, 256), *divmod(second, 60), second) + "\n")
        contestants[name] = partial(time_replay, folder / name, "token_bucket", admitted)
    times = harness.interleave(contestants)
    rates = {name: [len(requests) / s / 1e6 for s in each] for name, each in times.items()}
    harness.figures("`replay`, other formats", "million lines a second", rates)
    for target, name in templates:
        harness.score(target, name, rates[name])


def main() -> None:
    lines = int(sys.argv[1]) if len(sys.argv) > 1 else 150_000
    requests = make_requests(lines)
    with tempfile.TemporaryDirectory() as folder:
        logs = {hours: Path(folder, f"{hours}.log") for hours in (1, 10)}
        for hours, log in logs.items():
            write_log(log, requests, hours)
        contestants = {}
        for algorithm in ALGORITHMS:
            admitted = admitted_by_model(requests, algorithm)
            for hours, log in logs.items():
                run = partial(time_replay, log, algorithm, hours * admitted)
                contestants[f"{algorithm} {hours}"] = run
        times = harness.interleave(contestants)
        measure_formats(make_requests(3 * lines), Path(folder))

    rates = {name: [10 * lines / s / 1e6 for s in times[f"{name} 10"]] for name in ALGORITHMS}
    harness.figures(
        f"`replay`, {10 * lines:,} lines of a Combined log",
        "million lines a second",
        {f"tidegate {name}": rate for name, rate in rates.items()},
    )
    for name, rate in rates.items():
        harness.score("replay-rate", name, rate)
        harness.score("replay-growth", name, harness.ratio(times[f"{name} 10"], times[f"{name} 1"]))


if __name__ == "__main__":
    main()
