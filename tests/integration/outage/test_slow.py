"""A Redis that is far away or stops for a moment admits no more, and locks nobody out."""

import asyncio
import contextlib
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.redis_servers import wait_until
from support.serving import forwarded
from tidegate import Limiter, RateLimitExceeded, Rule


def all_at_once(count, function):
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(lambda _: function(), range(count)))


def test_a_queue_in_nginx_is_no_outage(nginx, link, url):
    link.delay = 0.14
    site = nginx(
        "tidegate_limit 300/month name=plan; location / { empty_gif; }", f"tidegate_store {url};"
    )
    assert all_at_once(700, lambda: site.request("/").status).count(200) == 300
    assert "Redis" not in site.errors
    assert {line[-2] for line in site.logged(700)} == {"-"}


def test_a_queue_in_the_server_is_no_outage(serve, link, url):
    link.delay = 0.14
    server = serve([{"name": "plan", "limit": "300/month"}], "--store", url)
    # So many threads in this process would hold up the link's, and make it slower than it says.
    curl = ["curl", "--silent", "--parallel", "--parallel-immediate", "--parallel-max", "300"]
    curl += [f"-H{name}: {value}" for name, value in forwarded()]
    curl += ["--noproxy", "*", "--write-out", "%{stderr}%{http_code} ", "--no-progress-meter"]
    target = "http://{}:{}/check?[1-900]".format(*server.address)
    statuses = subprocess.run([*curl, target], capture_output=True, text=True).stderr.split()
    assert Counter(statuses) == {"200": 300, "429": 600}
    assert server.metric("decisions_total", degraded="true") == 0


def test_each_round_trip_has_the_whole_timeout(python, link, url, elsewhere):
    assert Rule(elsewhere, "3/day", name="jobs").acquire_sync("k", 3).allowed
    link.delay = 0.2
    job = "r = Rule(storage, '3/day', name='jobs').acquire_sync('k'); print(r.allowed, r.degraded)"
    assert [python(url, job) for _ in range(3)] == [["False", "False"]] * 3


@pytest.mark.parametrize("kind", ["fixed_window", "token_bucket", "rolling_window"])
def test_holds_that_redis_runs_late_cost_what_they_were_settled_to(
    redis, storage, url, elsewhere, kind
):
    text = f"100M/366d {kind}"
    rule = Rule(storage(url), text)

    async def work():
        async with rule.hold("k", 4000) as held:
            await held.settle(10)

    async def main():
        await rule.peek("k")
        with redis.stalled():
            await asyncio.gather(*(work() for _ in range(100)), asyncio.sleep(1))

    asyncio.run(main())
    wait_until(lambda: not rule.storage.stats()["unsent"], "the journal")
    assert 980 <= Rule(elsewhere, text).peek_sync("k").limits[0].used <= 1000


def test_a_call_sent_just_before_the_first_gives_up_counts_once(redis, storage, url, elsewhere):
    rule = Rule(storage(url), "100/366d fixed_window")

    async def main():
        await rule.peek("k")
        with redis.stalled():
            first = asyncio.create_task(rule.acquire("k"))
            await asyncio.sleep(0.2)
            second = asyncio.create_task(rule.acquire("k"))
            assert (await first).degraded
        assert (await second).allowed

    asyncio.run(main())
    wait_until(lambda: not rule.storage.stats()["unsent"], "the journal")
    assert Rule(elsewhere, "100/366d fixed_window").peek_sync("k").remaining == 98


def test_good_logins_that_redis_runs_late_ban_nobody(redis, storage, url):
    limiter = Limiter(storage=storage(url))
    log_in = limiter.limit("5/15min rolling_window; ban 1h", name="login", only_failures=True)(
        lambda: True
    )
    assert log_in()
    with redis.stalled():
        assert all_at_once(5, log_in) == [True] * 5
        time.sleep(0.75)
    time.sleep(1)
    assert [log_in() for _ in range(6)] == [True] * 6
    assert limiter.peek_sync("login", "").remaining == 5


def test_good_logins_in_nginx_that_redis_runs_late_ban_nobody(nginx, redis, url):
    limit = 'tidegate_limit "5/15min rolling_window; ban 1h" name=login failures=401;'
    site = nginx(limit + "location / { APP }", f"tidegate_store {url};")
    assert site.statuses(6, "/") == [200] * 6
    time.sleep(0.5)
    with redis.stalled():
        assert all_at_once(5, lambda: site.request("/").status) == [200] * 5
        time.sleep(0.75)
    time.sleep(1)
    assert site.statuses(6, "/", {"X-Status": 401}) == [401] * 5 + [429]


def test_a_stall_costs_a_tenth_of_a_month(redis, storage, url, elsewhere):
    rule = Rule(storage(url), "1000/month")
    assert Rule(elsewhere, "1000/month").acquire_sync("k", 1000).allowed
    with redis.stalled():
        results = [rule.acquire_sync("k") for _ in range(300)]
    assert [result.allowed for result in results] == [True] * 100 + [False] * 200
    assert all(result.degraded and result.retry_after == 1 for result in results[100:])


@pytest.mark.parametrize(("option", "seconds"), [("", 35), ("&permit_ttl=2s", 4)])
def test_many_permits_are_renewed_together(link, storage, url, elsewhere, option, seconds):
    """Renewed one by one, they would take 50 s, and so lapse under any permit_ttl up to that."""
    link.delay = 0.1
    rule = Rule(storage(url + option), "500 concurrent")
    witness = Rule(elsewhere, "500 concurrent")

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            await asyncio.gather(*(stack.enter_async_context(rule.hold("k")) for _ in range(500)))
            for _ in range(5 * seconds):
                time.sleep(0.2)
                assert witness.peek_sync("k").remaining == 0
            link.delay = 0

    asyncio.run(main())
    assert witness.peek_sync("k").remaining == 500


def test_a_thread_that_could_not_be_started_is_tried_again(storage, url, elsewhere, monkeypatch):
    rule = Rule(storage(f"{url}&permit_ttl=600ms"), "2 concurrent")

    def refuse(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with rule.hold_sync("k"):
            pass
    with rule.hold_sync("k"), rule.hold_sync("k"):
        time.sleep(1.5)
        with pytest.raises(RateLimitExceeded), Rule(elsewhere, "2 concurrent").hold_sync("k"):
            pass


def test_reloading_nginx_drops_no_request(nginx, link, url):
    link.delay = 0.005
    setup = "tidegate_limit 1M/hour name=api; location / { empty_gif; }", f"tidegate_store {url};"
    site = nginx(*setup)
    done = threading.Event()

    def ask():
        statuses = []
        while not done.is_set():
            statuses.append(site.request("/").status)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            for _ in range(10):
                site.reload(*setup)
        finally:
            done.set()
    assert {status for client in clients for status in client.result()} == {200}
    assert "alert" not in site.errors


def test_the_first_call_opens_no_file(url, tmp_path):
    program = f"""
import asyncio, os, time, tidegate
rule = tidegate.Rule({url!r}, "5/day", name="api")
os.access("the store is open", 0)
assert not asyncio.run(rule.acquire("k")).degraded
time.sleep(0.6)
"""
    trace = ["strace", "-f", "-e", "trace=%file", "-o", tmp_path / "trace"]
    subprocess.run([*trace, sys.executable, "-c", program], check=True)
    opening, calling = (tmp_path / "trace").read_text().split("the store is open")
    assert "/tidegate-" in opening and "/tidegate-" not in calling
