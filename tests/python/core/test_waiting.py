"""Blocking calls. Lower bounds on time are exact; upper bounds leave room for a loaded machine."""

import asyncio
import gc
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import tidegate
from support.redis_servers import wait_until
from tidegate import Rule, acquire_all, open_storage


@pytest.fixture(params=["memory", "single"])
def storage(request, new_url):
    return open_storage(new_url(request.param))


def waiting(rule, cost=1, **options):
    return asyncio.create_task(rule.acquire("key", cost, block=True, **options))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def test_a_turn_past_the_timeout_is_denied_at_once(storage, call):
    rule = Rule(storage, "10/10minutes")
    rule.acquire_sync("key", 10)
    began = time.monotonic()
    result = call(rule, "acquire", "key", block=True, timeout=50)
    assert time.monotonic() - began < 10
    assert not result and 50 < result.retry_after <= 60


def test_the_result_describes_the_end_of_the_wait(storage, call):
    rule = Rule(storage, "10/5s")
    began = time.monotonic()
    rule.acquire_sync("key", 10)
    result = call(rule, "acquire", "key", block=True, timeout=20)
    assert time.monotonic() - began >= 0.5
    assert (result.allowed, result.delay, result.retry_after) == (True, 0, 0)
    assert result.reset_after <= 5


def test_an_oversized_cost_returns_at_once(storage, call):
    result = call(Rule(storage, "10/minute gcra"), "acquire", "key", 1000, block=True)
    assert (result.allowed, result.retry_after) == (False, math.inf)


@pytest.mark.parametrize("algorithm", ["gcra", "leaky_bucket"])
def test_timer_jitter_denies_nobody(storage, call, algorithm):
    rule = Rule(storage, "100/second", algorithm=algorithm)
    began = time.monotonic()
    assert all(call(rule, "acquire", "key", block=True) for _ in range(50))
    assert 0.49 <= time.monotonic() - began < 10


def test_waiters_go_in_order_whatever_their_costs(storage):
    rule = Rule(storage, "500/second burst 20")
    order = []

    async def one(number):
        assert await rule.acquire("key", 20 if number % 5 == 0 else 1, block=True)
        order.append(number)

    async def main():
        await asyncio.gather(*map(one, range(40)))

    asyncio.run(main())
    assert order == list(range(40))


def test_ten_thousand_waiters():
    rule = Rule("memory://", "10000/second gcra")
    order = []

    async def one(number):
        assert await rule.acquire("key", block=True)
        order.append(number)

    async def main():
        await asyncio.gather(*map(one, range(10_000)))

    began = time.monotonic()
    asyncio.run(main())
    # One millisecond timer for each waiter would take ten seconds.
    assert 0.9999 <= time.monotonic() - began < 9
    assert order == list(range(10_000))


def test_cancelled_waiters_cost_the_others_nothing(storage):
    """A hundred callers a second, each of whom gives up after a second."""
    rule = Rule(storage, "10/second gcra")

    async def one(number):
        await asyncio.sleep(number / 100)
        try:
            return (await asyncio.wait_for(rule.acquire("key", block=True), 1)).allowed
        except TimeoutError:
            return False

    async def main():
        return sum(await asyncio.gather(*map(one, range(200))))

    began = time.monotonic()
    admitted = asyncio.run(main())
    # If cancelled turns were lost, only the first second's eleven would get through.
    assert 22 <= admitted <= 10 * (time.monotonic() - began) + 1


def test_a_cancelled_queue_leaves_nothing_behind(storage):
    rule = Rule(storage, "1/minute gcra")

    async def main():
        await rule.acquire("key")
        tasks = [waiting(rule) for _ in range(1000)]
        await until(lambda: rule.peek_sync("key").retry_after > 60)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)

    asyncio.run(main())
    wait_until(lambda: rule.peek_sync("key").retry_after <= 60 - 0.001, "the hand-back", 10)


def test_a_loop_that_shuts_down_hands_its_turn_back(storage):
    rule = Rule(storage, "1/hour gcra")

    async def main():
        await rule.acquire("key")
        task = waiting(rule)
        await until(lambda: rule.peek_sync("key").retry_after > 3600)
        assert not task.done()

    asyncio.run(main())
    wait_until(lambda: rule.peek_sync("key").retry_after <= 3600, "the hand-back")


def test_cancelling_during_a_call_to_redis_hands_its_turn_back(single, new_url):
    rule = Rule(new_url("single"), "1/hour gcra")

    def scripts_run():
        stats = single.info("INFO", "commandstats")
        fields = [stats.get(f"cmdstat_{name}", "calls=0") for name in ("eval", "evalsha")]
        return sum(int(field.split(",")[0].removeprefix("calls=")) for field in fields)

    async def main():
        await rule.acquire("key")
        before = scripts_run()
        with single.stalled():
            task = waiting(rule)
            await asyncio.sleep(0.1)
            task.cancel()
            await asyncio.wait([task], timeout=10)
            assert task.cancelled()
        await until(lambda: scripts_run() >= before + 2)
        assert 3500 < (await rule.peek("key")).retry_after <= 3600

    asyncio.run(main())


def test_a_waiter_behind_a_long_line_is_denied_by_its_timeout(storage):
    rule = Rule(storage, "1/hour gcra")

    async def main():
        await rule.acquire("key")
        ahead = [waiting(rule) for _ in range(3)]
        assert not await asyncio.wait_for(waiting(rule, timeout=0.05), 20)
        assert not any(task.done() for task in ahead)

    asyncio.run(main())


def test_a_stalled_loop_does_not_release_its_queue_at_once(storage):
    rule = Rule(storage, "20/second gcra")
    starts = []

    async def one():
        await rule.acquire("key", block=True)
        starts.append(time.monotonic())

    async def main():
        tasks = [asyncio.create_task(one()) for _ in range(14)]
        await until(lambda: starts)
        time.sleep(0.8)
        left, resumed = len(tasks) - len(starts), time.monotonic()
        await asyncio.gather(*tasks)
        assert starts[-1] - resumed >= (left - 2) * 0.05

    asyncio.run(main())


def test_threads_and_loops_share_one_line(storage):
    rule = Rule(storage, "400/second gcra")

    async def ten():
        return all(await asyncio.gather(*(waiting(rule) for _ in range(10))))

    def work(number):
        if number % 2:
            return all(asyncio.run(ten()) for _ in range(3))
        return all(rule.acquire_sync("key", block=True) for _ in range(30))

    began = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert time.monotonic() - began >= 239 / 400


@pytest.mark.parametrize("way", ["acquire", "hold", "decorator"])
def test_an_abandoned_loop_does_not_hold_up_the_line(way):
    storage = open_storage("memory://")
    rule = Rule(storage, "10/second gcra", name="line")

    async def held():
        async with rule.hold("key", block=True):
            pass

    limit = tidegate.Limiter(storage=storage).limit(
        "10/second gcra", name="line", key_func=lambda: "key", block=True
    )
    call = {
        "acquire": lambda: rule.acquire("key", block=True),
        "hold": held,
        "decorator": limit(partial(asyncio.sleep, 0)),
    }[way]
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    tasks = [loop.create_task(call()) for _ in range(50)]
    loop.run_until_complete(tasks[0])
    loop.close()
    began = time.monotonic()
    assert rule.acquire_sync("key", block=True, timeout=30)
    assert time.monotonic() - began < 25  # not by the last try, when its time is up
    del tasks, loop
    gc.collect()
    assert rule.acquire_sync("key", block=True, timeout=30)


def test_a_blocked_thread_releases_the_gil_and_answers_ctrl_c(storage):
    rule = Rule(storage, "1/hour gcra")
    rule.acquire_sync("key")

    def interrupt():
        wait_until(lambda: rule.peek_sync("key").retry_after > 3600, "the booking")
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A shell ignores SIGINT in the programs that it starts in the background.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            rule.acquire_sync("key", block=True)
    finally:
        signal.signal(signal.SIGINT, previous)
    wait_until(lambda: rule.peek_sync("key").retry_after <= 3600, "the hand-back")


def test_a_thread_that_is_held_up_past_its_turn_goes_on(storage):
    """A signal's handler stands in for the scheduler, which may stop a thread at any point."""
    rule = Rule(storage, "2/second gcra")
    rule.acquire_sync("key")
    interrupt = partial(signal.pthread_kill, threading.main_thread().ident, signal.SIGUSR1)
    previous = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.6))
    timer = threading.Timer(0.1, interrupt)
    try:
        timer.start()
        assert rule.acquire_sync("key", block=True)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


def test_several_items_wait_for_the_slowest(storage, call):
    calls, tokens = Rule(storage, "1000/second"), Rule(storage, "1000/second", name="tokens")
    items = [(calls, "key", 1), (tokens, "key", 600)]
    began = time.monotonic()
    assert all(call(tidegate, "acquire_all", items, block=True) for _ in range(2))
    assert time.monotonic() - began >= 0.2
    tokens.pause_sync("key", 600)
    assert not call(tidegate, "acquire_all", items, block=True, timeout=60)


def test_several_items_keep_their_place(storage):
    calls, tokens = Rule(storage, "1000/second"), Rule(storage, "2000/second burst 100")
    order = []

    async def one(number):
        items = [(calls, "key", 1), (tokens, "key", 1 if number % 2 else 100)]
        assert await acquire_all(items, block=True)
        order.append(number)

    async def main():
        await asyncio.gather(*map(one, range(10)))

    asyncio.run(main())
    assert order == list(range(10))
