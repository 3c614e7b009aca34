"""What a limit adds to a request through FastAPI, Flask, Django and httpx, beside its peers.

Each request goes straight to the app object, and what it adds is its time less that of the same
route with no limiter. Every limiter sends its headers, but for django-ratelimit, which has none.
"""

import asyncio
import io
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import django.conf
import django.core.handlers.wsgi
import django.http
import django.urls
import django_ratelimit.decorators
import fastapi
import flask
import flask_limiter
import httpx
import slowapi
import slowapi.util

import harness
import sketches
import tidegate.adapters.django
import tidegate.adapters.fastapi
import tidegate.adapters.flask
from tidegate.clients.httpx import PacedTransport

RULE = "1000000000/hour"
CLIENTS = [f"198.18.{number // 250}.{number % 250}" for number in range(500)]
HEADERS = {"host": "localhost", "user-agent": "bench", "accept": "*/*", "x-api-key": "key"}
ROUNDS = 10 * harness.ROUNDS

Send = Callable[[str], int]
"""Makes a client's request, and gives its status."""


def time_requests(send: Send) -> float:
    began = time.process_time_ns()
    answered = sum(send(client) == 200 for client in CLIENTS)
    elapsed = time.process_time_ns() - began
    harness.check_admitted(repr(send), answered, len(CLIENTS), len(CLIENTS))
    return elapsed / answered / 1000


def added(work: str, bare: Send, limited: dict[str, Send]) -> list[list[float]]:
    """What each adds, and then the time of the bare request."""
    sends = {"no limiter": bare} | limited
    times = harness.interleave({n: partial(time_requests, s) for n, s in sends.items()}, ROUNDS)
    base = times.pop("no limiter")
    more = {n: [a - b for a, b in zip(each, base, strict=True)] for n, each in times.items()}
    harness.figures(f"What a limit adds to {work}", "µs", more | {"(the bare request)": base})
    return [*more.values(), base]


def asgi(app: Any) -> Send:
    headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    usual = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": headers}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    def request(client: str) -> int:
        sent = []

        async def send(message: dict[str, Any]) -> None:
            sent.append(message)

        scope = usual | {"client": (client, 4000), "server": ("localhost", 80)}
        for _ in app(scope, receive, send).__await__():
            raise SystemExit("the request had to wait")
        return int(sent[0]["status"])

    return request


def wsgi(app: Any) -> Send:
    usual = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()}
    usual |= {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "SERVER_NAME": "localhost"}
    usual |= {"SERVER_PORT": "80", "wsgi.url_scheme": "http"}

    def request(client: str) -> int:
        statuses = []
        environ = usual | {"REMOTE_ADDR": client, "wsgi.input": io.BytesIO()}
        body = app(environ, lambda status, headers: statuses.append(status))
        b"".join(body)
        body.close()
        return int(statuses[0][:3])

    return request


def fastapi_app(limit: Callable[[fastapi.FastAPI], Callable[[Any], Any]]) -> Send:
    app = fastapi.FastAPI()

    @app.get("/")
    @limit(app)
    async def route(request: fastapi.Request) -> fastapi.Response:
        return fastapi.Response("ok")

    return asgi(app)


def with_slowapi(app: fastapi.FastAPI) -> Any:
    app.state.limiter = slowapi.Limiter(slowapi.util.get_remote_address, headers_enabled=True)
    return app.state.limiter.limit(RULE)


def api_key(request: fastapi.Request) -> str:
    return request.headers["x-api-key"]


def plan(request: fastapi.Request) -> str:
    return f"{RULE}; 8 concurrent"


def with_plans(app: fastapi.FastAPI) -> Any:
    limiter = tidegate.adapters.fastapi.Limiter(app, storage="memory://", default_limits=RULE)
    return limiter.limit(plan, key_func=api_key)


async def compare_fastapi() -> None:
    ours = partial(tidegate.adapters.fastapi.Limiter, storage="memory://")
    plain, plans, peer, *_ = added(
        "FastAPI",
        fastapi_app(lambda app: lambda route: route),
        {
            "tidegate": fastapi_app(lambda app: ours(app).limit(RULE)),
            "tidegate with plans": fastapi_app(with_plans),
            "slowapi": fastapi_app(with_slowapi),
            sketches.NAME: fastapi_app(sketches.on_fastapi),
            f"{sketches.DECIDING}, with plans": fastapi_app(
                partial(sketches.on_fastapi_with_plans, plan=plan, key_func=api_key)
            ),
        },
    )
    harness.score("fastapi", "one limit", harness.ratio(plain, peer))
    harness.score("fastapi-plans", "plans", harness.ratio(plans, peer))


def flask_app(limit: Callable[[flask.Flask], Callable[[Any], Any]]) -> Send:
    app = flask.Flask(__name__)

    @app.get("/")
    @limit(app)
    def route() -> str:
        return "ok"

    return wsgi(app)


def compare_flask() -> None:
    ours = partial(tidegate.adapters.flask.Limiter, storage="memory://")
    theirs = partial(
        flask_limiter.Limiter,
        lambda: flask.request.remote_addr or "",
        storage_uri="memory://",
        headers_enabled=True,
    )
    plain, peer, *_ = added(
        "Flask",
        flask_app(lambda app: lambda route: route),
        {
            "tidegate": flask_app(lambda app: ours(app).limit(RULE)),
            "Flask-Limiter": flask_app(lambda app: theirs(app=app).limit(RULE)),
            sketches.NAME: flask_app(sketches.on_flask),
        },
    )
    harness.score("flask", "one limit", harness.ratio(plain, peer))


def django_app(name: str, limit: Callable[[Any], Any], middleware: Any = None) -> Send:
    """Django has one set of settings, so each app is a module with its own routes."""
    module = sys.modules[name] = ModuleType(name)
    view = limit(lambda request: django.http.HttpResponse("ok"))
    vars(module).update(urlpatterns=[django.urls.path("", view)], middleware=middleware)

    class Request(django.core.handlers.wsgi.WSGIRequest):
        urlconf = name

    django.conf.settings.MIDDLEWARE = [f"{name}.middleware"] if middleware else []
    app = django.core.handlers.wsgi.WSGIHandler()
    app.request_class = Request
    return wsgi(app)


def compare_django() -> None:
    cache = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}
    django.conf.settings.configure(
        ROOT_URLCONF="bare", CACHES={"default": cache | {"OPTIONS": {"MAX_ENTRIES": 10_000}}}
    )
    django.setup()
    bare, ours = (
        django_app("bare", lambda view: view),
        tidegate.adapters.django.Limiter(storage="memory://"),
    )
    theirs = django_ratelimit.decorators.ratelimit(key="ip", rate="1000000000/h")
    plain, peer, *_ = added(
        "Django",
        bare,
        {
            "tidegate": django_app("ours", ours.limit(RULE), ours),
            "django-ratelimit": django_app("theirs", theirs),
            sketches.NAME: django_app("sketch", sketches.pass_through, sketches.DjangoMiddleware),
        },
    )
    harness.score("django", "one limit", harness.ratio(plain, peer))


def compare_transport() -> None:
    def through(transport: httpx.BaseTransport) -> Send:
        client = httpx.Client(transport=transport)
        return lambda _: client.get("http://localhost/items").status_code

    mock = httpx.MockTransport(lambda request: httpx.Response(200, text="ok"))
    paced = PacedTransport(RULE, transport=mock, storage="memory://")
    more, bare = added("a mocked httpx call", through(mock), {"tidegate": through(paced)})
    harness.score("transport", "httpx", harness.ratio(more, bare))


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {
        "fastapi": lambda: asyncio.run(compare_fastapi()),
        "flask": compare_flask,
        "django": compare_django,
        "transport": compare_transport,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
