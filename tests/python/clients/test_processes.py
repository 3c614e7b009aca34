"""Several processes with the real SDKs, against a provider that counts for itself."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

from python.clients.provider import Bucket, Rolling
from tidegate.clients.httpx2 import PacedTransport

KINDS = {"token_bucket": Bucket, "rolling_window": Rolling}
WINDOW = 4


@contextlib.contextmanager
def working(count, sdk, provider, seconds, tokens_each, rule, **options):
    with contextlib.ExitStack() as stack:
        workers = []
        for number in range(count):
            terms = [sdk, provider.url, number % 2, seconds, tokens_each, rule, options]
            command = [sys.executable, Path(__file__).with_name("worker.py"), json.dumps(terms)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            workers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            worker.stdin.close()
        yield
        assert [worker.wait(60) for worker in workers] == [0] * count


@pytest.mark.parametrize(
    ("kind", "sdk", "tokens_each"),
    [("token_bucket", "openai", 800), ("rolling_window", "anthropic", 100)],
)
def test_no_429_and_nearly_all_that_is_allowed(provider, tmp_path, kind, sdk, tokens_each):
    provider.limits = {"requests": KINDS[kind](60, WINDOW), "tokens": KINDS[kind](40_000, WINDOW)}
    provider.cap, provider.latency = 6, 0.03
    options = {"tokens": f"40k/{WINDOW}s {kind}", "storage": f"shared://{tmp_path}/store"}
    with working(
        4, sdk, provider, 11, tokens_each, f"60/{WINDOW}s {kind}; 6 concurrent", **options
    ):
        pass
    assert provider.refusals == 0
    times, each_window = [at for at, _ in provider.served], min(60, 40_000 / tokens_each)
    span = 11 if kind == "token_bucket" else 3 * WINDOW
    allowed = each_window * (span / WINDOW + (kind == "token_bucket"))
    assert sum(at < times[0] + span for at in times) >= 0.95 * allowed


@pytest.mark.parametrize(
    ("kind", "sdk"), [("token_bucket", "anthropic"), ("rolling_window", "openai")]
)
def test_a_provider_with_half_the_limit_is_believed(provider, tmp_path, kind, sdk):
    provider.limits = {"requests": KINDS[kind](80, WINDOW), "tokens": KINDS[kind](20_000, WINDOW)}
    provider.cap, provider.latency = 6, 0.03
    options = {"tokens": f"40k/{WINDOW}s {kind}", "storage": f"shared://{tmp_path}/store"}
    with working(4, sdk, provider, 6, 100, f"160/{WINDOW}s {kind}; 6 concurrent", **options):
        pass
    assert len(provider.served) >= 150
    assert provider.refusals < 0.02 * len(provider.served)


def test_a_large_call_is_not_overtaken(provider, tmp_path):
    rule, options = "99/second; 8 concurrent", {"tokens": "2000/second"}
    options["storage"] = f"shared://{tmp_path}/store"
    large = {"model": "m", "max_tokens": 10, "messages": [{"content": "word" * 990}]}
    client = httpx2.Client(transport=PacedTransport(rule, **options))
    with working(3, "openai", provider, 4, 200, rule, **options):
        time.sleep(1.5)
        before = len(provider.served)
        client.post(provider.url, json=large, headers={"Authorization": "Bearer k"})
    # Each of three processes had booked a turn, and may book another before a permit is free.
    assert [tokens for _, tokens in provider.served[before:]].index(1000) <= 8
