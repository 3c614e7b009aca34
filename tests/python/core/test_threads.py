"""Threads that share limiters. They overlap most on a Python with no GIL, where test_versions.py
runs them too."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tidegate import Limiter, RateLimitExceeded, Rule, metrics

THREADS = 8


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(work):
    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda number: work(barrier.wait()), range(THREADS)))


@pytest.mark.parametrize("kind", ["memory", "single"])
def test_each_result_has_its_own_count_and_headers(kind, new_url):
    calls = 2000 if kind == "memory" else 200
    url = "memory://" if kind == "memory" else new_url(kind)
    rule = Rule(url, f"{THREADS * calls // 2}/366d")

    def work(_):
        results = [rule.acquire_sync("key") for _ in range(calls)]
        assert all(each.headers["X-RateLimit-Remaining"] == str(each.remaining) for each in results)
        return [each.remaining for each in results if each.allowed]

    remaining = sorted(count for each in together(work) for count in each)
    assert remaining == list(range(THREADS * calls // 2))


def test_a_decorator_admits_its_limit_while_metrics_are_added():
    from prometheus_client import CollectorRegistry

    limiter = Limiter(storage="memory://")
    limited = limiter.limit("5000/366d", key_func=lambda key: key)(lambda key: 1)

    def work(number):
        admitted = 0
        for call in range(1500):
            if number == 0 and call == 300:
                metrics.prometheus(limiter, registry=CollectorRegistry())
            try:
                admitted += limited("key")
            except RateLimitExceeded as denial:
                assert denial.retry_after > 0
        return admitted

    assert sum(together(work)) == 5000


def test_waiters_never_pass_a_cap():
    rule, inside, most = Rule("memory://", "2 concurrent"), [], []

    def work(number):
        for _ in range(300):
            with rule.hold_sync("key", block=True, timeout=60):
                inside.append(number)
                most.append(len(inside))
                inside.remove(number)

    together(work)
    assert len(most) == THREADS * 300
    assert max(most) <= 2
    assert rule.peek_sync("key").limits[0].used == 0


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_among_busy_threads_can_decide():
    rule, done = Rule("memory://", "1000000/second"), threading.Event()

    def fork_and_decide():
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            os._exit(rule.acquire_sync("own").remaining != 999_999)
        return os.waitpid(child, 0)[1]

    def work(number):
        if number:
            while not done.is_set():
                rule.acquire_sync("key")
            return 0
        try:
            return any(fork_and_decide() for _ in range(200))
        finally:
            done.set()

    assert not any(together(work))
