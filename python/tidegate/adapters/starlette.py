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
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Starlette) -> None:
        """Limit the app, with its routers and the apps mounted on it."""
        if app.middleware_stack is not None:
            raise SetupError("the app has started: attach the limiter where the app is made")
        # Innermost, so that a 429 passes through the other middleware, and gets its CORS headers.
        app.user_middleware.append(Middleware(_Middleware, self, self._new_site(), app))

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

    def _find_visit(self) -> Visit | None:
        return self._visits.get()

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


class _Middleware:
    def __init__(self, app: ASGIApp, limiter: Limiter, site: Site, root: Starlette) -> None:
        self.app = app
        self.limiter = limiter
        self.site = site
        self.root = root
        self.gated = -1
        site.open()

    def gate_routes(self) -> None:
        """Routing is the app's to do, and doing it twice is slow. So each route reports in."""
        for route in self.limiter._leaves(self.root.routes):
            if not _has_gate(route):
                vars(route)["handle"] = _Gate(route).handle
        self.gated = len(self.root.routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limiter = self.limiter
        outer = scope.get(_VISITS, ())
        if scope["type"] == "lifespan" or (outer and any(o.limiter is limiter for o in outer)):
            await self.app(scope, receive, send)
            return
        if self.gated != len(self.root.router.routes):
            self.gate_routes()

        visit = _Visit(self, scope, receive, send)
        limiter._site = self.site
        scope[_VISITS] = (*outer, visit)
        token = limiter._visits.set(visit)
        try:
            await self.app(scope, receive if visit.http else visit.receive, visit.send)
        except RateLimitExceeded as denial:  # from a route that has no gate yet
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

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        visits = scope.get(_VISITS, ())
        try:
            for visit in visits:
                visit.scope, visit.gate = scope, self
                await visit.enter(_RUNNER)
                if len(visits) > 1:
                    visit.quick_result = None  # only one of them may write the headers
            await self.next(scope, receive, send)
        except RateLimitExceeded as denial:
            visit = next((visit for visit in visits if visit.can_refuse(denial)), None)
            if visit is None:
                raise
            await visit.refuse(denial, send)


class _Visit(Visit):
    counts_unrouted_success = True

    gate: _Gate | None = None
    begun = False

    def __init__(self, middleware: _Middleware, scope: Scope, receive: Receive, send: Send) -> None:
        self.middleware = middleware
        self.limiter = middleware.limiter
        self.rules = middleware.site
        self.scope = scope
        self.http = scope["type"] == "http"
        self.method = scope["method"] if self.http else "GET"
        self._receive = receive
        self._send = send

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
        return self.limiter._route(site, endpoint)

    def route_name(self) -> str:
        route = self.scope.get("route")
        return f"{name_of(self.scope.get('endpoint'))} {getattr(route, 'path', '')}"

    def send(self, message: Message) -> Awaitable[None]:
        if self.begun:
            return self._send(message)
        if self.quick_result is None or message["type"] != "http.response.start":
            return self._begin(message)
        self.begun = True
        message["headers"] = [*message.get("headers", ()), *self.quick_result.asgi_headers]
        return self._send(message)

    async def _begin(self, message: Message) -> None:
        if message["type"] in _BEGINNINGS:
            status = message.get("status") or _BEGINNINGS[message["type"]]
            if not await self.finish(status, _RUNNER) and self.denial:
                await self.refuse(self.denial, self.send)
                self._send = _discard
                return
            self.begun = True
            result = await self.report(_RUNNER)
            if result is not None and message["type"] != "websocket.close":
                headers = list(message.get("headers") or ())
                present = {name.lower() for name, _ in headers}
                ours = [header for header in result.asgi_headers if header[0] not in present]
                message["headers"] = headers + ours
        await self._send(message)

    async def receive(self) -> Message:
        message = await self._receive()
        if self.per_message and message["type"] == "websocket.receive":
            try:
                await self.charge_apart(self.per_message, _RUNNER, None)
            except RateLimitExceeded as denial:
                await self.refuse(denial, self.send)
                self._send = _discard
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
            await response(self.scope, self._receive, send)
        else:
            await WebSocket(self.scope, self._receive, send).send_denial_response(response)


def _has_gate(route: object) -> bool:
    return isinstance(getattr(vars(route).get("handle"), "__self__", None), _Gate)


async def _discard(message: Message) -> None:
    pass
