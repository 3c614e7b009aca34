"""Limits for Flask apps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Unpack
from weakref import WeakSet

import flask
from flask import Blueprint, Flask, Response, current_app
from werkzeug.exceptions import TooManyRequests

from tidegate.adapters import require
from tidegate.adapters.clients import Peer, peer_in_environ
from tidegate.adapters.outcome import Reply
from tidegate.adapters.visit import PROBLEM_TYPE, Route, Visit
from tidegate.adapters.web import Settings, WebLimiter, handler_of, is_a
from tidegate.adapters.wsgi import EnvironVisit
from tidegate.core.abstracts import AcquireResult
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import SyncRunner, run_sync
from tidegate.limiter.stores import Rules
from tidegate.limiter.streams import Stream
from tidegate.limiter.terms import Terms

__all__ = ["Limiter", "RateLimitExceeded"]

require("flask", 2, 2)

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
        self._find_visit = self._visit_in_request
        with suppress(RuntimeError):  # Flask 2.2 has signals only if blinker is installed
            flask.request_started.connect(self._check_routes)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Limit the app and its blueprints."""
        if self._key not in app.extensions:
            app.before_request(self._before)
            app.after_request(self._after)
            app.teardown_request(self._teardown)
            app.extensions[self._key] = self._attach()
            # An error handler for the exception would displace those that the app has.
            handle = app.handle_user_exception
            app.handle_user_exception = lambda e: handle(self._visit().adopt(e) or e)  # type: ignore[method-assign]

    def _check_routes(self, app: Flask, **_: object) -> None:
        """Flask has no start-up, so this runs for each request until they pass."""
        if app not in self._checked and (self._key in app.extensions or self._rules is None):
            self._placements.check(app.view_functions.values())
            self._checked.add(app)

    def _before(self) -> None:
        run_sync(self._visit().enter(_RUNNER))

    def _after(self, response: Response) -> Response:
        visit = self._visit()
        assert isinstance(visit, _Visit)
        handled, reply = visit.denial is not None, Reply(response.status_code, response.headers.get)
        if not run_sync(visit.finish(reply, _RUNNER)) and visit.denial:
            response.close()
            # The app's error handlers have their say, unless they have just made this response.
            answer = visit.denial if handled else current_app.handle_user_exception(visit.denial)
            response = current_app.make_response(answer)  # type: ignore[arg-type]
        run_sync(visit.add_headers(response, _RUNNER))
        # An error page only looks like a stream, and the server may have a quicker way with a file.
        is_work = response.status_code < 400 and (visit.holding or not response.direct_passthrough)
        if visit.limits and is_work and response.is_streamed:
            response.response = Stream(response.response, visit, self._visits)
            visit.streams = True
        return response

    def _teardown(self, error: BaseException | None) -> None:
        visit = flask.request.environ.get(self._key)
        if visit and visit.holding and not visit.streams:
            run_sync(visit.release(_RUNNER))

    def _decorate(self, target: Any, terms: Terms) -> Any:
        if isinstance(target, Flask):
            raise TypeError("limit takes a view or a blueprint: for an app, use default_limits=")
        if not isinstance(target, Blueprint):
            return super()._decorate(target, terms)

        @target.before_request
        def charge() -> None:
            visit = self._visit()
            if not _answers_itself():
                run_sync(visit.reach(visit.attach(terms), _RUNNER, None))
            elif visit.is_preflight():
                visit.unreached += visit.attach(terms)

        return target

    def _visit_in_request(self) -> Visit | None:
        if not flask.has_request_context():
            return self._visits.get()  # in a streamed response
        environ = flask.request.environ
        if self._key not in environ and (rules := current_app.extensions.get(self._key)):
            self._rules = rules
            environ[self._key] = _Visit(self, rules)
        visit: _Visit | None = environ.get(self._key)
        return visit

    def _last_registered(self, router: Any) -> object:
        if is_a(router, Flask):
            return next(reversed(router.view_functions.values()), None)
        return None


class _Visit(EnvironVisit):
    streams = False

    def __init__(self, limiter: Limiter, rules: Rules) -> None:
        self.manner, self.rules, self.method = limiter._manner, rules, flask.request.method
        self.limiter, self.environ = limiter, flask.request.environ

    def request(self) -> flask.Request:
        return flask.request

    def path(self) -> str:
        return flask.request.script_root + flask.request.path

    def _before_proxy_fix(self) -> Any:
        return self.environ.get("werkzeug.proxy_fix.orig", self.environ).get("REMOTE_ADDR")

    def header_names(self) -> Iterable[str]:
        """ProxyFix has been told how many proxies there are, so its answer can stand."""
        fixed = self._before_proxy_fix() != self.environ.get("REMOTE_ADDR")
        return () if fixed and self.manner.clients.is_unset else self.environ

    def peer(self) -> Peer:
        if self.manner.clients.is_unset:
            return peer_in_environ(self.environ)
        return peer_in_environ({**self.environ, "REMOTE_ADDR": self._before_proxy_fix()})

    def find_route(self) -> Route:
        app, request = current_app, flask.request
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


def _answers_itself() -> bool:
    """Whether Flask answers this OPTIONS request itself, without the view."""
    request = flask.request
    return request.method == "OPTIONS" and getattr(
        request.url_rule, "provide_automatic_options", False
    )
