"""One way to build and call a small app in each framework."""

import asyncio
import functools
import inspect
import types

import django
import fastapi
import flask
import httpx
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import clear_url_caches
from django.urls import path as django_path
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

from tidegate.adapters import django as for_django
from tidegate.adapters import fastapi as for_fastapi
from tidegate.adapters import flask as for_flask
from tidegate.adapters import starlette as for_starlette

CLIENT = "203.0.113.7"
OTHER = "198.51.100.9"

django_limiter = None  # what MIDDLEWARE names

if not settings.configured:
    settings.configure(
        ALLOWED_HOSTS=["*"],
        DEBUG_PROPAGATE_EXCEPTIONS=True,
        SECRET_KEY="test",
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    )
    django.setup()


def passes_through(function):
    """Somebody else's decorator."""

    async def async_wrapper(*args, **kwargs):
        return await function(*args, **kwargs)

    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    return functools.wraps(function)(async_wrapper if is_async else wrapper)


class Kit:
    """Endpoints answer with the status in the request's X-Status header, and count their runs."""

    is_asgi = True
    methods = ("GET", "POST")

    def __init__(self, is_async, attach=True, **options):
        self.is_async = is_async
        self.runs = 0
        self.build(attach, options)

    def route(self, path, *decorators):
        def endpoint(request):
            self.runs += 1
            return self.respond("ok", int(request.headers.get("X-Status", 200)))

        view = self.shape(endpoint)
        for decorator in reversed(decorators):
            view = decorator(view)
        self.add(path, view)
        return view

    def shape(self, endpoint):
        async def async_view(request, **kwargs):
            return endpoint(request)

        def view(request, **kwargs):
            return endpoint(request)

        return async_view if self.is_async else view

    async def call_asgi(self, path, peer=CLIENT, method="GET", **options):
        transport = httpx.ASGITransport(self.app, client=peer and (peer, 40000))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.request(method, path, **options)

    def call(self, path, peer=CLIENT, method="GET", **options):
        if self.is_asgi:
            return asyncio.run(self.call_asgi(path, peer, method, **options))
        transport = httpx.WSGITransport(self.app, remote_addr=peer or "")
        with httpx.Client(transport=transport, base_url="http://test") as client:
            return client.request(method, path, **options)

    def statuses(self, count, path, *args, **options):
        return [self.call(path, *args, **options).status_code for _ in range(count)]


class StarletteKit(Kit):
    def build(self, attach, options):
        self.app = Starlette()
        self.limiter = for_starlette.Limiter(self.app if attach else None, **options)

    def add(self, path, view):
        self.app.add_route(path, view, methods=self.methods)

    def respond(self, text, status):
        return PlainTextResponse(text, status)


class FastAPIKit(StarletteKit):
    def build(self, attach, options):
        self.app = fastapi.FastAPI()
        self.limiter = for_fastapi.Limiter(self.app if attach else None, **options)

    def add(self, path, view):
        self.app.add_api_route(path, view, methods=self.methods)

    def shape(self, endpoint):
        async def async_view(x_status: str = fastapi.Header("200")):
            return endpoint(types.SimpleNamespace(headers={"X-Status": x_status}))

        def view(x_status: str = fastapi.Header("200")):
            return endpoint(types.SimpleNamespace(headers={"X-Status": x_status}))

        return async_view if self.is_async else view


class FlaskKit(Kit):
    is_asgi = False

    def build(self, attach, options):
        self.app = flask.Flask(__name__)
        self.app.testing = True
        self.limiter = for_flask.Limiter(self.app if attach else None, **options)

    def add(self, path, view):
        rule = path.replace("{", "<").replace("}", ">")
        self.app.add_url_rule(rule, path, view, methods=self.methods)

    def shape(self, endpoint):
        async def async_view(**kwargs):
            return endpoint(flask.request)

        def view(**kwargs):
            return endpoint(flask.request)

        return async_view if self.is_async else view

    def respond(self, text, status):
        return flask.Response(text, status)


class DjangoKit(Kit):
    other_middleware = ()

    def build(self, attach, options):
        global django_limiter
        self.limiter = django_limiter = for_django.Limiter(**options)
        self.urls = settings.ROOT_URLCONF = type("urls", (), {"urlpatterns": []})
        settings.MIDDLEWARE = (
            [*self.other_middleware, f"{__name__}.django_limiter"] if attach else []
        )
        self.app = ASGIHandler() if self.is_asgi else WSGIHandler()

    def add(self, path, view):
        self.urls.urlpatterns.append(
            django_path(path[1:].replace("{", "<").replace("}", ">"), view)
        )
        clear_url_caches()

    def respond(self, text, status):
        return HttpResponse(text, status=status)


class DjangoWSGIKit(DjangoKit):
    is_asgi = False


KITS = [FastAPIKit, StarletteKit, FlaskKit, DjangoKit, DjangoWSGIKit]
