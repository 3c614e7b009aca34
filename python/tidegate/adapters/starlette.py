"""Limits for Starlette apps. `tidegate.adapters.fastapi` adds what is particular to FastAPI."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from types import MethodType
from typing import Any, TypeVar, Unpack

import anyio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tidegate._native import AsgiRequest, begin_asgi_request, pass_gate
from tidegate.adapters import require
from tidegate.adapters.clients import Peer, peer_in_scope
from tidegate.adapters.context import (
    MOST_BODY,
    PROBLEM_TYPE,
    Reply,
    RequestContext,
    Route,
    attach,
)
from tidegate.adapters.web import Settings, WebLimiter, handler_of, is_a
from tidegate.core.errors import RateLimitExceeded, SetupError
from tidegate.core.runners import ASYNC, Runner, SyncRunner
from tidegate.limiter.options import LimitSpec, Options, RuleSource
from tidegate.limiter.stores import Rules
from tidegate.limiter.wrapping import Args, Kwargs, name_of

__all__ = ["Limiter", "RateLimitExceeded"]

require("starlette", 0, 24)

F = TypeVar("F")

_CONTEXTS = "tidegate_requests"  # where the extension lists them in a scope
_POLICY_VIOLATION = 1008
# The messages that begin a response, and the status of those that carry none.
_BEGINNINGS = {
    "http.response.start": 0,
    "websocket.http.response.start": 0,
    "websocket.accept": 101,
    "websocket.close": 403,
}


class Limiter(WebLimiter):
    __doc__ = WebLimiter.__doc__

    _sync_runner = SyncRunner(anyio.from_thread.run)

    def __init__(self, app: Starlette | None = None, **settings: Unpack[Settings]) -> None:
        if not isinstance(app, Starlette | None):
            raise TypeError(f"the first argument of Limiter is the app, not {app!r}")
        super().__init__(**settings)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Starlette) -> None:
        """Limit the app, with its routers and the apps mounted on it."""
        if app.middleware_stack is not None:
            raise SetupError("the app has started: attach the limiter where the app is made")
        # Innermost, so that a 429 passes through the other middleware, and gets its CORS headers.
        ours = Middleware(_Middleware, limiter=self, rules=self._attach(), root=app)
        app.user_middleware.append(ours)

    def limit_messages(self, rule: RuleSource, **options: Unpack[Options]) -> Callable[[F], F]:
        """Limit the messages that a WebSocket endpoint receives, over all a client's connections.

        One too many closes the connection with code 1008, unless `block` makes it wait.
        """
        if options.get("only_failures") or options.get("failures") or options.get("methods"):
            raise TypeError("failures, only_failures and methods do not apply to messages")
        spec = self._spec(rule, options)
        if "concurrent" in spec.kinds:
            raise ValueError("a message has no end to release a cap: use limit for connections")
        spec.per_message = True
        return self._decorator(spec)

    def exempt(self, endpoint: F) -> F:
        if isinstance(endpoint, Starlette | Router):
            raise TypeError("exempt takes one endpoint: for a router or app, use exempt_when=")
        return super().exempt(endpoint)

    def _decorate(self, target: Any, spec: LimitSpec) -> Any:
        if isinstance(target, Starlette | Router | BaseRoute):
            raise TypeError("limit takes one endpoint: for a router, use limiter.dependency")
        return super()._decorate(target, spec)

    def _is_exempt(self, endpoint: object) -> bool:
        return is_a(endpoint, StaticFiles) or super()._is_exempt(endpoint)

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        for argument in (*args, *kwargs.values()):
            if HTTPConnection in type(argument).__mro__:  # isinstance is slow with an ABC
                return argument
        return None

    def _last_registered(self, router: Any) -> object:
        if is_a(router, (Starlette, Router)) and router.routes:
            return getattr(router.routes[-1], "endpoint", None)
        return None

    def _flatten(self, routes: Sequence[BaseRoute]) -> Iterable[BaseRoute]:
        return routes

    def _leaves(self, routes: list[BaseRoute], lists: list[list[BaseRoute]]) -> Iterator[BaseRoute]:
        """The routes that lead to no others. Each list of routes on the way is added to `lists`."""
        lists += _with_included(routes)
        for route in self._flatten(routes):
            inner = getattr(route, "app", None) if hasattr(route, "routes") else None
            while inner is not None and not isinstance(inner, Starlette | Router):
                inner = getattr(inner, "app", None)  # middleware around a mounted app
            yield from [route] if inner is None else self._leaves(inner.routes, lists)


def _with_included(routes: list[BaseRoute]) -> Iterator[list[BaseRoute]]:
    yield routes
    for route in routes:
        if included := getattr(route, "original_router", None):  # FastAPI's
            yield from _with_included(included.routes)


class _Middleware:
    def __init__(self, app: ASGIApp, limiter: Limiter, rules: Rules, root: Starlette) -> None:
        self.app, self.limiter, self.rules, self.root = app, limiter, rules, root
        self.attachment = attach(limiter, limiter._settings, rules, self)
        self.route_names: dict[_Gate | None, str] = {}
        self.gated: list[list[BaseRoute]] = []
        self.lists: list[list[BaseRoute]] = [[]]

    def gate_routes(self) -> None:
        """Routing is the app's to do, and doing it twice is slow. So each route reports in."""
        lists: list[list[BaseRoute]] = []
        routes = [*self.limiter._leaves(self.root.router.routes, lists)]
        self.limiter._placements.check(getattr(route, "endpoint", None) for route in routes)
        taken: Counter[str] = Counter()
        unmounted = {id(route): route for route in self.limiter._flatten(self.root.router.routes)}
        for route in routes:
            gate = _gate_of(route) or _Gate(route)
            if id(route) not in unmounted:
                gate.direct = None
            route.handle = MethodType(pass_gate, gate)  # type: ignore[method-assign]
            # Routers from one factory differ only in the prefix under which they are included.
            name = f"{name_of(getattr(route, 'endpoint', route))} {getattr(route, 'path', '')}"
            taken[name] += 1
            self.route_names.setdefault(gate, f"{name}#{taken[name]}")
        self.lists, self.gated = lists, [list(each) for each in lists]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.gated != self.lists or self.lists[0] is not self.root.router.routes:
            try:
                self.gate_routes()
            except SetupError as error:
                if scope["type"] == "lifespan":  # or the server would take it to have none
                    await receive()
                    await send({"type": "lifespan.startup.failed", "message": str(error)})
                raise
        if (context := begin_asgi_request(_Context, self.attachment, scope, receive, send)) is None:
            await self.app(scope, receive, send)
            return

        limiter = self.limiter
        limiter._rules = self.rules
        token, status = limiter._contexts.set(context), 0
        try:
            await self.app(scope, receive if context.http else context.receive, context.send)
        except RateLimitExceeded as error:
            if not await context.answer(error, context.send):
                raise
        except Exception as error:
            status = 0 if isinstance(error, ClientDisconnect) else 500
            raise
        finally:
            limiter._contexts.reset(token)
            if context.leave_scope():
                await context.close(status, ASYNC)


class _Gate:
    """Stands before a route. It holds no limiter, as a router may serve several apps."""

    def __init__(self, route: BaseRoute) -> None:
        self.next = route.handle
        self.direct: tuple[Runner, ASGIApp] | None = ASYNC, self.next
        """Lets `pass_gate` skip `admit`. None in a mounted app, which makes a 500 of a denial."""
        methods = getattr(route, "methods", None) or ()
        self.methods = {*methods, "HEAD"} if "GET" in methods else methods

    async def admit(
        self, rest: Awaitable[None] | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        contexts: tuple[_Context, ...] = scope.get(_CONTEXTS, ())
        entered = False
        try:
            if rest:
                await rest
            for context in contexts:
                context.source, context.gate = scope, self
                if rest := context.enter(ASYNC, self):
                    await rest
            entered = True
            await self.next(scope, receive, send)
        except RateLimitExceeded as error:  # before a mounted app can turn it into a 500
            for context in () if entered else contexts:
                context.refund()
                await context.take_steps(ASYNC)
            own = [context for context in contexts if context.denial is error] or contexts
            if not (own and await own[-1].answer(error, send)):
                raise


class _Context(AsgiRequest, RequestContext):
    limiter: Limiter
    source: Scope
    gate: _Gate | None
    held_start: Message | None = None
    """The start of a response that waits for its body, which may tell of a failure."""

    @property
    def middleware(self) -> _Middleware:
        middleware: _Middleware = self.attachment.middleware
        return middleware

    def request(self) -> HTTPConnection:
        # It cannot read the body, which belongs to the endpoint.
        return (
            Request(self.source) if self.http else WebSocket(self.source, self.receive, self.send)
        )

    def header(self, name: str) -> str | None:
        return _header(self.source["headers"], name)

    def path(self) -> str:
        return str(self.source["path"])

    def peer(self) -> Peer:
        return peer_in_scope(self.source)

    def find_route(self) -> Route:
        gate, endpoint = self.gate, self.source.get("endpoint")
        limiter = self.limiter
        if gate is None:
            if hasattr(self.source.get("route"), "endpoint") and not _gate_of(self.source["route"]):
                self.middleware.gate_routes()  # it has replaced an equal route
            return Route(limiter._route(endpoint).defaults, (), endpoint is not None)
        if gate.methods and self.method not in gate.methods:
            return limiter._route(None)  # it is about to answer 405
        if isinstance(endpoint, type):
            return limiter._route(endpoint, endpoint, handler_of(endpoint, self.method))
        route = limiter._route(endpoint)
        if self.http and route.per_message:
            raise SetupError(f"{name_of(endpoint)} is no WebSocket: use limit, not limit_messages")
        return route

    def counts_unrouted(self, reply: Reply) -> bool:
        """All but a file of FastAPI's `frontend`, which is no route."""
        return reply.status >= 400 or "endpoint" in self.source or not reply.header("etag")

    def route_name(self) -> str:
        route = self.source.get("route")
        known = self.middleware.route_names.get(self.gate or _gate_of(route))
        return known or name_of(self.source.get("endpoint"))

    async def _send_first(self, message: Message) -> None:
        if start := self.held_start:
            self.held_start = None
            await self._begin(start, message.get("body", b""))
            await self.next_send(start)
        elif message["type"] in _BEGINNINGS:
            if (self.reads_response or self.helpers) and _is_short(message):
                self.held_start = message
                return
            await self._begin(message, b"")
        await self.forward(message)

    async def _send_after_steps(self, message: Message) -> None:
        await ASYNC.take_steps(self)
        await self.next_send(message)

    async def _begin(self, start: Message, body: bytes) -> None:
        """Add the headers, or send a denial in the response's place and discard the rest."""
        if not self.finish_at_once():
            status = start.get("status") or _BEGINNINGS[start["type"]]
            headers = list(start.get("headers") or ())
            if headers:  # it may have been an iterator
                start["headers"] = headers
            reply = Reply(status, partial(_header, headers), lambda: body)
            if not await self.finish(reply, ASYNC) and self.denial:
                await self.refuse(self.denial, self.send)
                self.next_send = _discard
                return
        self.begun = self.has_responded = True
        if start["type"] != "websocket.close":
            self.add_headers(start)

    async def receive(self) -> Message:
        message: Message = await self.next_receive()
        if self.per_message and message["type"] == "websocket.receive":
            try:
                call = self.begin_helper(None)
                await call.finish_charging(
                    self.charge(self.per_message, ASYNC, (), {}, call), ASYNC
                )
                call.abandon()
            except RateLimitExceeded as denial:
                await self.refuse(denial, self.send)
                self.next_send = _discard
                return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION}
        return message

    async def answer(self, error: RateLimitExceeded, send: Send) -> bool:
        """False if the error is not this request's to answer, or comes too late."""
        denial = None if self.begun and self.http else self.adopt(error)
        if denial:
            await self.refuse(denial, send)
        return denial is not None

    async def refuse(self, denial: RateLimitExceeded, send: Send) -> None:
        answerable = self.http or (
            "websocket.http.response" in (self.source.get("extensions") or ())
            and hasattr(WebSocket, "send_denial_response")
        )
        if self.begun or not answerable:
            await send(
                {"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": str(denial)}
            )
            return
        handler = self.middleware.root.exception_handlers.get(RateLimitExceeded)
        if handler := handler or self.limiter._on_denied:
            response = await ASYNC.call(handler, (self.request(), denial), {})
            if not callable(response):
                raise TypeError(f"{name_of(handler)} must return a Response, not {response!r}")
        else:
            response = Response(
                denial.result.problem, denial.result.status, media_type=PROBLEM_TYPE
            )
        if self.http:
            await response(self.source, self.next_receive, send)
        else:
            await WebSocket(self.source, self.next_receive, send).send_denial_response(response)


def _header(headers: Iterable[tuple[bytes, bytes]], name: str) -> str | None:
    wanted = name.encode()
    values = [value for each, value in headers if each == wanted]
    return b",".join(values).decode("latin-1") if values else None


def _is_short(start: Message) -> bool:
    length = _header(start.get("headers") or (), "content-length") or ""
    return length.isdecimal() and 0 < int(length) <= MOST_BODY and start["status"] < 400


def _gate_of(route: object) -> _Gate | None:
    gate = getattr(getattr(route, "handle", None), "__self__", None)
    return gate if isinstance(gate, _Gate) else None


async def _discard(message: Message) -> None:
    pass
