"""Limits for Starlette apps. `tidegate.adapters.fastapi` adds what is particular to FastAPI."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack

import anyio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tidegate.adapters.visit import PROBLEM_TYPE, Connection, Route, Visit
from tidegate.adapters.web import Settings, Site, WebLimiter, handler_of, is_a
from tidegate.limiter.errors import RateLimitExceeded, SetupError
from tidegate.limiter.runners import Runner, SyncRunner
from tidegate.limiter.terms import Options, RuleSource, Terms
from tidegate.limiter.wrapping import Args, Kwargs, name_of

__all__ = ["Limiter", "RateLimitExceeded"]

F = TypeVar("F")

_VISITS = "tidegate.visits"
_POLICY_VIOLATION = 1008
# The messages that begin a response, and the status of those that carry none.
_BEGINNINGS = {
    "http.response.start": 0,
    "websocket.http.response.start": 0,
    "websocket.accept": 101,
    "websocket.close": 403,
}


class _AnyioRunner(Runner):
    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)


_RUNNER = _AnyioRunner()


class Limiter(WebLimiter):
    __doc__ = WebLimiter.__doc__

    _async_runner = _RUNNER
    _sync_runner = SyncRunner(anyio.from_thread.run)

    def __init__(self, app: Starlette | None = None, **settings: Unpack[Settings]) -> None:
        if not isinstance(app, Starlette | None):
            raise TypeError(f"the first argument of Limiter is the app, not {app!r}")
        super().__init__(**settings)
        self._visits: ContextVar[Visit | None] = ContextVar("tidegate", default=None)
        self._find_visit = self._visits.get
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Starlette) -> None:
        """Limit the app, with its routers and the apps mounted on it."""
        if app.middleware_stack is not None:
            raise SetupError("the app has started: attach the limiter where the app is made")
        # Innermost, so that a 429 passes through the other middleware, and gets its CORS headers.
        ours = Middleware(_middleware, limiter=self, site=self._new_site(), root=app)
        app.user_middleware.append(ours)

    def limit_messages(self, rule: RuleSource, **options: Unpack[Options]) -> Callable[[F], F]:
        """Limit the messages that a WebSocket endpoint receives, over all a client's connections.

        One too many closes the connection with code 1008, unless `block` makes it wait.
        """
        if options.get("only_failures") or options.get("methods"):
            raise TypeError("only_failures and methods do not apply to messages")
        terms = self._terms(rule, options)
        terms.per_message = True
        return self._decorator(terms)

    def exempt(self, endpoint: F) -> F:
        if isinstance(endpoint, Starlette | Router):
            raise TypeError("exempt takes one endpoint: for a router or app, use exempt_when=")
        return super().exempt(endpoint)

    def _decorate(self, target: Any, terms: Terms) -> Any:
        if isinstance(target, Starlette | Router):
            raise TypeError("limit takes one endpoint: for a router, use limiter.dependency")
        return super()._decorate(target, terms)

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        return next((arg for arg in (*args, *kwargs.values()) if is_a(arg, HTTPConnection)), None)

    def _last_registered(self, router: Any) -> object:
        if is_a(router, (Starlette, Router)) and router.routes:
            return getattr(router.routes[-1], "endpoint", None)
        return None

    def _flatten(self, routes: Sequence[BaseRoute]) -> Iterable[BaseRoute]:
        return routes

    def _leaves(self, routes: Sequence[BaseRoute]) -> Iterator[BaseRoute]:
        for route in self._flatten(routes):
            inner = getattr(route, "app", None) if hasattr(route, "routes") else None
            while inner is not None and not isinstance(inner, Starlette | Router):
                inner = getattr(inner, "app", None)  # middleware around a mounted app
            yield from [route] if inner is None else self._leaves(inner.routes)


def _middleware(app: ASGIApp, limiter: Limiter, site: Site, root: Starlette) -> ASGIApp:
    return _Middleware(app, limiter, site, root).serve  # quicker to call than an object


class _Middleware:
    def __init__(self, app: ASGIApp, limiter: Limiter, site: Site, root: Starlette) -> None:
        self.app = app
        self.limiter = limiter
        self.site = site
        self.root = root
        self.router = root.router
        self.gated = -1
        self.quick: dict[tuple[_Gate, str | None], Route] = {}
        site.open()

    def gate_routes(self) -> None:
        """Routing is the app's to do, and doing it twice is slow. So each route reports in."""
        for route in self.limiter._leaves(self.router.routes):
            if not _has_gate(route):
                route.handle = _Gate(route).handle  # type: ignore[assignment]
        self.gated = len(self.router.routes)

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        limiter = self.limiter
        kind = scope["type"]
        outer = scope.get(_VISITS, ())
        if kind == "lifespan" or (outer and _is_among(limiter, outer)):
            await self.app(scope, receive, send)
            return
        if self.gated != len(self.router.routes):
            self.gate_routes()

        # Without a constructor, whose call would show in a small endpoint's throughput.
        visit = _Visit()
        visit.middleware = self
        visit.limiter = limiter
        visit.rules = limiter._site = self.site
        visit.scope = scope
        visit.next_receive = receive
        visit.next_send = send
        visit.begun = False
        scope[_VISITS] = (*outer, visit) if outer else (visit,)
        token = limiter._visits.set(visit)
        try:
            await self.app(scope, receive if kind == "http" else visit.receive, visit.send)
        except RateLimitExceeded as denial:
            if not visit.can_refuse(denial):
                raise
            await visit.refuse(denial, visit.send)
        finally:
            limiter._visits.reset(token)
            scope[_VISITS] = outer


class _Gate:
    """Stands before a route. It holds no limiter, as a router may serve several apps."""

    def __init__(self, route: BaseRoute) -> None:
        self.next = route.handle
        methods = getattr(route, "methods", None) or ()
        self.methods = {*methods, "HEAD"} if "GET" in methods else methods

    def handle(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        visits: Sequence[_Visit] = scope.get(_VISITS, ())
        if len(visits) == 1:
            visit = visits[0]
            route = visit.middleware.quick.get((self, scope.get("method")))
            if route is not None:
                visit.scope = scope
                if result := visit.enter_quickly(route):
                    return self.next(scope, receive, send)
                return visit.refuse(visit.deny(result), send)
        return self._handle(visits, scope, receive, send)

    async def _handle(
        self, visits: Sequence[_Visit], scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            for each in visits:
                each.scope, each.gate = scope, self
                await each.enter(_RUNNER)
                if len(visits) > 1:
                    each.itemise()  # so that it looks for another limiter's headers
            await self.next(scope, receive, send)
        except RateLimitExceeded as denial:  # before a mounted app can turn it into a 500
            visit = next((visit for visit in visits if visit.can_refuse(denial)), None)
            if visit is None:
                raise
            await visit.refuse(denial, send)


class _Visit(Visit):
    counts_unrouted_success = True

    gate: _Gate | None = None
    middleware: _Middleware
    scope: Scope
    next_receive: Receive
    next_send: Send
    begun: bool

    @property
    def http(self) -> bool:
        return bool(self.scope["type"] == "http")

    @property
    def method(self) -> str:
        return str(self.scope.get("method", "GET"))

    def request(self) -> HTTPConnection:
        # It cannot read the body, which belongs to the endpoint.
        return Request(self.scope) if self.http else WebSocket(self.scope, self.receive, self.send)

    def connection(self) -> Connection:
        forwarded_for = None
        for name, value in self.scope["headers"]:
            if name == b"x-forwarded-for":
                text = value.decode("latin-1")
                forwarded_for = text if forwarded_for is None else f"{forwarded_for},{text}"
        host, port = self.scope.get("client") or (None, None)
        return host, port, forwarded_for

    def find_route(self) -> Route:
        site, endpoint = self.middleware.site, self.scope.get("endpoint")
        if self.gate is None:
            route = self.scope.get("route")
            if hasattr(route, "endpoint") and not _has_gate(route):
                self.middleware.gate_routes()  # it was added to a router after the app started
            return Route(self.limiter._route(site, endpoint).defaults, (), site)
        if self.gate.methods and self.method not in self.gate.methods:
            return self.limiter._route(site, None)  # it is about to answer 405
        if isinstance(endpoint, type):
            return self.limiter._route(site, endpoint, endpoint, handler_of(endpoint, self.method))
        found = self.limiter._route(site, endpoint)
        direct = self.gate.methods and self.scope.get("app") is self.middleware.root
        if found.quick and direct and not self.limiter._exempts:
            self.middleware.quick[self.gate, self.method] = found
        return found

    def route_name(self) -> str:
        route = self.scope.get("route")
        return f"{name_of(self.scope.get('endpoint'))} {getattr(route, 'path', '')}"

    def send(self, message: Message) -> Awaitable[None]:
        if self.begun:
            return self.next_send(message)
        result = self.quick_result
        if result is None or message["type"] != "http.response.start":
            return self._begin(message)
        self.begun = True
        message["headers"] = [*message.get("headers", ()), *result.asgi_headers]
        return self.next_send(message)

    async def _begin(self, message: Message) -> None:
        if message["type"] in _BEGINNINGS:
            status = message.get("status") or _BEGINNINGS[message["type"]]
            if not await self.finish(status, _RUNNER) and self.denial:
                await self.refuse(self.denial, self.send)
                self.next_send = _discard
                return
            self.begun = True
            result = await self.report(_RUNNER)
            if result is not None and message["type"] != "websocket.close":
                headers = list(message.get("headers") or ())
                present = {name.lower() for name, _ in headers}
                ours = [header for header in result.asgi_headers if header[0] not in present]
                message["headers"] = headers + ours
        await self.next_send(message)

    async def receive(self) -> Message:
        message = await self.next_receive()
        if self.per_message and message["type"] == "websocket.receive":
            try:
                await self.charge_apart(self.per_message, _RUNNER, None)
            except RateLimitExceeded as denial:
                await self.refuse(denial, self.send)
                self.next_send = _discard
                return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION}
        return message

    def can_refuse(self, denial: RateLimitExceeded) -> bool:
        return denial is self.denial and not (self.begun and self.http)

    async def refuse(self, denial: RateLimitExceeded, send: Send) -> None:
        answerable = self.http or "websocket.http.response" in (self.scope.get("extensions") or ())
        if self.begun or not answerable:
            await send(
                {"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": str(denial)}
            )
            return
        handler = self.middleware.root.exception_handlers.get(RateLimitExceeded)
        if handler := handler or self.limiter._on_denied:
            response = await _RUNNER.call(handler, (self.request(), denial), {})
        else:
            response = Response(denial.result.problem, 429, media_type=PROBLEM_TYPE)
        if self.http:
            await response(self.scope, self.next_receive, send)
        else:
            await WebSocket(self.scope, self.next_receive, send).send_denial_response(response)


def _is_among(limiter: Limiter, visits: Sequence[_Visit]) -> bool:
    return any(visit.limiter is limiter for visit in visits)


def _has_gate(route: Any) -> bool:
    return isinstance(getattr(route.handle, "__self__", None), _Gate)


async def _discard(message: Message) -> None:
    pass
