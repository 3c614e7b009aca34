"""tidegate.testing, on an app that was made at import."""

import asyncio
import gc
import unittest
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support.redis_servers import HOST, free_port
from tidegate import Limiter, MemoryStorage, RateLimitExceeded, Rule
from tidegate.adapters import fastapi
from tidegate.testing import Clock

app = FastAPI()
limiter = fastapi.Limiter(app, storage=f"redis://{HOST}:{free_port()}?on_failure=deny")
app.get("/a")(limiter.limit("2/hour")(lambda: None))
client = TestClient(app)
rule = Rule(f"redis://{HOST}:{free_port()}?on_failure=deny", "1/minute; 2 concurrent")


def statuses(count):
    return [client.get("/a").status_code for _ in range(count)]


@pytest.mark.parametrize("again", range(2))
def test_each_test_starts_clean_on_a_clock_that_it_moves(tidegate_clock, again):
    assert statuses(3) == [200, 200, 429]
    tidegate_clock.advance(1799.999999)
    assert statuses(1) == [429]
    tidegate_clock.advance(timedelta(microseconds=1))
    assert statuses(2) == [200, 429]


@pytest.mark.parametrize("again", range(2))
def test_a_rule_made_at_import_starts_clean_too(tidegate_clock, again):
    with rule.hold_sync("k"):
        tidegate_clock.advance(45)
    assert rule.peek_sync("k").retry_after == 15


def test_a_rule_goes_back_to_its_own_store_even_with_a_permit_out():
    storage = MemoryStorage()
    before = Rule(storage, "2/day")
    before.acquire_sync("k")
    with Clock():
        within = Rule(storage, "2/day")
        assert [each.acquire_sync("k").remaining for each in (before, within)] == [1, 0]
        (held := rule.hold_sync("k")).__enter__()
    gc.collect()
    held.__exit__(None, None, None)
    assert [each.peek_sync("k").remaining for each in (before, within)] == [1, 1]
    assert rule.peek_sync("k").degraded


class WithUnittest(unittest.TestCase):
    def test(self):
        clock = self.enterContext(Clock(datetime(2027, 3, 1, tzinfo=UTC)))
        assert client.get("/a").headers["X-RateLimit-Reset"] == str(int(clock.now) + 1800)


def test_the_store_is_as_it_was_afterwards():
    storage = MemoryStorage()
    first, second = (Limiter(storage=storage).limit("1/day", name="n")(print) for _ in "ab")
    first()
    with Clock():
        first()
        with pytest.raises(RateLimitExceeded):
            second()
    with pytest.raises(RateLimitExceeded):
        second()
    assert statuses(1) == [503]


@pytest.mark.parametrize("storage", [None, "memory://"])
def test_reset_all(storage):
    plain = Limiter(storage=storage)
    work = plain.limit("1/day", key_func=lambda key: key)(lambda key: key)
    for reset_all in plain.reset_all_sync, lambda: asyncio.run(plain.reset_all()):
        assert list(map(work, range(2000))) == list(range(2000))
        with pytest.raises(RateLimitExceeded):
            work(0)
        reset_all()


def test_reset_all_spares_a_store_that_others_may_use(tmp_path):
    for named in limiter, Limiter(storage=f"shared://{tmp_path}/store"):
        with pytest.raises(ValueError, match="only a default or memory store"):
            named.reset_all_sync()
