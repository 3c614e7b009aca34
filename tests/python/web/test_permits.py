"""Caps, `settle` and quotas through the decorator."""

import asyncio
import gc
import subprocess
import sys
import threading

import flask
import pytest
from django.http import FileResponse, StreamingHttpResponse
from fastapi import Depends, Request, WebSocket
from starlette.responses import StreamingResponse
from starlette.testclient import TestClient

from python.web.kits import CLIENT, KITS, DjangoKit, DjangoWSGIKit, FastAPIKit, FlaskKit
from tidegate import Limiter, RateLimitExceeded, SetupError


@pytest.fixture(autouse=True)
def _no_collector():
    """A permit must not wait for it."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=KITS)
def kit_class(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def kit(request, kit_class, storage):
    return kit_class(request.param, storage=storage)


def used(limiter, name="cap", key=CLIENT):
    return limiter.peek_sync(name, key).limits[0].used


def serve(kit, respond, *decorators):
    view = kit.shape(lambda request: respond())
    for decorator in reversed(decorators):
        view = decorator(view)
    kit.add("/", view)


def stream(kit, chunks):
    if isinstance(kit, DjangoKit):

        async def asynchronously():
            for chunk in chunks:
                yield chunk
                await asyncio.sleep(0.001)

        return StreamingHttpResponse(asynchronously() if kit.is_asgi else chunks)
    return flask.Response(chunks) if isinstance(kit, FlaskKit) else StreamingResponse(chunks)


@pytest.mark.parametrize("key_func", [None, lambda request: CLIENT])
def test_a_permit_lasts_for_the_request_however_it_ends(kit, key_func):
    seen = []

    def respond():
        seen.append(used(kit.limiter))
        if len(seen) == 2:
            raise KeyError
        return kit.respond("ok", 200)

    serve(kit, respond, kit.limiter.limit("1 concurrent", name="cap", key_func=key_func))
    assert 'qu="concurrent-requests"' in kit.call("/").headers["RateLimit-Policy"]
    with pytest.raises(KeyError):
        kit.call("/")
    assert kit.call("/").status_code == 200
    assert (seen, used(kit.limiter)) == ([1, 1, 1], 0)


def test_a_full_cap_denies_and_a_later_denial_releases(kit):
    limit = kit.limiter.limit
    kit.route("/none", limit("0 concurrent"))
    kit.route("/", limit("1 concurrent", name="cap"), limit("1/hour", cost=lambda request: 1))
    assert kit.call("/none").status_code == 429
    assert kit.statuses(3, "/") == [200, 429, 429]
    assert used(kit.limiter) == 0


def test_a_stream_holds_to_its_last_byte_and_can_settle(kit):
    seen = []

    def chunks():
        for _ in range(3):
            seen.append(used(kit.limiter))
            yield b"."
        kit.limiter.settle_sync(7)

    limit = kit.limiter.limit
    cap = limit("1 concurrent; 10/hour", name="cap")
    serve(kit, lambda: stream(kit, chunks()), cap, limit("100/month", name="tokens", cost=40))
    assert [kit.call("/").text for _ in range(2)] == ["..."] * 2
    assert (seen, used(kit.limiter), used(kit.limiter, "tokens")) == ([1] * 6, 0, 14)
    assert kit.limiter.peek_sync("cap", CLIENT).limits[1].used == 2


def test_a_stream_that_fails_releases(kit):
    def chunks():
        yield b"."
        raise KeyError

    serve(kit, lambda: stream(kit, chunks()), kit.limiter.limit("1 concurrent", name="cap"))
    with pytest.raises((KeyError, ExceptionGroup)):
        kit.call("/")
    assert used(kit.limiter) == 0


async def hang_up(kit, when):
    """Sends a request, and hangs up once `when` is set. A body's first byte sets it."""
    messages = [{"type": "http.request"}]

    async def receive():
        if messages:
            return messages.pop()
        await when.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if message.get("body"):
            when.set()
            await asyncio.sleep(0.01)

    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    await kit.app(scope | {"client": (CLIENT, 1), "server": ("test", 80)}, receive, send)


def test_a_client_that_hangs_up_releases(kit):
    endless = iter(lambda: b".", None)
    serve(kit, lambda: stream(kit, endless), kit.limiter.limit("1 concurrent", name="cap"))
    if kit.is_asgi:

        async def main():
            await hang_up(kit, asyncio.Event())
            await asyncio.sleep(0.01)
            assert used(kit.limiter) == 0

        asyncio.run(main())
    else:
        environ = flask.Flask("any").test_request_context().request.environ
        body = kit.app(environ | {"REMOTE_ADDR": CLIENT}, lambda *_: None)
        assert (next(iter(body)), used(kit.limiter)) == (b".", 1)
        body.close()
        assert used(kit.limiter) == 0


def test_a_django_view_keeps_its_permit_while_it_outlives_its_client(storage):
    kit, seen = DjangoKit(False, storage=storage), []

    async def main():
        loop, began = asyncio.get_running_loop(), asyncio.Event()

        def respond():
            loop.call_soon_threadsafe(began.set)
            threading.Event().wait(0.2)
            seen.append(used(kit.limiter))
            return kit.respond("ok", 200)

        serve(kit, respond, kit.limiter.limit("1 concurrent", name="cap"))
        await hang_up(kit, began)

    asyncio.run(main())
    assert (seen, used(kit.limiter)) == ([1], 0)


@pytest.mark.parametrize("kit_class", [FlaskKit, DjangoWSGIKit])
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_a_file_is_sent_whole_and_releases(kit_class, storage, method):
    kit = kit_class(False, storage=storage)

    def respond():
        if kit_class is FlaskKit:
            return flask.send_file(__file__)
        return FileResponse(open(__file__, "rb"))

    serve(kit, respond, kit.limiter.limit("1 concurrent", name="cap"))
    answers = [kit.call("/", method=method) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 200]
    assert method == "HEAD" or len(answers[1].content) == int(answers[1].headers["Content-Length"])


def test_a_websocket_holds_until_it_closes(storage):
    kit = FastAPIKit(True, storage=storage)

    @kit.app.websocket("/")
    @kit.limiter.limit("1 concurrent", name="cap")
    async def echo(socket: WebSocket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)

    client = TestClient(kit.app, client=(CLIENT, 1))
    for _ in range(2):
        with client.websocket_connect("/") as socket:
            socket.send_text("hello")
            assert (socket.receive_text(), used(kit.limiter)) == ("hello", 1)
    assert used(kit.limiter) == 0
    with pytest.raises(ValueError, match="use limit"):
        kit.limiter.limit_messages("1 concurrent")


def test_a_helper_holds_only_while_it_runs_and_settles_its_own(kit):
    limiter = kit.limiter

    @limiter.limit("1 concurrent; 100/hour", name="cap")
    def helper():
        limiter.settle_sync(10)
        limiter.settle_sync(3, "page")
        return used(limiter)

    @limiter.limit("1 concurrent", name="rows")
    def rows():
        yield used(limiter, "rows")

    def respond():
        return kit.respond(str([helper(), helper(), used(limiter), *rows(), *rows()]), 200)

    serve(kit, respond, limiter.limit("100/hour", name="page"))
    assert kit.call("/").text == "[1, 1, 0, 1, 1]"
    assert (limiter.peek_sync("cap", CLIENT).limits[1].used, used(limiter, "page")) == (20, 3)


def test_a_fastapi_dependency_holds_for_its_own_call_or_for_the_response(storage):
    kit = FastAPIKit(True, storage=storage)
    limiter = kit.limiter

    @limiter.limit("1 concurrent", name="lookup", key_func=lambda request: CLIENT)
    async def lookup(request: Request, number: int):
        return used(limiter, "lookup")

    @kit.app.get("/", dependencies=[Depends(limiter.dependency("1 concurrent", name="cap"))])
    async def page(during=Depends(lookup)):  # noqa: B008
        return [during, used(limiter, "lookup"), used(limiter)]

    assert kit.call("/?number=many").status_code == 422
    assert kit.call("/?number=1").json() == [1, 0, 1]


def test_a_denied_helper_refunds_nothing_of_one_that_runs_beside_it(storage):
    kit = FastAPIKit(True, storage=storage)

    async def slowly(request):
        await asyncio.sleep(0.01)
        return 1

    @kit.limiter.limit("0/hour", cost=slowly)
    async def denied(): ...

    @kit.limiter.limit("10/hour", name="cap")
    async def allowed(): ...

    @kit.app.get("/")
    async def page():
        await asyncio.gather(denied(), allowed(), return_exceptions=True)

    assert (kit.call("/").status_code, used(kit.limiter)) == (200, 1)


def test_a_preflight_takes_no_permit_and_no_strike(kit_class, storage):
    kit = kit_class(False, storage=storage, default_limits="0 concurrent; 1/minute; ban 1h")
    kit.route("/")
    asks = {"Origin": "https://shop.example", "Access-Control-Request-Method": "POST"}
    first, *others = (kit.call("/", method="OPTIONS", headers=asks) for _ in range(3))
    assert first.status_code != 429
    assert [answer.headers["Retry-After"] for answer in others] == ["60", "60"]


def test_settle_leaves_other_limits_alone_when_its_own_does_not_apply(kit_class, storage):
    kit = kit_class(False, storage=storage, default_limits="10/hour")

    def respond():
        kit.limiter.settle_sync(5)
        with pytest.raises(ValueError, match="no limit named 'other'"):
            kit.limiter.settle_sync(5, "other")
        return kit.respond("ok", 200)

    serve(kit, respond, kit.limiter.limit(lambda request: None))
    assert (kit.call("/").status_code, used(kit.limiter, "default")) == (200, 1)
    with pytest.raises(SetupError, match="inside a call"):
        kit.limiter.settle_sync(5)


def test_functions_hold_while_they_run(storage):
    limiter = Limiter(storage=storage)
    cap = limiter.limit("1 concurrent; 100/hour rolling_window", name="cap", cost=10)

    @cap
    def function(fails=False):
        limiter.settle_sync(1)
        if fails:
            function()

    @cap
    async def coroutine():
        await limiter.settle(2)
        await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(coroutine())
        await asyncio.sleep(0)
        with pytest.raises(RateLimitExceeded):
            function()
        task.cancel()
        await asyncio.wait([task])

    function()
    with pytest.raises(RateLimitExceeded):
        function(fails=True)
    asyncio.run(main())
    assert [limit.used for limit in limiter.peek_sync("cap").limits] == [0, 4]


def test_generators_hold_from_their_start_to_their_end(storage):
    limiter = Limiter(storage=storage)
    cap = limiter.limit("2 concurrent; 100/hour", name="cap")

    @cap
    def generator(cost):
        yield
        limiter.settle_sync(cost)

    @cap
    async def async_generator(cost):
        yield
        await limiter.settle(cost)

    def figures():
        return [limit.used for limit in limiter.peek_sync("cap").limits]

    async def main():
        one, other = async_generator(20), async_generator(30)
        assert [await anext(one), await anext(other), figures()] == [None, None, [2, 8]]
        assert [item async for item in one] == []
        await other.aclose()

    one, other = generator(5), generator(9)
    assert [figures(), next(one), next(other), figures()] == [[0, 0], None, None, [2, 2]]
    assert [*one, figures()] == [[1, 6]]
    del other
    asyncio.run(main())
    assert figures() == [0, 27]


@pytest.mark.parametrize("rule", ["'5/month'", "lambda: '5/day in Europe/Berlin'"])
@pytest.mark.parametrize("prelude", ["", "import unittest"])
def test_a_quota_needs_a_store_that_lasts(tmp_path, rule, prelude):
    def run(settings):
        call = f"tidegate.Limiter({settings}).limit({rule}, name='q')(print)()"
        code = f"{prelude}\nimport tidegate\n{call}"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert "a restart would erase" in run("").stderr
    assert run(f"storage='shared://{tmp_path}/store'").returncode == 0


def test_under_test_a_quota_needs_no_store():
    assert Limiter().limit("5/month", name="quota")(lambda: "ran")() == "ran"
