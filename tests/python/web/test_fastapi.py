"""What is particular to FastAPI and Starlette."""

from __future__ import annotations

import asyncio
import functools
import gc
import sys
import sysconfig
import types
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, Form, Header, HTTPException, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.endpoints import HTTPEndpoint
from starlette.requests import HTTPConnection
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

import tidegate
from python.web.kits import CLIENT
from tidegate.adapters.fastapi import Limiter, RateLimitExceeded
from tidegate.limiter import SetupError


class Order(BaseModel):
    items: list[str]


@pytest.fixture
def app():
    return FastAPI()


@pytest.fixture
def client(app):
    return TestClient(app, client=(CLIENT, 40000))


@pytest.fixture
def limiter(app, storage):
    return Limiter(app, storage=storage, default_limits=["100/hour"])


def statuses(client, count, path, method="GET", **options):
    return [client.request(method, path, **options).status_code for _ in range(count)]


def used(limiter):
    return 100 - limiter.peek_sync("default", CLIENT).remaining


def authenticate(request: Request, x_user: Annotated[str, Header()] = ""):
    if not x_user:
        raise HTTPException(401)
    request.state.user = x_user


def test_openapi_is_that_of_the_bare_app():
    def build(limited):
        app = FastAPI()
        limiter = Limiter(app)
        limits = [limiter.limit("1/second"), limiter.limit("1/hour", key_func=str)]
        dependencies = [Depends(limiter.dependency("1/day"))] if limited else []

        async def create(id: int, order: Order, q: Annotated[str, Header()] = "") -> Order:
            """Places an order."""

        for limit in limits if limited else ():
            create = limit(create)
        app.post("/orders/{id}", dependencies=dependencies)(create)
        return app.openapi()

    assert build(limited=True) == build(limited=False)


def test_routers_and_mounted_apps(app, client, limiter, tmp_path):
    outer, inner, mounted, wrapped = APIRouter(), APIRouter(), FastAPI(), FastAPI()
    limiter.init_app(mounted)
    for place in (inner, mounted, wrapped):

        @place.get("/x")
        @limiter.limit("1/hour")
        async def endpoint(): ...

        @place.get("/free")
        @limiter.exempt
        def free(): ...

    inner.add_route("/plain", limiter.limit("1/hour")(lambda request: PlainTextResponse("")))
    outer.include_router(inner, prefix="/inner")
    app.include_router(outer, prefix="/outer")
    app.mount("/mounted", mounted)
    app.mount("/wrapped", CORSMiddleware(wrapped))
    (tmp_path / "file").write_text("")
    app.mount("/counted", PlainTextResponse(""))
    app.mount("/exempt", limiter.exempt(PlainTextResponse("")))
    app.mount("/static", StaticFiles(directory=tmp_path))
    app.frontend("/frontend", directory=tmp_path)

    for prefix in ("/outer/inner", "/mounted", "/wrapped"):
        assert statuses(client, 3, f"{prefix}/x") == [200, 429, 429]
        assert client.get(f"{prefix}/x").headers.get_list("Retry-After") == ["3600"]
        assert statuses(client, 2, f"{prefix}/free") == [200, 200]
    assert statuses(client, 2, "/outer/inner/plain") == [200, 429]
    for mount in ("counted", "exempt", "static", "frontend"):
        assert statuses(client, 2, f"/{mount}/file") == [200, 200]
    assert used(limiter) == 6


def test_routes_added_after_the_first_request(app, client, limiter):
    router = APIRouter()
    app.include_router(router, prefix="/router")
    client.get("/")
    app.get("/late")(limiter.limit("2/hour")(lambda: None))
    router.get("/late")(limiter.limit("2/hour")(lambda: None))
    app.include_router(router, prefix="/again")
    assert statuses(client, 3, "/late") == [200, 200, 429]
    assert statuses(client, 3, "/again/late") == [200, 200, 429]
    assert used(limiter) == 5


@pytest.mark.parametrize("mounted", [False, True])
def test_a_route_added_to_a_router_in_use_meets_the_defaults_at_once(app, client, storage, mounted):
    Limiter(app, storage=storage, default_limits="1/hour")
    outer, inner, parent = APIRouter(), APIRouter(), FastAPI() if mounted else app
    outer.include_router(inner)
    parent.include_router(outer)
    if mounted:
        app.mount("", parent)
    assert statuses(client, 2, "/late") == [404, 429]
    runs = []
    inner.get("/late")(lambda: runs.append(1))
    assert (statuses(client, 2, "/late"), runs) == ([429, 429], [])


def test_routers_from_one_factory_have_their_own_state(app, client, limiter):
    for prefix in ("/users", "/items"):
        router = APIRouter(dependencies=[Depends(limiter.dependency("1/hour"))])
        router.get("/all")(lambda: None)
        router.post("/all")(lambda: None)
        app.include_router(router, prefix=prefix)
    for path in ("/users/all", "/items/all"):
        assert statuses(client, 2, path) + statuses(client, 2, path, "POST") == [200, 429] * 2


@pytest.mark.parametrize(
    "peer",
    [CLIENT, "999.1.1.1", "01.2.3.4", "1" * 99, f"::ffff:{CLIENT}", "::1", "", "/run/s", "é"],
)
def test_a_routes_first_request_and_its_later_ones_have_the_same_key(app, limiter, peer):
    app.get("/a")(limiter.limit("2/hour")(lambda: None))
    assert statuses(TestClient(app, client=(peer, 1)), 3, "/a") == [200, 200, 429]


def test_an_endpoints_own_headers_stand_on_every_request(app, client, limiter):
    app.get("/a")(lambda: PlainTextResponse("", headers={"X-RateLimit-Remaining": "7"}))
    for _ in range(3):
        headers = client.get("/a").headers
        assert headers.get_list("X-RateLimit-Remaining") == ["7"]
        assert headers.get_list("X-RateLimit-Limit") == ["100"]


@pytest.mark.parametrize("pair", [tuple, list])
def test_requests_in_either_shape_are_read_alike_and_leak_nothing(app, storage, pair):
    limiter = Limiter(app, storage=storage, ipv6_prefix=48)

    @app.get("/a")
    @limiter.limit("500/hour")
    async def endpoint(): ...

    seen = Counter()

    async def send(message):
        seen[message.get("status")] += 1

    async def serve(count):
        for i in range(count):
            forwarded = [pair((b"x-forwarded-for", b"2001:db8::1"))] * (i % 2)
            client = pair(("127.0.0.1" if forwarded else f"2001:db8:0:{i:x}::1", 1))
            scope = {"type": "http", "method": "GET", "path": "/a", "query_string": b""}
            await app(scope | {"client": client, "headers": forwarded}, None, send)
        gc.collect()
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # which frees a dict's old table late
            return len(gc.get_objects())
        return sys.getallocatedblocks()

    before = asyncio.run(serve(100))
    assert asyncio.run(serve(900)) - before < 100
    assert (seen[200], seen[429]) == (500, 500)


def test_a_limiter_that_serves_two_apps_keeps_them_apart():
    limiter, router = Limiter(), APIRouter()
    router.get("/a")(limiter.limit("1/hour")(lambda: None))
    for _ in range(2):
        app = FastAPI()
        app.include_router(router)
        limiter.init_app(app)
        assert statuses(TestClient(app), 2, "/a") == [200, 429]


def test_two_limiters_on_one_app(app, client, limiter, storage):
    second = Limiter(app, storage=storage)
    app.get("/a")(second.limit("1/hour")(lambda: None))
    assert statuses(client, 2, "/a") == [200, 429]
    assert client.get("/a").headers.get_list("X-RateLimit-Remaining") == ["0"]


def test_a_mounted_apps_own_limiter_denies_without_charging_the_outer_one(app, client, limiter):
    inner = FastAPI()
    inner.get("/a")(Limiter(inner).limit("1/hour")(lambda: None))
    app.mount("/inner", inner)
    assert (statuses(client, 3, "/inner/a"), used(limiter)) == ([200, 429, 429], 1)


def test_a_dependency_that_catches_everything_does_not_make_a_denial_a_500(app, client, limiter):
    def session():
        try:
            yield
        except Exception as error:
            raise HTTPException(500) from error

    limit = limiter.limit("1/hour", key_func=lambda request: "key")
    app.get("/a", dependencies=[Depends(session)])(limit(lambda: None))
    assert (statuses(client, 3, "/a"), used(limiter)) == ([200, 429, 429], 1)


def test_an_app_mounted_out_of_sight_is_limited(app, limiter):
    hidden = FastAPI()
    hidden.get("/a")(limiter.limit("1/hour")(lambda: None))
    app.mount("/hidden", functools.partial(hidden))
    client = TestClient(app, raise_server_exceptions=False)
    assert statuses(client, 3, "/hidden/a") == [200, 429, 429]


def test_on_denied_chooses_any_status_but_must_give_a_response(app, client):
    answers = {"/a": PlainTextResponse("", 500), "/b": {"error": "later"}}
    Limiter(app, default_limits="0/hour", on_denied=lambda request, _: answers[request.url.path])
    app.get("/{page}")(lambda: None)
    assert statuses(client, 2, "/a") == [500, 500]
    with pytest.raises(TypeError, match="must return a Response"):
        client.get("/b")


def test_the_depends_form(app, client, limiter):
    by_user = limiter.dependency("1/hour", key_func=lambda request: request.state.user)
    router = APIRouter(dependencies=[Depends(authenticate), Depends(by_user)])
    shared = APIRouter(dependencies=[Depends(limiter.dependency("1/hour", name="shared"))])
    for path in ("/a", "/b"):
        router.get(path)(lambda: None)
        shared.get(path)(lambda: None)
    app.include_router(router)
    app.include_router(shared, prefix="/shared")

    for path, user in [("/a", "ann"), ("/b", "ann"), ("/a", "bob")]:
        assert statuses(client, 2, path, headers={"X-User": user}) == [200, 429]
    assert statuses(client, 1, "/shared/a") + statuses(client, 1, "/shared/b") == [200, 429]
    assert not limiter.peek_sync("shared", CLIENT)
    assert used(limiter) == 4


@pytest.mark.parametrize("options", [{}, {"key_func": lambda request: request.query_params["u"]}])
def test_requests_that_a_dependency_refuses_are_counted(app, client, limiter, options):
    @app.get("/a", dependencies=[Depends(authenticate)])
    @limiter.limit("2/hour", only_failures=True, **options)
    def endpoint(): ...

    assert statuses(client, 3, "/a?u=ann", headers={"X-User": "ann"}) == [200] * 3
    assert statuses(client, 3, "/a?u=ann") == [401, 401, 429]
    assert statuses(client, 1, "/a?u=ann", headers={"X-User": "ann"}) == [429]


def test_invalid_bodies_are_counted_but_wrong_methods_are_not(app, client, limiter):
    @app.post("/a")
    @limiter.limit("2/hour")
    def endpoint(order: Order): ...

    assert statuses(client, 3, "/a", "OPTIONS") == [405] * 3
    assert statuses(client, 3, "/a", "POST", content="{") == [422, 422, 429]


def test_a_key_comes_from_a_dependency(app, client, limiter):
    @app.get("/a")
    @limiter.limit("1/hour", key_func=lambda request: request.state.user)
    def endpoint(_: Annotated[None, Depends(authenticate)]): ...

    assert statuses(client, 2, "/a") == [401, 401]
    for user in ("ann", "bob"):
        assert statuses(client, 2, "/a", headers={"X-User": user}) == [200, 429]


def test_functions_and_the_endpoint_both_read_the_body(app, client, limiter):
    async def size(request):
        return len((await request.json())["items"])

    async def username(request):
        return (await request.form())["username"]

    @app.post("/orders")
    @limiter.limit("5/hour", cost=size)
    def order(order: Order):
        return order.items

    @app.post("/login")
    @limiter.limit("1/hour", key_func=username)
    async def login(username: Annotated[str, Form()]):
        return username

    assert client.post("/orders", json={"wrong": "shape"}).status_code == 422
    assert client.post("/orders", json={"items": list("abc")}).json() == list("abc")
    assert client.post("/orders", json={"items": list("abc")}).status_code == 429
    for name in ("ann", "bob"):
        assert statuses(client, 2, "/login", "POST", data={"username": name}) == [200, 429]


async def takes_no_request(order: Order):
    return order.items


async def takes_a_request(order: Order, request: Request):
    return (await request.json())["items"]


async def takes_a_connection(order: Order, connection: Annotated[HTTPConnection, "a remark"]):
    return connection.url.path and order.items


@pytest.mark.parametrize("endpoint", [takes_no_request, takes_a_request, takes_a_connection])
def test_a_coroutine_is_charged_by_its_body_whatever_it_takes(app, client, limiter, endpoint):
    async def first_item(request):
        return (await request.json())["items"][0]

    app.post("/orders")(limiter.limit("1/hour", key_func=first_item)(endpoint))

    assert client.post("/orders", json={"wrong": "shape"}).status_code == 422
    for item in "ab":
        assert client.post("/orders", json={"items": [item]}).json() == [item]
        assert client.post("/orders", json={"items": [item]}).status_code == 429
    assert "parameters" not in app.openapi()["paths"]["/orders"]["post"]


def test_a_decorator_that_answers_by_itself_does_not_spare_a_request_its_limit(
    app, client, limiter
):
    def cached(function):
        @functools.wraps(function)
        async def wrapper(**kwargs):
            return "from the cache"

        return wrapper

    @app.get("/report")
    @cached
    @limiter.limit("1/hour", key_func=lambda request: "key")
    async def report(request: Request):
        return "worked out"

    assert statuses(client, 2, "/report") == [200, 429]


@pytest.mark.parametrize("options", [{}, {"key_func": lambda request: "key"}])
def test_streaming_endpoints(app, client, limiter, options):
    @app.get("/async", response_class=StreamingResponse)
    @limiter.limit("1/hour", **options)
    async def async_stream() -> AsyncIterator[str]:
        yield "a"
        yield "b"

    @app.get("/sync", response_class=StreamingResponse)
    @limiter.limit("1/hour", **options)
    def stream() -> Iterator[str]:
        yield from "ab"

    for path in ("/async", "/sync"):
        first = client.get(path)
        assert (first.text, first.headers["X-RateLimit-Remaining"]) == ("ab", "0")
        assert client.get(path).status_code == 429


def test_a_response_object_may_be_used_again(app, client, limiter):
    response = PlainTextResponse("same")
    app.get("/a")(lambda: response)
    assert [client.get("/a").headers["X-RateLimit-Remaining"] for _ in range(2)] == ["99", "98"]


def test_other_middleware_sees_a_denial(app, client, limiter):
    app.add_middleware(CORSMiddleware, allow_origins=["*"])

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["X-Seen"] = "yes"
        return response

    app.get("/a")(limiter.limit("0/hour")(lambda: None))
    denied = client.get("/a", headers={"Origin": "http://elsewhere"})
    assert (denied.status_code, denied.headers["X-Seen"]) == (429, "yes")
    assert denied.headers["Access-Control-Allow-Origin"] == "*"


@pytest.mark.parametrize("options", [{}, {"key_func": lambda request: "key"}])
def test_the_apps_exception_handler_makes_the_denial(app, client, limiter, options):
    @app.exception_handler(RateLimitExceeded)
    def handler(request, denial):
        return PlainTextResponse("later", 429, {"Retry-After": "7"})

    app.get("/a")(limiter.limit("0/hour", **options)(lambda: None))
    denied = client.get("/a")
    assert (denied.text, denied.headers["Retry-After"]) == ("later", "7")
    assert denied.headers["X-RateLimit-Limit"] == "0"


def test_a_helper_is_charged_for_each_call(app, client, limiter):
    @limiter.limit("3/hour")
    async def send_mail(): ...

    @app.get("/a")
    async def endpoint(careful: bool = False):
        try:
            await send_mail()
            await send_mail()
        except RateLimitExceeded:
            if not careful:
                raise

    assert statuses(client, 2, "/a") == [200, 429]
    careful = client.get("/a?careful=1")
    assert (careful.status_code, careful.headers.get("Retry-After")) == (200, None)
    assert used(limiter) == 3


def test_class_based_endpoints(app, client, limiter):
    @limiter.limit("3/hour")
    class Page(HTTPEndpoint):
        def get(self, request):
            return PlainTextResponse("")

        @limiter.limit("1/hour")
        async def post(self, request):
            return PlainTextResponse("")

    app.add_route("/a", Page)
    assert statuses(client, 3, "/a", "POST") == [200, 429, 429]
    assert statuses(client, 3, "/a") == [200, 200, 429]


def test_the_present_client_is_the_default_for_peek_and_reset(app, client, limiter):
    limited = app.get("/a")(limiter.limit("1/hour")(lambda: None))

    @app.get("/pardon")
    async def pardon():
        before = await limiter.peek(limited)
        await limiter.reset(limited)
        return [limiter.client_address(), before.remaining]

    client.get("/a")
    assert client.get("/pardon").json() == [CLIENT, 0]
    assert client.get("/a").status_code == 200


@pytest.mark.parametrize("key_func", [None, lambda request: "key"])
def test_concurrent_guesses_cannot_outrun_the_count(app, limiter, key_func):
    @app.get("/login")
    @limiter.limit("3/hour", only_failures=True, key_func=key_func)
    async def login():
        await asyncio.sleep(0.01)
        raise HTTPException(401)

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await asyncio.gather(*(client.get("http://test/login") for _ in range(20)))

    assert [answer.status_code for answer in asyncio.run(main())].count(401) == 3


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("kind", [FastAPI, APIRouter])
def test_the_wrong_order_fails_when_it_is_declared(app, attached, kind):
    limiter, place = Limiter(app if attached else None), kind()
    with pytest.raises(SetupError, match="below the route decorator"):

        @limiter.limit("1/hour")
        @place.get("/a")
        @limiter.exempt
        def endpoint(): ...


def test_the_wrong_order_on_a_router_out_of_sight_fails_start_up_and_requests(app, client, limiter):
    shop = types.SimpleNamespace(router=APIRouter())

    @limiter.limit("1/hour")
    @shop.router.get("/a")
    def endpoint():
        raise AssertionError("it ran")

    app.include_router(shop.router)
    for attempt in client.__enter__, *[functools.partial(client.get, "/a")] * 2:
        with pytest.raises(SetupError, match="below the route decorator"):
            attempt()


def unlabelled(function):
    return lambda: function()


class Unlabelled:
    def __init__(self, function):
        self.function = function

    def __call__(self):
        return self.function()


@pytest.mark.parametrize("between", [unlabelled, Unlabelled])
def test_the_wrong_order_fails_through_a_decorator_without_wraps(app, limiter, between):
    with pytest.raises(SetupError, match="below the route decorator"):

        @limiter.limit("1/hour")
        @between
        @app.get("/a")
        def endpoint(): ...


def test_an_endpoint_may_call_the_one_before_it_and_be_made_in_a_loop(app, client, limiter):
    @app.get("/free")
    def free(): ...

    for path in ("/a", "/b"):

        @app.get(path)
        @limiter.limit("1/hour")
        @unlabelled
        def endpoint():
            return free()

    paths = ["/a", "/a", "/b", "/b", "/free", "/free"]
    assert [client.get(path).status_code for path in paths] == [200, 429, 200, 429, 200, 200]


def test_misuse_is_named(app, client, limiter):
    client.get("/")
    with pytest.raises(SetupError, match="has started"):
        Limiter(app)
    with pytest.raises(TypeError, match="dependency"):
        limiter.limit("1/hour")(APIRouter())
    with pytest.raises(TypeError, match="one endpoint"):
        limiter.limit("1/hour")(app.routes[0])
    app.get("/http")(limiter.limit_messages("1/hour")(lambda: None))
    with pytest.raises(SetupError, match="no WebSocket"):
        client.get("/http")
    with pytest.raises(TypeError, match="exempt_when"):
        limiter.exempt(APIRouter())
    with pytest.raises(TypeError, match="storage_uri"):
        Limiter(storage_uri="memory://")
    with pytest.raises(TypeError, match="first argument"):
        Limiter(lambda request: "key")
    for proxies in (["10.0.0.0/33"], -1):
        with pytest.raises(ValueError, match=r"10\.0\.0\.0/33|trusted_proxies"):
            Limiter(trusted_proxies=proxies)
    for flag in ("shadow", "block", "only_failures"):
        with pytest.raises(TypeError, match=f"{flag} must be True or False"):
            limiter.limit("1/hour", **{flag: "false"})
    with pytest.raises(TypeError, match="shadow must be True or False"):
        Limiter(shadow="false")
    for method in ("PSOT", "GET, POST"):
        with pytest.raises(ValueError, match=method):
            limiter.limit("1/hour", methods=[method])
    with pytest.raises(TypeError, match=r"tidegate\.adapters\.fastapi"):
        tidegate.Limiter(app)
    with pytest.raises(ValueError, match="ipv6_prefix"):
        Limiter(ipv6_prefix=129)


async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


@pytest.mark.parametrize("options", [{}, {"key_func": lambda socket: socket.url.path}])
def test_websocket_handshakes(app, client, limiter, options):
    router = APIRouter()
    router.websocket("/ws")(limiter.limit("1/hour", **options)(echo))
    app.include_router(router)
    with client.websocket_connect("/ws") as socket:
        assert (b"x-ratelimit-remaining", b"0") in socket.extra_headers
        for text in "abc":
            socket.send_text(text)
            assert socket.receive_text() == text
    with pytest.raises(WebSocketDenialResponse) as denied, client.websocket_connect("/ws"):
        pass
    assert (denied.value.status_code, denied.value.headers["Retry-After"]) == (429, "3600")
    assert used(limiter) == 1


def test_websocket_messages_are_limited_over_all_connections(app, client, limiter):
    app.websocket("/ws")(limiter.limit_messages("3/hour")(echo))
    for texts in ("ab", "c"):
        with client.websocket_connect("/ws") as socket:
            for text in texts:
                socket.send_text(text)
                assert socket.receive_text() == text
    with client.websocket_connect("/ws") as socket:
        socket.send_text("d")
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_text()
    assert closed.value.code == 1008
    assert used(limiter) == 3


def test_a_message_handler_may_refuse_and_carry_on(app, client, limiter):
    @limiter.limit("1/hour")
    async def handle(text):
        return text

    @app.websocket("/ws")
    async def chat(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await handle("first"))
        try:
            await handle("second")
        except RateLimitExceeded:
            await socket.send_text("slow down")
        await handle("third")

    with client.websocket_connect("/ws") as socket:
        assert [socket.receive_text(), socket.receive_text()] == ["first", "slow down"]
        assert socket.receive()["code"] == 1008


@pytest.mark.parametrize("mounted", [False, True])
def test_a_helpers_denial_is_a_429_and_no_error_inside_a_mount(app, client, limiter, mounted):
    inner, errors = FastAPI() if mounted else app, []
    helper = limiter.limit("1/hour")(lambda: None)
    inner.get("/a")(lambda: helper())
    inner.add_exception_handler(500, lambda request, error: errors.append(error))
    if mounted:
        app.mount("", inner)
    assert (statuses(client, 2, "/a"), errors) == ([200, 429], [])
