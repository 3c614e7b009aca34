"""Limits for Django and Django REST framework."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Unpack

from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from tidegate.adapters.visit import PROBLEM_TYPE, Connection, Route, Visit
from tidegate.adapters.web import Settings, Site, WebLimiter, handler_of, is_a
from tidegate.adapters.wsgi import add_headers, connection_in
from tidegate.limiter.errors import RateLimitExceeded
from tidegate.limiter.runners import Runner, SyncRunner, run_sync
from tidegate.limiter.terms import Limit, Options, RuleSource
from tidegate.limiter.wrapping import Args, Function, Kwargs, is_async, layers, name_of

__all__ = ["Limiter", "RateLimitExceeded"]


class _AsyncRunner(Runner):
    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        # A sync function may query the database, as `request.user` does.
        if is_async(function):
            return await function(*args, **kwargs)
        value = await sync_to_async(function)(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


_ASYNC = _AsyncRunner()
_SYNC = SyncRunner(lambda function: async_to_sync(function)())


class Limiter(WebLimiter):
    __doc__ = f"""The object is also the middleware: name it in MIDDLEWARE.

    {WebLimiter.__doc__}"""

    sync_capable = True
    async_capable = True

    _how_to_attach = "add its dotted path, such as 'project.limits.limiter', to MIDDLEWARE"
    _async_runner = _ASYNC
    _sync_runner = _SYNC

    def __init__(self, **settings: Unpack[Settings]) -> None:
        super().__init__(**settings)
        self._visits: ContextVar[_Visit | None] = ContextVar("tidegate", default=None)
        self._find_visit = self._visits.get

    def __call__(self, get_response: Function) -> Function:
        kind = _AsyncMiddleware if iscoroutinefunction(get_response) else _SyncMiddleware
        return kind(self, get_response)

    def throttle(self, rule: RuleSource, **options: Unpack[Options]) -> type[Any]:
        """A class for REST framework's `throttle_classes`, with the options of `limit`.

        It runs after authentication. Each route has its own state, unless it has a `name`.
        """
        limiter, terms = self, self._terms(rule, options)

        class Throttle:
            def allow_request(self, request: Any, view: Any) -> bool:
                visit = limiter._visit()
                assert isinstance(visit, _Visit)
                # REST framework asks the remaining throttles even after one has refused.
                if not visit.throttled:
                    try:
                        run_sync(visit.reach(visit.attach(terms), _SYNC, request, True))
                    except RateLimitExceeded:
                        visit.throttled = True
                return not visit.throttled

            def wait(self) -> None:
                """The middleware writes Retry-After, with the rest of the answer."""

        return Throttle

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        # REST framework's request holds Django's.
        for arg in args[:2]:
            if is_a(getattr(arg, "__dict__", {}).get("_request", arg), HttpRequest):
                return arg
        return None

    def _check_order(self, function: Function) -> None:
        """A URLconf names each view once it is fully decorated, so no order is wrong."""

    def _name_for(self, function: Function) -> str:
        if (view := _view_of(function)) is not None:
            return f"{name_of(type(view))}.{function.__name__}"
        return name_of(getattr(function, "view_class", function))

    def _is_async(self, function: Function) -> bool:
        dispatches = getattr(function, "__name__", None) == self._dispatch
        return (
            iscoroutinefunction(function)
            or is_async(function)
            or (dispatches and getattr(_view_of(function), "view_is_async", False))
        )

    def _dispatcher(self, view_class: type) -> Function:
        dispatch = super()._dispatcher(view_class)
        if not getattr(view_class, "view_is_async", False) or self._is_async(dispatch):
            return dispatch

        @functools.wraps(dispatch)
        async def async_dispatch(*args: Any, **kwargs: Any) -> Any:
            return await dispatch(*args, **kwargs)

        return async_dispatch


def _view_of(function: Function) -> object:
    """The view whose method `method_decorator` has bound for this request."""
    for layer in layers(function):
        if isinstance(layer, functools.partial) and hasattr(layer, "__name__"):
            return getattr(layer.func, "__self__", None)
    return None


class _Visit(Visit):
    throttled = False

    def __init__(self, limiter: Limiter, site: Site, request: HttpRequest) -> None:
        self.limiter = limiter
        self.rules = self.site = limiter._site = site
        self._request = request

    @property
    def method(self) -> str:
        return self._request.method or ""

    def request(self) -> HttpRequest:
        return self._request

    def connection(self) -> Connection:
        return connection_in(self._request.META)

    def find_route(self) -> Route:
        match = self._request.resolver_match
        view = match.func if match else None
        view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
        if actions := getattr(view, "actions", None):  # a REST framework viewset
            method = "get" if self.method == "HEAD" else self.method.lower()
            handler = getattr(view_class, actions.get(method, ""), None)
        else:
            handler = handler_of(view_class, self.method)
        return self.limiter._route(self.site, view, view_class, handler)

    def route_name(self) -> str:
        match = self._request.resolver_match
        # Not the pattern: a router serves one view under several, for the sake of format suffixes.
        view = getattr(match.func, "cls", match.func) if match else None
        return f"{name_of(view)} {match.view_name}" if match else ""

    def is_own(self, limits: tuple[Limit, ...], request: Any) -> bool:
        # `method_decorator` and `api_view` hide their decorators from `find_route`.
        return request is not None

    async def refusal(self, denial: RateLimitExceeded, runner: Runner) -> HttpResponseBase:
        if on_denied := self.limiter._on_denied:
            response: HttpResponseBase = await runner.call(on_denied, (self._request, denial), {})
            return response
        return HttpResponse(denial.result.problem, status=429, content_type=PROBLEM_TYPE)

    async def admit(self, runner: Runner) -> HttpResponseBase | None:
        try:
            await self.enter(runner)
        except RateLimitExceeded as denial:
            return await self.refusal(denial, runner)
        return None

    async def respond(self, response: HttpResponseBase, runner: Runner) -> HttpResponseBase:
        stands = await self.finish(response.status_code, runner) and not self.throttled
        if self.denial and not stands:
            response = await self.refusal(self.denial, runner)
        await add_headers(self, response, runner)
        return response


class _Middleware:
    def __init__(self, limiter: Limiter, get_response: Function) -> None:
        self.limiter = limiter
        self.site = limiter._new_site()
        self.visits = limiter._visits
        self.get_response = get_response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        visit = self.visits.get()
        if visit and visit.denial and visit.denial is error:
            return run_sync(visit.refusal(visit.denial, _SYNC))
        return None


class _SyncMiddleware(_Middleware):
    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        visit = _Visit(self.limiter, self.site, request)
        token = self.visits.set(visit)
        try:
            return run_sync(visit.respond(self.get_response(request), _SYNC))
        finally:
            self.visits.reset(token)

    def process_view(self, *_: object) -> HttpResponseBase | None:
        visit = self.visits.get()
        return run_sync(visit.admit(_SYNC)) if visit else None


class _AsyncMiddleware(_Middleware):
    def __init__(self, limiter: Limiter, get_response: Function) -> None:
        super().__init__(limiter, get_response)
        markcoroutinefunction(self)

    async def __call__(self, request: HttpRequest) -> HttpResponseBase:
        visit = _Visit(self.limiter, self.site, request)
        token = self.visits.set(visit)
        try:
            return await visit.respond(await self.get_response(request), _ASYNC)
        finally:
            self.visits.reset(token)

    async def process_view(self, *_: object) -> HttpResponseBase | None:
        visit = self.visits.get()
        return await visit.admit(_ASYNC) if visit else None
