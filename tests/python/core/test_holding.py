"""hold, settle and permits, on every store."""

import asyncio
import contextlib
import fcntl
import gc
import multiprocessing
import os
import random
import signal
import threading
import time

import pytest
import trio

from tidegate import (
    RateLimitExceeded,
    Rule,
    acquire_all_sync,
    hold_all,
    hold_all_sync,
    open_storage,
)

STORES = ["memory", "shared", "single", "cluster"]
FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=STORES)
def url(request, new_url):
    return new_url(request.param)


@pytest.fixture
def storage(url, clock):
    return open_storage(url, clock=clock)


def used(rule, key="key"):
    return [limit.used for limit in rule.peek_sync(key).limits]


def eventually(test, patience=10):
    deadline = time.monotonic() + patience
    while not test():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_permit_lasts_as_long_as_the_block(storage):
    rule = Rule(storage, "2 concurrent; 10/hour")
    with rule.hold_sync("key") as first, rule.hold_sync("key", 3):
        assert first.result.limits[0].used == 1
        with pytest.raises(RateLimitExceeded) as denial, rule.hold_sync("key"):
            pass
        assert (denial.value.retry_after, denial.value.result.remaining) == (1, 0)
        assert used(rule) == [2, 4]
    with pytest.raises(KeyError), rule.hold_sync("key"):
        raise KeyError
    assert used(rule) == [0, 5]


def test_a_call_that_hands_out_no_permit_is_an_error(storage, call):
    rule = Rule(storage, "2 concurrent; 10/hour")
    for name, options in [("acquire", {}), ("acquire", {"block": True}), ("book", {})]:
        with pytest.raises(ValueError, match="use hold"):
            call(rule, name, "key", **options)
    with pytest.raises(ValueError, match="use hold"):
        acquire_all_sync([(rule, "key", 1)])
    assert used(rule) == [0, 0]


@pytest.mark.parametrize("kind", ["token_bucket", "rolling_window", "fixed_window", "in UTC"])
def test_settling_up_and_down(storage, clock, kind):
    rule = Rule(storage, f"1000/day {kind}")
    with rule.hold_sync("key", 400) as held:
        for cost in (100, 700, 1500, 1500, 50, 0, 20):
            clock.now += 1e-3
            assert held.settle_sync(cost).limits[0].used == cost
    assert used(rule) == [20]


def test_a_refund_comes_off_the_window_of_its_charge(storage, clock):
    rule = Rule(storage, "100/minute fixed_window")
    with rule.hold_sync("key", 50) as held:
        clock.set(61)
        assert rule.acquire_sync("key", 30)
        held.settle_sync(60)
        assert used(rule) == [40]
        held.settle_sync(0)
        assert used(rule) == [30]


def test_hold_all_takes_all_or_none_and_settles_by_name(storage):
    calls = Rule(storage, "1 concurrent", name="calls")
    tokens = Rule(storage, "100/month", name="tokens")

    async def main():
        with pytest.raises(RateLimitExceeded):
            async with hold_all([(calls, "other", 1), (tokens, "key", 101)]):
                pass
        assert used(calls, "other") == [0]
        async with hold_all([(calls, "other", 1), (tokens, "key", 80)]) as held:
            with pytest.raises(ValueError, match="name="):
                await held.settle(5)
            with pytest.raises(ValueError, match="'token'"):
                await held.settle(5, "token")
            with pytest.raises(ValueError, match="cost"):
                await held.settle(-1, "tokens")
            await held.settle(5, "tokens")
            assert used(calls, "other") == [1]

    asyncio.run(main())
    assert (used(calls, "other"), used(tokens)) == ([0], [5])


@pytest.mark.parametrize("items", [[], [("rule", "key", 1)], [1], [(None, "key")]])
def test_bad_items_are_named(items):
    with pytest.raises((TypeError, ValueError), match="item"), hold_all_sync(items):
        pass


def test_a_ban_shows_in_the_denial(storage):
    rule = Rule(storage, "1/minute rolling_window; ban 5m")
    assert rule.acquire_sync("key")
    with pytest.raises(RateLimitExceeded) as denial, rule.hold_sync("key"):
        pass
    assert (denial.value.result.banned, denial.value.retry_after) == (True, 300)


def test_a_hold_sleeps_out_a_leaky_buckets_queue():
    rule = Rule("memory://", "20/second leaky_bucket")
    began = time.monotonic()
    for _ in range(4):
        with rule.hold_sync("key"):
            pass
    assert time.monotonic() - began >= 0.15


def test_waiters_go_in_order_and_time_out(url):
    rule, order = Rule(url, "1 concurrent"), []

    async def work(number):
        async with rule.hold("key", block=True):
            order.append(number)
            await asyncio.sleep(0.002)

    async def main():
        async with rule.hold("key"):
            with pytest.raises(RateLimitExceeded):
                async with rule.hold("key", block=True, timeout=0.05):
                    pass
            tasks = [asyncio.create_task(work(number)) for number in range(20)]
            await asyncio.sleep(0.05)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert order == list(range(20))


def test_cancelled_tasks_never_exceed_the_cap_or_keep_a_permit(url):
    rule, chance = Rule(url, "3 concurrent"), random.Random(13)
    inside, seen = set(), []

    async def work(number):
        with contextlib.suppress(RateLimitExceeded):
            async with rule.hold("key", block=number % 2 == 0):
                inside.add(number)
                try:
                    seen.append(len(inside))
                    await asyncio.sleep(chance.random() / 500)
                finally:
                    inside.remove(number)

    async def main():
        tasks = []
        for number in range(1500):
            tasks.append(asyncio.create_task(work(number)))
            if chance.random() < 0.8:
                chance.choice(tasks[-5:]).cancel()
            await asyncio.sleep(chance.choice([0, 0, 0, 0.001]))
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert max(seen) == 3
    eventually(lambda: used(rule) == [0])


def test_a_hold_that_is_dropped_is_released(url):
    rule = Rule(url, "1 concurrent")

    async def forever():
        async with rule.hold("key"):
            await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(forever())
    loop.run_until_complete(asyncio.sleep(0.1))
    assert used(rule) == [1]
    loop.close()
    del task, loop
    gc.collect()
    with rule.hold_sync("key"):
        pass


def test_the_next_call_never_overtakes_a_release_in_the_background(url):
    rule = Rule(url, "1 concurrent")

    def generator():
        with rule.hold_sync("key"):
            yield

    for pause in range(300):
        next(generator())
        time.sleep(pause % 30 / 1e5)


def test_under_trio(url):
    rule = Rule(url, "1 concurrent")

    async def main():
        with trio.move_on_after(0.1):
            async with rule.hold("key", block=True):
                await trio.sleep_forever()
        async with rule.hold("key"):
            pass

    trio.run(main)


@pytest.mark.parametrize("kind", STORES[1:])
def test_a_forked_child_neither_holds_nor_releases(new_url, kind):
    rule = Rule(new_url(kind), "1 concurrent")
    with rule.hold_sync("key"):
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            assert used(rule) == [1]
    if not pid:
        os._exit(0)
    assert used(rule) == [0]


def test_a_permit_is_renewed_while_the_loop_is_blocked(new_url):
    rule = Rule(new_url("single") + "&permit_ttl=900ms", "1 concurrent")
    threads = set(threading.enumerate())

    async def main():
        async with rule.hold("key"):
            for _ in range(20):
                time.sleep(0.1)
                assert used(rule) == [1]

    asyncio.run(main())
    assert used(rule) == [0]
    eventually(lambda: set(threading.enumerate()) <= threads)


@contextlib.contextmanager
def holder(rule):
    holds = FORK.Event()

    def hold():
        with rule.hold_sync("key"):
            holds.set()
            time.sleep(60)

    process = FORK.Process(target=hold)
    process.start()
    try:
        assert holds.wait(10)
        yield process
    finally:
        process.kill()
        process.join()


def test_a_stopped_holder_lapses_and_is_counted_again(new_url):
    rule = Rule(new_url("single") + "&permit_ttl=300ms", "1 concurrent")
    with holder(rule) as process:
        os.kill(process.pid, signal.SIGSTOP)
        with rule.hold_sync("key", block=True, timeout=10):
            os.kill(process.pid, signal.SIGCONT)
            eventually(lambda: used(rule) == [2])
    eventually(lambda: used(rule) == [0])


def test_on_a_shared_store_only_death_frees_a_holder(new_url):
    rule = Rule(new_url("shared"), "1 concurrent")
    with holder(rule) as process:
        os.kill(process.pid, signal.SIGSTOP)
        with pytest.raises(RateLimitExceeded), rule.hold_sync("key", block=True, timeout=1.2):
            pytest.fail(f"admitted beside {process}, with {used(rule)} in use")
    with rule.hold_sync("key", block=True, timeout=10):
        pass


@pytest.mark.parametrize("kind", STORES[1:])
def test_holders_never_exceed_the_cap_while_processes_are_killed_stopped_and_forked(
    new_url, kind, tmp_path
):
    """A holder locks one of three files, which the kernel unlocks when it dies."""
    url = new_url(kind) + ("" if kind == "shared" else "&permit_ttl=1s")
    rule, chance = Rule(url, "3 concurrent"), random.Random(13)
    record = os.open(tmp_path / "record", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    seats = [os.open(tmp_path / f"seat{n}", os.O_CREAT | os.O_WRONLY) for n in range(3)]

    def sit():
        for seat in seats * 50:  # a holder may move from a seat that was tried to one that was not
            with contextlib.suppress(BlockingIOError):
                fcntl.lockf(seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return seat

    def work():
        while True:
            with rule.hold_sync("key", block=True) as held:
                seat = sit()
                os.write(record, b"?" if held.result.degraded else b"." if seat else b"!")
                if chance.random() < 0.05 and not os.fork():
                    raise SystemExit  # through the end of the block
                time.sleep(0.003)
                if seat:
                    fcntl.lockf(seat, fcntl.LOCK_UN)

    def start():
        process = FORK.Process(target=work)
        process.start()
        return process

    workers = [start() for _ in range(6)]
    try:
        for _ in range(40):
            time.sleep(0.04)
            victim = workers[at := chance.randrange(6)]
            if chance.random() < 0.2:
                victim.kill()
                victim.join()
                workers[at] = start()
            else:
                os.kill(victim.pid, signal.SIGSTOP)
                time.sleep(0.02)
                os.kill(victim.pid, signal.SIGCONT)
    finally:
        for process in workers:
            process.kill()
            process.join()
    marks = (tmp_path / "record").read_text()
    assert set(marks) == {"."} and len(marks) > 50
    eventually(lambda: used(rule) == [0])


def test_a_hold_cannot_be_entered_twice():
    rule = Rule("memory://", "5/day; 2 concurrent")
    with (hold := rule.hold_sync("key")), pytest.raises(RuntimeError, match="only once"), hold:
        pass
    assert rule.peek_sync("key").limits[0].used == hold.result.limits[0].used == 1


def test_a_hold_that_need_not_wait_is_still_an_awaitable_anywhere():
    rule = Rule("memory://", "10/hour; 1 concurrent")

    async def main():
        hold = rule.hold(key="key", cost=3)
        held = await asyncio.wait_for(hold.__aenter__(), 1)
        inside = [limit.used for limit in (await rule.peek("key")).limits]
        assert await asyncio.wait_for(hold.__aexit__(None, None, None), 1) is None
        return held.result.allowed, inside

    assert asyncio.run(main()) == (True, [3, 1])
    assert [limit.used for limit in rule.peek_sync("key").limits] == [3, 0]


@pytest.mark.parametrize("read", ["inside", "after", "never"])
@pytest.mark.parametrize("end", ["exit", "cycle"])
def test_a_holds_result_and_permit_do_not_depend_on_when_it_is_read(read, end):
    rule = Rule("memory://", "5/366d; 2 concurrent")
    with rule.hold_sync("key"):
        key = type("Key", (), {"__str__": lambda _: "key"})()
        key.held = held = rule.hold_sync(key, 2).__enter__()
        figures = [each.remaining for each in held.result.limits] if read == "inside" else None
        assert used(rule) == [3, 2]
        if end == "exit":
            held.__exit__(None, None, None)
        if read == "after":
            figures = [each.remaining for each in held.result.limits]
        del key, held
        gc.collect()
        assert (used(rule), figures) == ([3, 1], None if read == "never" else [2, 0])
