"""Envoy's rate limit service under h2load, beside an nghttp2 server that answers fixed bytes."""

import json
import re
import struct
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import harness
import load

CALLS, STREAMS, LIMIT = 50_000, 64, 4_000_000_000
METHOD = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
ENTRY = {"key": "remote_address", "value": "203.0.113.7"}


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def rate(port: int, message: Path) -> float:
    headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    command = ["h2load", f"-n{CALLS}", "-c1", f"-m{STREAMS}", "-d", str(message), *headers]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{port}{METHOD}"], text=True)
    harness.check_admitted("h2load", int(re.findall(r"(\d+) succeeded", report)[0]), CALLS, CALLS)
    return float(re.findall(r"([\d.]+) req/s", report)[0])


def charged(port: int) -> int:
    call = {"domain": "site", "descriptors": [{"entries": [ENTRY], "hitsAddend": 0}]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/json", json.dumps(call).encode()) as answer:
        return LIMIT - int(json.load(answer)["statuses"][0]["limitRemaining"])


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(port: int, *command: str | Path) -> int:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            load.await_listener(
                stack.enter_context(load.running(command, cwd=folder, **quiet)), port
            )
            return port

        limit = {"key": ENTRY["key"], "rate_limit": {"unit": "week", "requests_per_unit": LIMIT}}
        (folder / "limits.yaml").write_text(json.dumps({"domain": "site", "descriptors": [limit]}))
        entry = field(1, ENTRY["key"].encode()) + field(2, ENTRY["value"].encode())
        message = field(1, b"site") + field(2, field(1, entry))
        (folder / "message").write_bytes(struct.pack(">BI", 0, len(message)) + message)

        redis, sketch = load.free_port(), load.free_port()
        start(redis, "redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", "")
        ports = {"fixed bytes": start(sketch, harness.BIN / "bench_grpc_sketch", str(sketch))}
        stores = {"local": f"shared://{folder}/store", "Redis": f"redis://127.0.0.1:{redis}"}
        plain = {name: load.free_port() for name in stores}
        for name, store in stores.items():
            port = load.free_port()
            options = ["--store", store, "--listen", str(plain[name]), "--grpc-listen", str(port)]
            serve = harness.BIN / "tidegate", "serve", "--envoy-config", "limits.yaml"
            ports[f"tidegate, {name}"] = start(port, *serve, *options)

        rates = harness.interleave(
            {name: partial(rate, port, folder / "message") for name, port in ports.items()}
        )
        harness.figures("Envoy's service, one descriptor", "calls a second", rates)
        for name in stores:
            harness.check_admitted(name, charged(plain[name]), *[CALLS * harness.ROUNDS] * 2)
            ratios = harness.ratio(rates[f"tidegate, {name}"], rates["fixed bytes"])
            harness.score(f"envoy-{name.lower()}", "a fixed window", ratios)


if __name__ == "__main__":
    main()
