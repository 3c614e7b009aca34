"""Limits for Starlette apps. `tidegate.adapters.fastapi` adds what is particular to FastAPI."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any, TypeAlias, TypeVar, Unpack

import anyio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tidegate._native import AsgiVisit, pass_gate
from tidegate.adapters.visit import PROBLEM_TYPE, Connection, Route, Visit
from tidegate.adapters.web import Settings, Site, WebLimiter, handler_of, is_a
from tidegate.core.abstracts import AcquireResult
from tidegate.limiter.errors import RateLimitExceeded, SetupError
from tidegate.limiter.runners import Runner, SyncRunner
from tidegate.limiter.terms import Limit, Options, RuleSource, Terms
from tidegate.limiter.wrapping import Args, Kwargs, name_of

__all__ = ["Limiter", "RateLimitExceeded"]

F = TypeVar("F")

_Shortcut: TypeAlias = tuple[ASGIApp, Route, tuple[Limit, ...], Callable[[str], AcquireResult], int]
"""What `pass_gate` needs: the route's own `handle`, its limits, and the IPv6 prefix."""

_VISIT = "tidegate.visit"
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
        if isinstance(target, Starlette | Router | BaseRoute):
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


def _middleware(app: ASGIApp, limiter: Limiter, site: Site, root: Starlette) -> ASGIApp:
    return _Middleware(app, limiter, site, root).serve


class _Middleware:
    def __init__(self, app: ASGIApp, limiter: Limiter, site: Site, root: Starlette) -> None:
        # A method is quicker to call than its object.
        self.app: ASGIApp = app if inspect.isroutine(app) else app.__call__  # type: ignore[operator]
        self.limiter = limiter
        self.site = site
        self.root = root
        self.shortcuts: dict[_Gate, dict[str, _Shortcut]] = {}
        self.route_names: dict[_Gate | None, str] = {}
        self.gate_routes()
        site.open()

    def gate_routes(self) -> None:
        """Routing is the app's to do, and doing it twice is slow. So each route reports in."""
        self.lists: list[list[BaseRoute]] = []
        taken: Counter[str] = Counter()
        for route in self.limiter._leaves(self.root.router.routes, self.lists):
            gate = _gate_of(route) or _Gate(route)
            route.handle = MethodType(pass_gate, gate)  # type: ignore[method-assign]
            # Routers from one factory differ only in the prefix under which they are included.
            name = f"{name_of(getattr(route, 'endpoint', route))} {getattr(route, 'path', '')}"
            taken[name] += 1
            self.route_names.setdefault(gate, f"{name}#{taken[name]}")
        self.gated = [list(routes) for routes in self.lists]

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        limiter = self.limiter
        kind = scope["type"]
        outer = scope.get(_VISIT)
        if kind == "lifespan" or (outer is not None and outer.is_within(limiter)):
            await self.app(scope, receive, send)
            return
        if self.gated != self.lists or self.lists[0] is not self.root.router.routes:
            self.gate_routes()

        limiter._site = self.site
        visit = scope[_VISIT] = _Visit(self, self.shortcuts, outer, scope, receive, send)
        token = limiter._visits.set(visit)
        try:
            await self.app(scope, receive if kind == "http" else visit.receive, visit.send)
        except RateLimitExceeded as denial:
            if not visit.can_refuse(denial):
                raise
            await visit.refuse(denial, visit.send)
        finally:
            limiter._visits.reset(token)
            scope[_VISIT] = outer


class _Gate:
    """Stands before a route. It holds no limiter, as a router may serve several apps."""

    def __init__(self, route: BaseRoute) -> None:
        self.next = route.handle
        methods = getattr(route, "methods", None) or ()
        self.methods = {*methods, "HEAD"} if "GET" in methods else methods

    async def admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        visits: list[_Visit] = scope[_VISIT].chain() if scope.get(_VISIT) else []
        try:
            await self._enter(visits, scope)
            await self.next(scope, receive, send)
        except RateLimitExceeded as denial:  # before a mounted app can turn it into a 500
            visit = next((visit for visit in visits if visit.can_refuse(denial)), None)
            if visit is None:
                raise
            await visit.refuse(denial, send)

    async def _enter(self, visits: list[_Visit], scope: Scope) -> None:
        try:
            for visit in visits:
                visit.scope, visit.gate = scope, self
                await visit.enter(_RUNNER)
        except RateLimitExceeded:
            for visit in visits:
                if visit.denial is None:
                    await visit.undo(_RUNNER)
            raise


class _Visit(AsgiVisit, Visit):
    counts_unrouted_success = True

    gate: _Gate | None = None
    middleware: _Middleware

    @property
    def limiter(self) -> Limiter:  # type: ignore[override]
        return self.middleware.limiter

    @property
    def rules(self) -> Site:  # type: ignore[override]
        return self.middleware.site

    def chain(self) -> list[_Visit]:
        """One visit for each limiter that the request has passed, the outermost first."""
        return [*self.outer.chain(), self] if self.outer else [self]

    def is_within(self, limiter: Limiter) -> bool:
        return any(visit.limiter is limiter for visit in self.chain())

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
        limiter, site, gate = self.limiter, self.rules, self.gate
        endpoint = self.scope.get("endpoint")
        if gate is None:
            if hasattr(self.scope.get("route"), "endpoint") and not _gate_of(self.scope["route"]):
                self.middleware.gate_routes()  # it has replaced an equal route
            return Route(limiter._route(site, endpoint).defaults, (), site)
        if gate.methods and self.method not in gate.methods:
            return limiter._route(site, None)  # it is about to answer 405
        if isinstance(endpoint, type):
            return limiter._route(site, endpoint, endpoint, handler_of(endpoint, self.method))
        route = limiter._route(site, endpoint)
        if self.http and any(limit.terms.per_message for limit in route.own):
            raise SetupError(f"{name_of(endpoint)} is no WebSocket: use limit, not limit_messages")
        direct = gate.methods and self.scope.get("app") is self.middleware.root
        if route.quick and direct and not limiter._exempts:
            shortcut = gate.next, route, route.prepaid, route.acquire, limiter._ipv6_prefix
            self.middleware.shortcuts.setdefault(gate, {})[self.method] = shortcut
        return route

    def route_name(self) -> str:
        route = self.scope.get("route")
        known = self.middleware.route_names.get(self.gate or _gate_of(route))
        return known or name_of(self.scope.get("endpoint"))

    async def begin(self, message: Message) -> None:
        """`send`, until a response has begun."""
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

    def turn_away(self, send: Send) -> Awaitable[None]:
        assert self.quick_result is not None
        return self.refuse(self.deny(self.quick_result), send)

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
            if not callable(response):
                raise TypeError(f"{name_of(handler)} must return a Response, not {response!r}")
        else:
            response = Response(denial.result.problem, 429, media_type=PROBLEM_TYPE)
        if self.http:
            await response(self.scope, self.next_receive, send)
        else:
            await WebSocket(self.scope, self.next_receive, send).send_denial_response(response)


def _gate_of(route: object) -> _Gate | None:
    gate = getattr(getattr(route, "handle", None), "__self__", None)
    return gate if isinstance(gate, _Gate) else None


async def _discard(message: Message) -> None:
    pass
