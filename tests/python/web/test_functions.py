import asyncio
import contextlib
import contextvars
import functools
import inspect
import math
import os
import pickle
import subprocess
import sys
import threading
import time

import pytest
from prometheus_client import CollectorRegistry

from python.web.kits import passes_through
from tidegate import AlgorithmType, metrics
from tidegate.limiter import Limiter, RateLimitExceeded


@pytest.fixture
def limiter(storage):
    return Limiter(storage=storage)


def admitted(function, times, *args, **kwargs):
    count = 0
    for _ in range(times):
        with contextlib.suppress(RateLimitExceeded):
            value = function(*args, **kwargs)
            if inspect.iscoroutine(value):
                asyncio.run(value)
            count += 1
    return count


def test_a_denial_raises_and_carries_the_result(limiter, clock):
    ran = []
    send = limiter.limit("2/minute")(lambda to: ran.append(to) or to)
    assert [send("a"), send("b")] == ["a", "b"]
    with pytest.raises(RateLimitExceeded, match="retry after 30 s") as denial:
        send("c")
    assert (denial.value.result.allowed, denial.value.retry_after) == (False, 30)
    assert pickle.loads(pickle.dumps(denial.value)).retry_after == 30
    clock.now += 30
    send("d")
    assert ran == ["a", "b", "d"]


@pytest.mark.parametrize("algorithm", AlgorithmType)
def test_each_algorithm(limiter, algorithm):
    call = limiter.limit("3/minute", algorithm=algorithm, timeout=0)(lambda: None)
    assert admitted(call, 5) == (1 if algorithm in ("gcra", "leaky_bucket") else 3)


def test_a_function_keeps_its_signature_and_kind(limiter):
    def plain(a: int, /, b: str = "x", *, c: float) -> str:
        """Words."""

    async def coroutine(a: int) -> None: ...

    def generator(a):
        yield

    async def async_generator(a):
        yield

    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for function in (plain, coroutine, generator, async_generator):
        limited = limiter.limit("1/second")(limiter.limit("1/minute")(function))
        assert inspect.signature(limited) == inspect.signature(function)
        assert (limited.__name__, limited.__doc__) == (function.__name__, function.__doc__)
        assert [kind(limited) for kind in kinds] == [kind(function) for kind in kinds]


def test_a_type_checker_sees_through_the_decorator(tmp_path):
    (tmp_path / "use.py").write_text(
        "from tidegate.limiter import Limiter\n"
        "@Limiter().limit('1/second', key_func=lambda n: n)\n"
        "async def double(n: int) -> int: return 2 * n\n"
        "reveal_type(double)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "use.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "def (n: int) -> typing.Coroutine[Any, Any, int]" in output.replace("builtins.", "")
    assert "Success" in output


def test_a_coroutine_is_charged_when_it_runs(limiter):
    @limiter.limit("2/minute")
    async def fetch():
        return 1

    async def main():
        fetch().close()
        return await asyncio.gather(fetch(), fetch(), fetch(), return_exceptions=True)

    first, second, third = asyncio.run(main())
    assert (first, second, type(third)) == (1, 1, RateLimitExceeded)


def test_generators_pass_on_what_they_are_sent_and_thrown(limiter):
    seen = []

    @contextlib.asynccontextmanager
    @limiter.limit("1/minute")
    async def session():
        try:
            yield "open"
        except KeyError:
            seen.append("caught")

    @limiter.limit("1/minute")
    def echo():
        seen.append((yield))

    async def use():
        async with session() as value:
            seen.append(value)
            raise KeyError

    assert admitted(use, 2) == 1
    running = echo()
    next(running)
    with pytest.raises(StopIteration):
        running.send("sent")
    assert seen == ["open", "caught", "sent"]
    with pytest.raises(RateLimitExceeded):
        next(echo())


def test_methods_and_callable_objects(limiter):
    class Client:
        def __init__(self, account):
            self.account = account

        @limiter.limit("1/minute", key_func=lambda self: self.account)
        def own(self): ...

        @limiter.limit("2/minute")
        async def __call__(self): ...

        @limiter.limit("3/minute")
        @classmethod
        def of_class(cls):
            assert cls is Client

        @limiter.limit("4/minute")
        @staticmethod
        def static(): ...

    ann, bob = Client("ann"), Client("bob")
    assert [admitted(call, 5) for call in (ann.own, bob.own)] == [1, 1]
    assert [admitted(call, 5) for call in (ann.of_class, ann.static)] == [3, 4]
    assert inspect.iscoroutinefunction(limiter.limit("9/minute")(ann))
    assert [admitted(call, 5) for call in (ann, bob)] == [2, 0]
    assert admitted(limiter.limit("2/minute")(functools.partial(max, 1)), 5, 2) == 2


def test_functions_with_one_name_have_their_own_state(limiter):
    decorate = limiter.limit("1/minute")
    assert [admitted(decorate(lambda: None), 2) for _ in range(3)] == [1, 1, 1]
    shared = limiter.limit("1/minute", name="provider")
    assert [admitted(shared(lambda: None), 2) for _ in range(2)] == [1, 0]


def test_decorating_again_does_not_start_afresh(limiter):
    def work(): ...

    assert [admitted(limiter.limit("1/minute")(work), 1) for _ in range(3)] == [1, 0, 0]


@pytest.mark.parametrize("between", [lambda function: function, passes_through])
@pytest.mark.parametrize("is_async", [False, True])
def test_stacked_and_default_limits_are_all_or_nothing(storage, between, is_async):
    async def work(): ...

    limiter = Limiter(storage=storage, default_limits=["100/hour"])
    inner = limiter.limit("2/second")(work if is_async else lambda: None)
    assert admitted(limiter.limit("20/minute", name="slow")(between(inner)), 20) == 2
    assert limiter.peek_sync("slow").remaining == 18
    assert limiter.peek_sync("default").remaining == 98


def test_a_denial_inside_the_function_refunds_nothing(limiter):
    inner = limiter.limit("0/minute")(lambda: None)
    outer = limiter.limit("5/minute")(lambda: inner())
    assert admitted(outer, 2) == 0
    assert limiter.peek_sync(outer).remaining == 3


def test_rule_key_and_cost_are_functions_of_the_arguments(limiter):
    async def plan(account, text):
        await asyncio.sleep(0)
        return "10/minute" if account == "pro" else "4/minute"

    @limiter.limit(
        plan,
        key_func=lambda account, text: account,
        cost=lambda account, text: len(text),
        exempt_when=lambda account, text: account == "staff",
    )
    def translate(account, text): ...

    async def inside_a_loop():
        translate("other", "ab")

    counts = [admitted(translate, 9, account, text="ab") for account in ("free", "pro", "staff")]
    assert counts == [2, 5, 9]
    asyncio.run(inside_a_loop())
    with pytest.raises(TypeError, match="rule="):
        limiter.peek_sync(translate, "pro")
    asyncio.run(limiter.reset(translate, "pro", rule="10/minute"))
    assert asyncio.run(limiter.peek(translate, "pro", rule="10/minute")).remaining == 10


def test_a_function_that_cannot_take_the_arguments_is_refused_at_once(limiter):
    def send(to, text, urgent=False): ...

    for key_func in lambda to, text, urgent=False: to, lambda *args, **kwargs: 0, lambda **k: 0:
        limiter.limit("1/hour", key_func=key_func)(send)
    for key_func in lambda: "key", lambda to: to:
        with pytest.raises(TypeError, match=r"key_func must take \(to, text\)"):
            limiter.limit("1/hour", key_func=key_func)(send)


def test_only_failures_count(limiter):
    @limiter.limit("2/hour", only_failures=True)
    def parse(text):
        return int(text)

    check = limiter.limit("1/hour", only_failures=lambda ok: not ok)(lambda ok: ok)
    assert admitted(parse, 5, "1") == 5
    for _ in range(2):
        with pytest.raises(ValueError):
            parse("x")
    assert admitted(parse, 1, "1") == 0
    assert [admitted(check, 3, ok) for ok in (True, False, True)] == [3, 1, 0]


def test_a_shadow_limit_only_logs(limiter, caplog):
    assert admitted(limiter.limit("1/hour", shadow=True, name="trial")(lambda: None), 3) == 3
    assert caplog.messages == ["shadow limit trial would have denied a call"] * 2


@pytest.mark.parametrize(
    "options", [{"algorithm": "leaky_bucket"}, {"algorithm": "gcra", "block": True}]
)
def test_queued_calls_run_at_the_rate(options):
    limit, starts = Limiter().limit("50/second", **options), []

    @limit
    async def work():
        starts.append(time.monotonic())

    async def main():
        await asyncio.gather(*(work() for _ in range(8)))

    began = time.monotonic()
    asyncio.run(main())
    assert len(starts) == 8
    assert all(start - began >= n * 0.02 - 0.002 for n, start in enumerate(starts))

    starts.clear()
    sync_work = limit(lambda: starts.append(time.monotonic()))
    threads = [threading.Thread(target=sync_work) for _ in range(5)]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(starts) == 5
    assert all(start - began >= n * 0.02 - 0.002 for n, start in enumerate(sorted(starts)))


def test_a_cancelled_waiter_is_charged_nothing():
    limiter = Limiter()

    @limiter.limit("9/day", name="daily")
    @limiter.limit("1/hour", block=True)
    async def work(): ...

    async def main():
        await work()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(work(), 0.02)

    asyncio.run(main())
    assert limiter.peek_sync("daily").remaining == 8


def test_forked_children_share_the_default_store():
    work = Limiter().limit("100/day")(lambda: None)
    children = []
    for _ in range(4):
        if (pid := os.fork()) == 0:
            os._exit(admitted(work, 50))
        children.append(pid)
    assert sum(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children) == 100


@pytest.mark.parametrize(
    ("rule", "options", "error", "message"),
    [
        ("5/fortnight", {}, ValueError, "fortnight"),
        (5, {}, TypeError, "rule"),
        ("5/minute", {"algorithm": "magic"}, ValueError, "magic"),
        (lambda: "5/minute", {"algorithm": "magic"}, ValueError, "magic"),
        *[("5/minute", {"cost": cost}, TypeError, "cost") for cost in (1.5, True, "1")],
        ("5/minute", {"cost": -1}, ValueError, "cost"),
        *[("5/minute", {"timeout": time}, ValueError, "timeout") for time in (-1, math.nan)],
        ("5/minute", {"timeout": "1s"}, TypeError, "timeout"),
        ("5/minute", {"key_func": "user"}, TypeError, "key_func"),
        ("5/minute", {"name": 1}, TypeError, "name"),
        ("5/minute", {"methods": ["GET"]}, TypeError, "methods"),
        ("5/minute", {"per_method": True}, TypeError, "per_method"),
    ],
)
def test_a_bad_declaration_fails_at_once(limiter, rule, options, error, message):
    with pytest.raises(error, match=message):
        limiter.limit(rule, **options)


class Later:
    def __init__(self, value):
        self.value = value

    def __await__(self):
        yield from ()
        return self.value


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("a", Later("a"), "b"),
        (7, "7", 8),
        (None, "", b"b"),
        ("k" * 100_000, Later("k" * 100_000), "k" * 99_999),
    ],
    ids=["awaited", "int", "none", "long"],
)
def test_every_kind_of_key_is_worked_out_once(limiter, is_async, one, same, other):
    asked = []

    async def coroutine(key):
        pass

    limit = limiter.limit("2/day", key_func=lambda key: asked.append(key) or key)
    function = limit(coroutine if is_async else lambda key: None)
    assert [admitted(function, 1, key) for key in (one, same, one, same, other)] == [1, 1, 0, 0, 1]
    assert len(asked) == 5


def test_an_error_frees_the_permit_and_keeps_its_traceback(limiter):
    @limiter.limit("1 concurrent")
    def fail():
        raise KeyError("mine")

    for _ in range(2):
        with pytest.raises(KeyError, match="mine") as raised:
            fail()
        assert [entry.name for entry in raised.traceback][1:] == ["wrapper", "fail"]


def test_metrics_that_are_attached_later_count_a_function_that_is_in_use(limiter):
    function = limiter.limit("9/day", name="attached-later")(lambda: None)
    function()
    metrics.prometheus(limiter, registry=(registry := CollectorRegistry()))
    function()
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert sum(each.value for each in samples if "attached-later" in each.labels.values()) == 1


def test_a_call_may_meet_many_limits(limiter):
    function = functools.reduce(
        lambda inner, n: limiter.limit(f"{n}/day")(inner), range(3, 40), lambda: None
    )
    assert admitted(function, 5) == 3


def test_an_abandoned_call_may_be_closed_from_a_task_that_it_started(limiter):
    contexts = []

    @limiter.limit("9/day; 1 concurrent")
    async def work():
        contexts.append(contextvars.copy_context())
        await asyncio.sleep(0)

    abandoned = work()
    contextvars.copy_context().run(abandoned.send, None)
    contexts[0].run(abandoned.close)
    assert admitted(work, 1) == 1
