"""Limits for Flask apps."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, Unpack
from weakref import WeakSet

import flask
from flask import Blueprint, Flask, Response, current_app
from werkzeug.exceptions import TooManyRequests

from tidegate._native import find_client
from tidegate.adapters import require
from tidegate.adapters.clients import PROXY_FIX, Peer, peer_in_environ
from tidegate.adapters.context import (
    PROBLEM_TYPE,
    EnvironContext,
    Reply,
    RequestContext,
    Route,
    attach,
)
from tidegate.adapters.web import Settings, WebLimiter, check_route_quota, handler_of, is_a
from tidegate.core.base_algorithm import AcquireResult
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import SyncRunner, run_sync
from tidegate.limiter.guards import Stream
from tidegate.limiter.options import LimitSpec
from tidegate.limiter.wrapping import Function

__all__ = ["Limiter", "RateLimitExceeded"]

require("flask", 2, 2)

_RUNNER = SyncRunner(lambda function: current_app.ensure_sync(function)())

# Going through a proxy costs as much as a decision. Flask documents this way to the real object.
_present_request: Callable[[], flask.Request] = flask.request._get_current_object  # type: ignore[attr-defined]
_present_app: Callable[[], Flask] = current_app._get_current_object  # type: ignore[attr-defined]


class _Denied(RateLimitExceeded, TooManyRequests):  # type: ignore[misc]
    """Both, so that Flask and its extensions know the status, and either error handler applies."""

    description = "Rate limit exceeded."
    response = None
    on_denied: Callable[[Any, RateLimitExceeded], Any] | None = None

    def get_headers(self, environ: Any = None, scope: Any = None) -> list[tuple[str, str]]:
        return list(self.result.headers.items())

    def get_response(self, environ: Any = None, scope: Any = None) -> Response:
        if self.on_denied is None:
            return Response(self.result.problem, self.result.status, content_type=PROBLEM_TYPE)
        answer = run_sync(_RUNNER.call(self.on_denied, (flask.request, self), {}))
        return current_app.make_response(answer)


class Limiter(WebLimiter):
    __doc__ = WebLimiter.__doc__

    _dispatch = "dispatch_request"
    _sync_runner = _RUNNER

    def __init__(self, app: Flask | None = None, **settings: Unpack[Settings]) -> None:
        if not isinstance(app, Flask | None):
            raise TypeError(f"the first argument of Limiter is the app, not {app!r}")
        super().__init__(**settings)
        self._checked: WeakSet[Flask] = WeakSet()
        self._key = f"tidegate.{id(self)}"
        self._find_context = self._context_in_request
        with suppress(RuntimeError):  # Flask 2.2 has signals only if blinker is installed
            flask.request_started.connect(self._check_routes)
        with suppress(ImportError):
            import_module("flask_login").user_logged_in.connect(self._note_login)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Limit the app and its blueprints."""
        if self._key not in app.extensions:
            app.extensions[self._key] = _Hooks(self, app)
            with suppress(RuntimeError):
                flask.request_started.disconnect(self._check_routes)

    def _check_routes(self, app: Flask, **_: object) -> None:
        """Flask has no start-up, so this runs for each request until they pass.

        A signal brings it the requests of every app, until the limiter is attached to one.
        """
        if app not in self._checked:
            self._placements.check(app.view_functions.values())
            self._checked.add(app)

    def _note_login(self, app: Flask, **_: object) -> None:
        if context := self._find_context():
            context.signalled_failure = False

    def _decorate(self, target: Any, spec: LimitSpec) -> Any:
        if isinstance(target, Flask):
            raise TypeError("limit takes a view or a blueprint: for an app, use default_limits=")
        if not isinstance(target, Blueprint):
            return super()._decorate(target, spec)

        check_route_quota(spec)

        @target.before_request
        def charge() -> None:
            context = self._context()
            if not _answers_itself():
                run_sync(context.reach(self._limit_on_route(spec), _RUNNER, None))
            elif context.is_preflight():
                context.unreached += self._limit_on_route(spec)

        return target

    def _context_in_request(self) -> RequestContext | None:
        try:
            request = _present_request()
        except RuntimeError:  # as in a streamed response
            return self._contexts.get()
        context: _Context | None = request.environ.get(self._key)
        if context is None and self._key in _present_app().extensions:
            hooks: _Hooks = _present_app().extensions[self._key]
            return hooks.new_context(request)
        return context

    def _last_registered(self, router: Any) -> object:
        if is_a(router, Flask):
            return next(reversed(router.view_functions.values()), None)
        return None


class _Hooks:
    """What one app calls for one limiter."""

    def __init__(self, limiter: Limiter, app: Flask) -> None:
        self.limiter, self.app, self.key = limiter, app, limiter._key
        self.slot = f"{self.key}.slot"
        self.attachment = attach(limiter, limiter._settings, limiter._attach())
        self.rules = self.attachment.rules
        before, after = app.before_request(self.before), app.after_request(self.after)
        teardown = app.teardown_request(self.teardown)
        handle, ensure, self.next = app.handle_user_exception, app.ensure_sync, app.wsgi_app

        def ensure_sync(func: Function) -> Function:
            """Flask asks this of each hook in each request, which takes longer than the hook."""
            return func if func is before or func is after or func is teardown else ensure(func)

        # An error handler for the exception would displace those that the app has.
        def handle_user_exception(e: Exception) -> Any:
            return handle(limiter._context().adopt(e) or e)

        vars(app).update(
            ensure_sync=ensure_sync,
            handle_user_exception=handle_user_exception,
            wsgi_app=self.serve,
        )

    def serve(self, environ: dict[str, Any], start_response: Function) -> Any:
        """Adds the headers. In a Response, each would be checked and copied several times."""
        slot: list[_Context] = []  # which middleware that copies the environ passes on
        environ[self.slot] = slot

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            more = slot[-1].missing_headers(headers) if slot else []
            return start_response(status, [*headers, *more], *error)

        return self.next(environ, start)

    def new_context(self, request: flask.Request) -> _Context:
        environ, self.limiter._rules = request.environ, self.rules
        context = environ[self.key] = _Context(self.attachment, environ, request.method)
        environ.get(self.slot, []).append(context)
        return context

    def before(self) -> None:
        request = _present_request()
        context = request.environ.get(self.key) or self.new_context(request)
        if not self.rules.routes:
            self.limiter._check_routes(self.app)
        endpoint = request.url_rule.endpoint if request.url_rule else ""
        if rest := context.enter(_RUNNER, (endpoint, id(self.app.view_functions.get(endpoint)))):
            run_sync(rest)

    def after(self, response: Response) -> Response:
        context: Any = _present_request().environ.get(self.key) or self.limiter._context()
        if not context.finish_at_once():
            response = _finish(context, response)
        # An error page only looks like a stream, and the server may have a quicker way with a file.
        if (
            context.limits
            and response.is_streamed
            and response.status_code < 400
            and (context.holds_permits or not response.direct_passthrough)
        ):
            response.response = Stream(response.response, context, self.limiter._contexts)
            context.streams = True
        return response

    def teardown(self, error: BaseException | None) -> None:
        context = _present_request().environ.get(self.key)
        if context and context.must_close and not context.streams:
            run_sync(context.close(500 if isinstance(error, Exception) else 0, _RUNNER))


class _Context(EnvironContext):
    limiter: Limiter
    streams = False

    def request(self) -> flask.Request:
        return flask.request

    def path(self) -> str:
        return flask.request.script_root + flask.request.path

    def _before_proxy_fix(self) -> Any:
        return self.source.get(PROXY_FIX, self.source).get("REMOTE_ADDR")

    def client_behind_proxies(self) -> tuple[str, str]:
        """ProxyFix has been told how many proxies there are, so its answer can stand."""
        host, clients = self.source.get("REMOTE_ADDR"), self.settings.clients
        if host and clients.is_unset and self._before_proxy_fix() != host:
            return find_client(host, None, None, clients.ipv6_prefix)
        return super().client_behind_proxies()

    def peer(self) -> Peer:
        if self.settings.clients.is_unset:
            return peer_in_environ(self.source)
        return peer_in_environ({**self.source, "REMOTE_ADDR": self._before_proxy_fix()})

    def find_route(self) -> Route:
        app, request = _present_app(), _present_request()
        endpoint = request.endpoint or ""
        view = app.view_functions.get(endpoint)
        view_class = getattr(view, "view_class", None)
        route = self.limiter._route(view, view_class, handler_of(view_class, self.method))
        blueprints = [app.blueprints.get(name) for name in request.blueprints]
        owner = blueprints[0] if blueprints else app
        static = endpoint.rpartition(".")[2] == "static" and owner and owner.has_static_folder
        if static or any(map(self.limiter._is_exempt, blueprints)):
            route = Route((), route.own)
        return Route(route.defaults, ()) if _answers_itself() and not self.is_preflight() else route

    def route_name(self) -> str:
        return flask.request.endpoint or ""

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        denial = _Denied(result)
        denial.code = result.status
        denial.on_denied = self.limiter._on_denied
        return denial


def _finish(context: _Context, response: Response) -> Response:
    handled, is_whole = context.denial is not None, not response.is_streamed
    reply = Reply(
        response.status_code, response.headers.get, response.get_data if is_whole else bytes
    )
    if run_sync(context.finish(reply, _RUNNER)) or not context.denial:
        return response
    response.close()
    # The app's error handlers have their say, unless they have just made this response.
    answer = context.denial if handled else current_app.handle_user_exception(context.denial)
    return current_app.make_response(answer)  # type: ignore[arg-type]


def _answers_itself() -> bool:
    """Whether Flask answers this OPTIONS request itself, without the view."""
    request = flask.request
    return request.method == "OPTIONS" and getattr(
        request.url_rule, "provide_automatic_options", False
    )
