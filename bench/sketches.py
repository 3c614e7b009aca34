"""Bare sketches: the least that a limiter with tidegate's interface must do.

A sketch that misses a target shows that no tuning of tidegate could reach it.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import fastapi
import flask

import tidegate

NAME = "a sketch that decides nothing"
DECIDING = "a sketch that only decides"
HEADERS = [
    ("RateLimit", '"api";r=999999;t=1'),
    ("RateLimit-Policy", '"api";q=1000000;w=1'),
    ("X-RateLimit-Limit", "1000000"),
    ("X-RateLimit-Remaining", "999999"),
    ("X-RateLimit-Reset", "1800000000"),
]
ASGI_HEADERS = [(name.lower().encode(), value.encode()) for name, value in HEADERS]

Function = Callable[..., Any]

present: ContextVar[object] = ContextVar("present")
"""A call must be marked as the present one, or `settle` and `failed` could not find it."""


# Python reaches a cap only through an admission, so these cheaper calls of the engine stand in for
# charging a rate, taking a permit under a rate and a cap, and releasing it.
charge = release = tidegate.Rule("memory://", "1000000000/hour").acquire_sync
take = tidegate.Rule("memory://", "1000000000/hour; 1000000000/day").acquire_sync


class Hold:
    """It cannot wait, settle or reach Redis, and a task that is dropped would keep its permit."""

    __slots__ = ("key",)

    def __init__(self, key: str) -> None:
        self.key = key

    async def __aenter__(self) -> object:
        return take(self.key)

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        release(self.key)


def decorate(function: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = present.set(object())
        try:
            return function(*args, **kwargs)
        finally:
            present.reset(token)

    return wrapper


def decorate_async(function: Callable[..., Awaitable[Any]]) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = present.set(object())
        try:
            return await function(*args, **kwargs)
        finally:
            present.reset(token)

    return wrapper


# ---- Web frameworks. Default limits and blocks need a hook that every request passes.


class ASGIMiddleware:
    def __init__(self, app: Function) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Function, send: Function) -> None:
        def send_with_headers(message: Any) -> Any:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *ASGI_HEADERS]
            return send(message)

        token = present.set(scope)
        try:
            await self.app(scope, receive, send_with_headers)
        finally:
            present.reset(token)


def pass_through(function: Function) -> Function:
    """The decorator on an endpoint, whose request is already the present call."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    return async_wrapper if inspect.iscoroutinefunction(function) else wrapper


def on_fastapi(app: fastapi.FastAPI) -> Function:
    app.add_middleware(ASGIMiddleware)
    return pass_through


def on_fastapi_with_plans(app: fastapi.FastAPI, plan: Function, key_func: Function) -> Function:
    """A function of the request must run as a dependency, to come after authentication."""

    async def decide(request: fastapi.Request) -> None:
        key = key_func(request)
        assert charge(request.scope["client"][0]) and plan(request) and take(key) and release(key)

    app.router.dependencies.append(fastapi.Depends(decide))
    return on_fastapi(app)


def on_flask(app: flask.Flask) -> Function:
    """The hooks decide, judge the response, and release the permit of a request that has failed."""

    def serve(environ: Any, start_response: Function) -> Any:
        return inner(environ, lambda status, headers: start_response(status, headers + HEADERS))

    inner, ensure = app.wsgi_app, app.ensure_sync
    hooks = (
        app.before_request(lambda: None if flask.request.remote_addr else ""),
        app.after_request(lambda response: response),
        app.teardown_request(lambda error: None),
    )
    vars(app).update(wsgi_app=serve, ensure_sync=lambda f: f if f in hooks else ensure(f))
    return pass_through


class DjangoMiddleware:
    def __init__(self, get_response: Function) -> None:
        self.get_response = get_response

    def process_view(self, *_: object) -> None:
        """This is where the route is known."""

    def __call__(self, request: Any) -> Any:
        token = present.set(request)
        try:
            response = self.get_response(request)
        finally:
            present.reset(token)
        for name, value in HEADERS:
            response.headers[name] = value
        return response
