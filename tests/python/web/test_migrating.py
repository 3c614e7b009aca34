"""Both sides of each difference that docs/migrating.md lists."""

import asyncio
import importlib
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import drogue.adapters.fastapi
import fastapi
import flask
import flask_limiter
import flask_limiter.util
import pytest
import slowapi
import slowapi.middleware
import slowapi.util

from python.web.kits import CLIENT, FastAPIKit, FlaskKit


def algorithm(package, name, limit=10, storage=None):
    storage = storage or importlib.import_module(f"{package}.core.storage.memory").MemoryStorage()
    kind = getattr(importlib.import_module(f"{package}.core.algorithms"), f"{name}Algorithm")
    return kind(storage=storage, limit=limit, window=3600.0)


def take(bucket, times=1, **options):
    return [asyncio.run(bucket.acquire("key", **options)) for _ in range(times)]


@pytest.mark.parametrize("package", ["drogue", "tidegate"])
def test_drogues_algorithms(package):
    ours = package == "tidegate"
    assert sum(r.allowed for r in take(algorithm(package, "GCRA"), 12)) == (1 if ours else 10)

    second = take(algorithm(package, "LeakyBucket"), 2)[1]
    assert second.allowed
    assert getattr(second, "delay", 0) == pytest.approx(360 if ours else 0, abs=30)

    small = algorithm(package, "TokenBucket")
    assert take(small, 10)[0].retry_after == (0.0 if ours else None)
    assert take(algorithm(package, "TokenBucket", 100, small.storage))[0].allowed == ours

    assert math.isinf(take(algorithm(package, "TokenBucket"), cost=1000)[0].retry_after) == ours
    if ours:
        with pytest.raises(ValueError, match="cost"):
            take(small, cost=-1)
    else:
        assert take(algorithm(package, "TokenBucket"), cost=-1)[0].remaining == 11


@pytest.mark.parametrize("package", ["drogue", "tidegate"])
def test_drogues_windows(package):
    window = algorithm(package, "FixedWindow", limit=1)
    ends = take(window)[0].reset_at
    if package == "drogue":
        ends += time.monotonic() - time.time()
    assert abs(math.remainder(ends, 3600)) < 1

    async def waits():
        blocked = asyncio.create_task(window.acquire("key", block=True))
        await asyncio.wait([blocked], timeout=0.05)
        return not blocked.done()

    assert asyncio.run(waits()) == (package == "tidegate")


class DrogueKit(FastAPIKit):
    def build(self, attach, options):
        self.app = fastapi.FastAPI()
        self.limiter = drogue.adapters.fastapi.DrogueLimiter(self.app)

    def shape(self, endpoint):
        async def view(request: fastapi.Request):
            return endpoint(request)

        return view


class SlowapiKit(DrogueKit):
    def build(self, attach, options):
        self.app = fastapi.FastAPI()
        self.limiter = slowapi.Limiter(slowapi.util.get_remote_address, **options)
        self.app.state.limiter = self.limiter
        self.app.add_middleware(slowapi.middleware.SlowAPIMiddleware)

    def shape(self, endpoint):
        view = super().shape(endpoint)
        view.__name__ = view.__qualname__ = f"view{len(self.app.routes)}"
        return view


class FlaskLimiterKit(FlaskKit):
    def build(self, attach, options):
        self.app = flask.Flask(__name__)
        self.limiter = flask_limiter.Limiter(
            flask_limiter.util.get_remote_address, app=self.app, storage_uri="memory://", **options
        )

    def shape(self, endpoint):
        view = super().shape(endpoint)
        view.__name__ = view.__qualname__ = f"view{len(self.app.view_functions)}"
        return view


OURS = [FastAPIKit, FlaskKit]
ALL = [*OURS, SlowapiKit, FlaskLimiterKit]


@pytest.mark.parametrize("kind", [FastAPIKit, DrogueKit])
def test_drogues_decorator(kind):
    kit = kind(False)
    window = drogue.AlgorithmType.FIXED_WINDOW if kind is DrogueKit else "fixed_window"
    kit.route("/a", kit.limiter.limit("2/day", algorithm=window), kit.limiter.limit("1/hour"))
    answers = [kit.call("/a") for _ in range(3)]
    outer_is_spent = answers[2].headers["X-RateLimit-Limit"] == "2"
    assert outer_is_spent == (kind is DrogueKit)
    expected = "application/json" if kind is DrogueKit else "application/problem+json"
    assert answers[2].headers["Content-Type"] == expected


@pytest.mark.parametrize("kind", ALL)
def test_default_limits(kind):
    kit = kind(False, default_limits=["1/day"])
    kit.route("/a")
    kit.route("/b")
    kit.route("/own", kit.limiter.limit("5/day"))
    statuses = [kit.call(path).status_code for path in ("/a", "/a", "/b", "/own", "/own")]
    assert statuses == ([200, 429, 429, 429, 429] if kind in OURS else [200, 429, 200, 200, 200])


@pytest.mark.parametrize("kind", ALL)
def test_urls_and_ipv6(kind):
    kit = kind(False)
    kit.route("/items/{item}", kit.limiter.limit("1/day"))
    kit.call("/items/1", "2001:db8::1")
    assert kit.call("/items/2", "2001:db8::1").is_success == (kind is SlowapiKit)
    assert kit.call("/items/1", "2001:db8::2").is_success == (kind not in OURS)


@pytest.mark.parametrize("kind", [SlowapiKit, FlaskLimiterKit])
def test_their_windows_begin_at_the_first_request_and_count_denials(kind):
    kit = kind(False)
    kit.route("/a", kit.limiter.limit("3/minute; 2/hour"))
    began = time.time()
    assert kit.statuses(3, "/a") == [200, 200, 429]
    store = kit.limiter.limiter.storage
    (minute,) = [key for key in store.storage if key.endswith("minute")]
    assert store.get(minute) == 3
    assert began <= store.get_expiry(minute) - 60 <= time.time()


def test_our_windows_begin_on_the_clock_and_count_no_denials(storage, clock):
    kit = FlaskKit(False, storage=storage, algorithm="fixed_window")
    view = kit.route("/a", kit.limiter.limit("3/minute; 2/hour"))
    clock.now += 45
    assert kit.statuses(3, "/a") == [200, 200, 429]
    minute = kit.limiter.peek_sync(view, CLIENT).limits[0]
    assert (minute.remaining, minute.reset_after) == (1, 15)


@pytest.mark.parametrize("kind", [FastAPIKit, SlowapiKit])
def test_requests_refused_ahead_of_the_endpoint(kind):
    kit = kind(False)

    @kit.app.get("/a")
    @kit.limiter.limit("1/day")
    def view(request: fastapi.Request, required: int): ...

    assert kit.statuses(2, "/a") == [422, 429 if kind is FastAPIKit else 422]


@pytest.mark.parametrize("kind", [FlaskKit, FlaskLimiterKit])
def test_overlapping_failures(kind):
    kit, entered, leave = kind(False), threading.Event(), threading.Event()
    option = "only_failures" if kind is FlaskKit else "deduct_when"

    @kit.app.get("/login")
    @kit.limiter.limit("1/day", **{option: lambda outcome: True})
    def login():
        if not entered.is_set():
            entered.set()
            leave.wait(60)
        return "", 401

    with ThreadPoolExecutor(1) as thread:
        thread.submit(kit.call, "/login")
        assert entered.wait(20)
        overlapping = kit.call("/login")
        leave.set()
    assert overlapping.status_code == (429 if kind is FlaskKit else 401)
