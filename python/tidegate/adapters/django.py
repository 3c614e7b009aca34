"""Limits for Django and Django REST framework."""

import asyncio
import functools
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Unpack

from tidegate.adapters import require

require("django", 4, 2)

# ruff: noqa: E402 - an older Django may bring an asgiref that lacks these
from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings as django_settings
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.contrib.staticfiles.views import serve as serve_static
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import get_resolver
from django.views.static import serve

from tidegate.adapters.clients import Peer, peer_in_environ, peer_in_scope
from tidegate.adapters.context import PROBLEM_TYPE, EnvironContext, Reply, Route, attach
from tidegate.adapters.web import Settings, WebLimiter, check_route_quota, handler_of, is_a
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import Runner, SyncRunner, is_awaitable, run_sync
from tidegate.limiter.default_store import is_under_test, next_app
from tidegate.limiter.guards import AsyncStream, Stream
from tidegate.limiter.options import Limit, LimitSpec, Options, RuleSource
from tidegate.limiter.stores import Rules
from tidegate.limiter.wrapping import Args, Function, Kwargs, is_async, layers, limits_on, name_of

__all__ = ["Limiter", "RateLimitExceeded"]

_SPEC = "_tidegate_spec"


class _AsyncRunner(Runner):
    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        # A sync function may query the database, as `request.user` does.
        if is_async(function):
            return await function(*args, **kwargs)
        value = await sync_to_async(function)(*args, **kwargs)
        return await value if is_awaitable(value) else value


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
        self._app = next_app()
        self._by_name: defaultdict[tuple[str, str], dict[Limit, None]] = defaultdict(dict)
        user_logged_in.connect(self._note_login)
        user_login_failed.connect(self._note_login)

    def __call__(self, get_response: Function) -> Function:
        if is_under_test():  # where each test client makes the middleware anew
            self._rules = None
        return _Middleware(self, get_response)

    def throttle(self, rule: RuleSource, **options: Unpack[Options]) -> type[Any]:
        """A class for REST framework's `throttle_classes`, with the options of `limit`.

        It runs after authentication. Each route has its own state, unless it has a `name`.
        """
        limiter, spec = self, check_route_quota(self._spec(rule, options))

        class Throttle:
            limited_by, limit_spec = limiter, spec

            def allow_request(self, request: Any, view: Any) -> bool:
                context = limiter._context()
                assert isinstance(context, _Context)
                context.authenticated = True
                # REST framework asks the remaining throttles even after one has refused.
                if not context.throttled:
                    try:
                        run_sync(context.reach(limiter._limit_on_route(spec), _SYNC, request))
                    except RateLimitExceeded:
                        context.throttled = True
                return not context.throttled

            def wait(self) -> None:
                """The middleware writes Retry-After, with the rest of the answer."""

        return Throttle

    def _note_login(self, signal: object, **_: object) -> None:
        if isinstance(context := self._contexts.get(), _Context):
            context.signalled_failure = signal is user_login_failed

    def _current_rules(self) -> Rules:
        """A project is one app, which a management command has without the middleware."""
        if context := self._contexts.get():
            return context.rules
        self._rules = self._rules or Rules(self._chosen, self._app, self._observers)
        return self._rules

    def _limits_named(self, target: object) -> list[Limit]:
        if getattr(django_settings, "ROOT_URLCONF", None):
            _ = get_resolver().url_patterns  # a command has not yet imported the views
        return super()._limits_named(target)

    def _is_exempt(self, endpoint: object) -> bool:
        return endpoint is serve or endpoint is serve_static or super()._is_exempt(endpoint)

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        rest = sys.modules.get("rest_framework.request")
        kinds = (HttpRequest, rest.Request) if rest else HttpRequest
        return next((arg for arg in args[:2] if is_a(arg, kinds)), None)

    def _check_order(self, function: Function, wrapper: Function) -> None:
        """A URLconf names each view once it is fully decorated, so no order is wrong."""

    def _wrap(self, function: Function, spec: LimitSpec, name: str) -> Function:
        """Leave traces for the decorators that hide the wrapper from `find_route`.

        `method_decorator` copies its attributes, and `api_view` gives its name to a class.
        """
        wrapper = super()._wrap(function, spec, name)
        setattr(wrapper, f"{_SPEC}{id(spec)}", (self, spec))
        if _view_of(function) is None:
            place = wrapper.__module__, wrapper.__name__
            self._by_name[place].update(dict.fromkeys(limits_on(wrapper, self)))
        return wrapper

    def _limits_on(self, part: Any, view_class: object) -> tuple[Limit, ...]:
        limits = limits_on(part, self)
        if getattr(view_class, method := getattr(part, "__name__", ""), self) is part:
            name, seen = f"{name_of(view_class)}.{method}", [each.spec for each in limits]
            traces = [
                value
                for key, value in getattr(part, "__dict__", {}).items()
                if key.startswith(_SPEC)
            ]
            hidden = [spec for limiter, spec in traces if limiter is self and spec not in seen]
            limits += tuple(self._limit_for(part, spec, name) for spec in hidden)
        return limits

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


class _Context(EnvironContext):
    __slots__ = ("http_request",)

    limiter: Limiter
    http_request: HttpRequest
    rest_request: HttpRequest | None = None
    """REST framework's wrapper around it."""
    throttled = False
    authenticated = False
    """Whether the request is past REST framework's checks, as far as can be seen."""

    def request(self) -> HttpRequest:
        return self.http_request if self.rest_request is None else self.rest_request

    def path(self) -> str:
        return self.http_request.path

    def peer(self) -> Peer:
        if scope := getattr(self.http_request, "scope", None):
            return self.source.get("REMOTE_ADDR"), *peer_in_scope(scope)[1:]
        return peer_in_environ(self.source)

    def find_route(self) -> Route:
        match = self.http_request.resolver_match
        view = match.func if match else None
        if not (view_class := getattr(view, "view_class", None) or getattr(view, "cls", None)):
            return self.limiter._route(view)
        if actions := getattr(view, "actions", None):  # a REST framework viewset
            method = "get" if self.method == "HEAD" else self.method.lower()
            handler = getattr(view_class, actions.get(method, ""), None)
        else:
            handler = handler_of(view_class, self.method)
        return self.limiter._route(view, view_class, handler)

    def route_name(self) -> str:
        match = self.http_request.resolver_match
        # Not the pattern: a router serves one view under several, for the sake of format suffixes.
        view = getattr(match.func, "cls", match.func) if match else None
        return f"{name_of(view)} {match.view_name}" if match else ""

    def is_own(self, limits: tuple[Limit, ...], request: Any) -> bool:
        if request is not None and not super().is_own(limits, request):
            self.authenticated = True  # it stands below `api_view`
        return request is not None

    def _behind_authentication(self, response: HttpResponseBase) -> tuple[Limit, ...]:
        """The limits that REST framework would have reached, had it not refused the request."""
        view = self.http_request.resolver_match and self.http_request.resolver_match.func
        if (view_class := getattr(view, "cls", None)) is None:
            return ()
        context = getattr(response, "renderer_context", None) or {}
        self.rest_request = context.get("request")
        throttles = getattr(view, "initkwargs", {}).get("throttle_classes")
        limits: tuple[Limit, ...] = ()
        for throttle in view_class.throttle_classes if throttles is None else throttles:
            if getattr(throttle, "limited_by", None) is self.limiter:
                limits += self.limiter._limit_on_route(throttle.limit_spec)
        if self.method.lower() in vars(view_class):
            limits += tuple(
                self.limiter._by_name.get((view_class.__module__, view_class.__name__), ())
            )
        return tuple(limit for limit in limits if not (self.route and limit in self.route.own))

    async def refusal(self, denial: RateLimitExceeded, runner: Runner) -> HttpResponseBase:
        if on_denied := self.limiter._on_denied:
            response: HttpResponseBase = await runner.call(
                on_denied, (self.http_request, denial), {}
            )
            return response
        return HttpResponse(
            denial.result.problem, status=denial.result.status, content_type=PROBLEM_TYPE
        )

    async def finish_response(self, response: HttpResponseBase, runner: Runner) -> HttpResponseBase:
        if response.status_code >= 400 and not self.authenticated:
            self.unreached += self._behind_authentication(response)
        if self.finish_at_once():
            return response
        body = functools.partial(getattr, response, "content", b"")
        reply = Reply(response.status_code, response.headers.get, body)
        stands = await self.finish(reply, runner) and not self.throttled
        return await self.refusal(self.denial, runner) if self.denial and not stands else response


class _Middleware:
    def __init__(self, limiter: Limiter, get_response: Function) -> None:
        self.limiter, self.contexts, self.rules = (
            limiter,
            limiter._contexts,
            limiter._current_rules(),
        )
        self.attachment = attach(limiter, limiter._settings, self.rules)
        self.get_response = get_response
        self.is_async = iscoroutinefunction(get_response)
        self.runner = _ASYNC if self.is_async else _SYNC
        self.process_view = self._admit if self.is_async else self._admit_sync
        if self.is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        return self._serve(request) if self.is_async else run_sync(self._serve(request))

    async def _serve(self, request: HttpRequest) -> HttpResponseBase:
        context = _Context(self.attachment, request.META, request.method or "")
        context.http_request, self.limiter._rules = request, self.rules
        token, streams, status = self.contexts.set(context), False, 500
        try:
            answer = self.get_response(request)
            response: HttpResponseBase = await answer if self.is_async else answer
            if response.status_code >= 400 or not context.finish_at_once():
                response = await context.finish_response(response, self.runner)
            headers = response.headers
            for name, value in context.missing_headers(headers):
                headers[name] = value
            streams = response.streaming and self._follow_stream(response, context)
            return response
        except asyncio.CancelledError:
            status = 0
            if context.holds_permits:  # the client has left, but a sync view goes on in its thread
                await sync_to_async(lambda: None)()
            raise
        finally:
            self.contexts.reset(token)
            if not streams and context.must_close:
                await context.close(status, self.runner)

    def _follow_stream(self, response: Any, context: _Context) -> bool:
        # The server may have a quicker way with a file.
        is_work = context.holds_permits or not getattr(response, "file_to_stream", None)
        if not (context.limits and is_work):
            return False
        kind = AsyncStream if response.is_async else Stream
        response.streaming_content = kind(response.streaming_content, context, self.contexts)
        return True

    async def _admit(self, request: object, view: object, *_: object) -> HttpResponseBase | None:
        context = self.contexts.get()
        rest = context and context.enter(_ASYNC, id(view))
        return await self._finish_entering(context, rest) if rest else None

    def _admit_sync(self, request: object, view: object, *_: object) -> HttpResponseBase | None:
        context = self.contexts.get()
        rest = context and context.enter(_SYNC, id(view))
        return run_sync(self._finish_entering(context, rest)) if rest else None

    async def _finish_entering(
        self, context: object, rest: Awaitable[None]
    ) -> HttpResponseBase | None:
        assert isinstance(context, _Context)
        try:
            await rest
        except RateLimitExceeded as denial:
            return await context.refusal(denial, self.runner)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        context = self.contexts.get()
        if isinstance(context, _Context) and (denial := context.adopt(error)):
            return run_sync(context.refusal(denial, _SYNC))
        return None
