"""Limits for Flask apps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Unpack

import flask
from flask import Blueprint, Flask, Response, current_app
from werkzeug.exceptions import TooManyRequests

from tidegate.adapters.visit import PROBLEM_TYPE, Connection, Route, Visit
from tidegate.adapters.web import Settings, Site, WebLimiter, handler_of, is_a
from tidegate.adapters.wsgi import add_headers, connection_in
from tidegate.core.abstracts import AcquireResult
from tidegate.limiter.errors import RateLimitExceeded
from tidegate.limiter.runners import SyncRunner, run_sync
from tidegate.limiter.terms import Terms

__all__ = ["Limiter", "RateLimitExceeded"]


_RUNNER = SyncRunner(lambda function: current_app.ensure_sync(function)())


class _Denied(RateLimitExceeded, TooManyRequests):  # type: ignore[misc]
    """Both, so that Flask and its extensions know the status, and either error handler applies."""

    description = "Rate limit exceeded."
    response = None
    on_denied: Callable[[Any, RateLimitExceeded], Any] | None = None

    def get_headers(self, environ: Any = None, scope: Any = None) -> list[tuple[str, str]]:
        return list(self.result.headers.items())

    def get_response(self, environ: Any = None, scope: Any = None) -> Response:
        if self.on_denied is None:
            return Response(self.result.problem, 429, content_type=PROBLEM_TYPE)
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
        self._key = f"tidegate.{id(self)}"
        self._find_visit = self._visit_in_request
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Limit the app and its blueprints."""
        if self._key not in app.extensions:
            app.before_request(self._before)
            app.after_request(self._after)
            app.extensions[self._key] = self._new_site()

    def _before(self) -> None:
        run_sync(self._visit().enter(_RUNNER))

    def _after(self, response: Response) -> Response:
        visit = self._visit()
        handled = visit.denial is not None
        if not run_sync(visit.finish(response.status_code, _RUNNER)) and visit.denial:
            response.close()
            # The app's error handlers have their say, unless they have just made this response.
            answer = visit.denial if handled else current_app.handle_user_exception(visit.denial)
            response = current_app.make_response(answer)  # type: ignore[arg-type]
        run_sync(add_headers(visit, response, _RUNNER))
        return response

    def _decorate(self, target: Any, terms: Terms) -> Any:
        if isinstance(target, Flask):
            raise TypeError("limit takes a view or a blueprint: for an app, use default_limits=")
        if not isinstance(target, Blueprint):
            return super()._decorate(target, terms)

        @target.before_request
        def charge() -> None:
            visit = self._visit()
            if not _is_preflight():
                run_sync(visit.reach(visit.attach(terms), _RUNNER, None, True))

        return target

    def _visit_in_request(self) -> _Visit | None:
        if not flask.has_request_context():
            return None
        environ = flask.request.environ
        if self._key not in environ and (site := current_app.extensions.get(self._key)):
            self._site = site
            environ[self._key] = _Visit(self, site)
        visit: _Visit | None = environ.get(self._key)
        return visit

    def _last_registered(self, router: Any) -> object:
        if is_a(router, Flask):
            return next(reversed(router.view_functions.values()), None)
        if is_a(router, Blueprint) and router.deferred_functions:
            registration = router.deferred_functions[-1]
            if inspect.isfunction(registration):
                return inspect.getclosurevars(registration).nonlocals.get("view_func")
        return None


class _Visit(Visit):
    def __init__(self, limiter: Limiter, site: Site) -> None:
        self.limiter = limiter
        self.rules = self.site = site

    @property
    def method(self) -> str:
        return flask.request.method

    def request(self) -> flask.Request:
        return flask.request

    def connection(self) -> Connection:
        environ = flask.request.environ
        # ProxyFix has been told how many proxies there are, and has put its answer in REMOTE_ADDR.
        if original := environ.get("werkzeug.proxy_fix.orig"):
            if self.limiter._proxies is not None:
                environ = environ | {"REMOTE_ADDR": original["REMOTE_ADDR"]}
            elif original["REMOTE_ADDR"] != environ.get("REMOTE_ADDR"):
                return environ.get("REMOTE_ADDR"), None, None
        return connection_in(environ)

    def find_route(self) -> Route:
        app, request = current_app, flask.request
        view = app.view_functions.get(request.endpoint or "")
        view_class = getattr(view, "view_class", None)
        handler = handler_of(view_class, self.method)
        route = self.limiter._route(self.site, view, view_class, handler)
        exempt = any(self.limiter._is_exempt(app.blueprints.get(b)) for b in request.blueprints)
        if exempt or _is_preflight():
            defaults = () if exempt else route.defaults
            return Route(defaults, () if _is_preflight() else route.own, self.site)
        return route

    def route_name(self) -> str:
        return flask.request.endpoint or ""

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        denial = _Denied(result)
        denial.on_denied = self.limiter._on_denied
        return denial


def _is_preflight() -> bool:
    """Whether Flask answers this OPTIONS request itself, without the view."""
    request = flask.request
    return request.method == "OPTIONS" and getattr(
        request.url_rule, "provide_automatic_options", False
    )
