"""An app in each framework with a route for each scenario. Headers say how to answer a request."""

import time

from scenarios import SCENARIOS, named_limits


def limited(limiter, name, view):
    for title, limit in named_limits(name):
        options = {"name": title, "shadow": limit.shadow}
        if limit.header:
            options["key_func"] = lambda request, header=limit.header: request.headers.get(header)
        if limit.failures:
            options["only_failures" if limit.failures is True else "failures"] = limit.failures
        if limit.cost:
            options["cost"] = limit.cost
        view = limiter.limit(limit.rule, **options)(view)
    return view


def answer(limiter, headers):
    time.sleep(float(headers["X-Sleep"]))
    if headers.get("X-Says"):
        getattr(limiter, headers["X-Says"])()
    return headers.get("X-Body", ""), int(headers["X-Status"]), {"Location": headers["X-Location"]}


def fastapi_app():
    from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response

    from tidegate.adapters.fastapi import Limiter

    def authenticate(x_auth: int = Header(200)):
        if x_auth != 200:
            raise HTTPException(x_auth)

    app = FastAPI(dependencies=[Depends(authenticate)])
    limiter = Limiter(app)
    for name in SCENARIOS:

        def view(request: Request):
            return Response(*answer(limiter, request.headers))

        app.post(f"/{name}")(limited(limiter, name, view))
    return app


def flask_app():
    from flask import Flask, request

    from tidegate.adapters.flask import Limiter

    app = Flask(__name__)
    limiter = Limiter(app)

    @app.before_request
    def authenticate():
        status = int(request.headers.get("X-Auth", 200))
        return None if status == 200 else ("", status)

    for name in SCENARIOS:
        view = limited(limiter, name, lambda: answer(limiter, request.headers))
        app.add_url_rule(f"/{name}", name, view, methods=["POST"])
    return app


def django_app():
    global limiter
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    from tidegate.adapters.django import Limiter

    def authenticated(view):
        def check(request):
            status = int(request.headers.get("X-Auth", 200))
            return view(request) if status == 200 else HttpResponse(status=status)

        check.__wrapped__ = view
        return check

    limiter, urls = Limiter(), type("urls", (), {"urlpatterns": []})
    settings.configure(ROOT_URLCONF=urls, ALLOWED_HOSTS=["*"], MIDDLEWARE=["apps.limiter"])
    for name in SCENARIOS:

        def view(request):
            body, status, headers = answer(limiter, request.headers)
            return HttpResponse(body, "application/json", status, headers=headers)

        urls.urlpatterns.append(path(name, authenticated(limited(limiter, name, view))))
    return get_wsgi_application()
