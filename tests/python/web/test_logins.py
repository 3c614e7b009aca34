"""What `only_failures` takes for a failure, and limits that stand behind authentication."""

import base64
import functools
import types

import pytest
from django.http import HttpResponse
from django.test import override_settings
from django.utils.decorators import method_decorator

from python.web.kits import CLIENT, KITS, DjangoKit, DjangoWSGIKit

FORM = {"method": "POST", "data": {"password": "guess"}}
HTML = {"Content-Type": "text/html; charset=utf-8"}


@pytest.fixture(params=KITS, ids=lambda kit: kit.__name__)
def kit(request, storage):
    return request.param(False, storage=storage)


def counts(kit, status, headers, request=FORM, path="/login", only_failures=True, then=None):
    """Whether a request that is answered so stays charged."""

    def respond(text, _):
        response = type(kit).respond(kit, text, status)
        for name, value in headers.items():
            response.headers[name] = value
        if then:
            then()
        return response

    kit.respond = respond
    kit.route("/login", kit.limiter.limit("1/hour", only_failures=only_failures, name="login"))
    assert kit.call(path, **request).status_code == status
    return not kit.limiter.peek_sync("login", CLIENT)


@pytest.mark.parametrize(
    ("status", "headers", "sent", "stays"),
    [
        (200, HTML, FORM, True),
        (200, HTML, {"method": "POST", "files": {"password": b"guess"}}, True),
        (
            200,
            HTML,
            FORM | {"headers": {"Content-Type": "Application/X-WWW-Form-Urlencoded"}},
            True,
        ),
        (303, {"Location": "/login?failed=1"}, FORM, True),
        (302, {"Location": "https://test/login/"}, FORM, True),
        (302, {"Location": "?again"}, FORM, True),
        (302, {"Location": "/home"}, FORM, True),
        (302, {"Location": "/home"}, {"method": "POST", "json": {}}, False),
        (200, {"Content-Type": "application/json"}, FORM, False),
        (200, HTML, {"method": "POST", "json": {}}, False),
        (200, HTML, {}, False),
    ],
)
def test_a_form_stays_charged_unless_it_has_plainly_succeeded(kit, status, headers, sent, stays):
    assert counts(kit, status, headers, sent) == stays


def test_no_spelling_of_the_path_hides_a_redirect_back(kit):
    assert counts(kit, 302, {"Location": "/login"}, path="/%6cogin")


def test_a_view_may_say_that_it_succeeded(kit):
    assert not counts(kit, 200, HTML, then=kit.limiter.succeeded)


@pytest.mark.parametrize("verdict", [False, True])
def test_the_users_own_function_decides(kit, verdict):
    then = kit.limiter.succeeded if verdict else None
    assert counts(kit, 200, HTML, only_failures=lambda status: verdict, then=then) == verdict


class Backend:
    def authenticate(self, request, username, password):
        if password == "right":
            field = types.SimpleNamespace(value_to_string=lambda user: "1", to_python=int)
            meta = types.SimpleNamespace(pk=field)
            user = types.SimpleNamespace(pk=1, is_active=True, is_authenticated=True, _meta=meta)
            user.save, user.get_session_auth_hash = lambda **_: None, lambda: ""
            return user


@pytest.fixture(params=[DjangoKit, DjangoWSGIKit], ids=["asgi", "wsgi"])
def site(request, storage, monkeypatch):
    pages = {"registration/login.html": "{{ form.errors }}"}
    loaders = [("django.template.loaders.locmem.Loader", pages)]
    engine = {"BACKEND": "django.template.backends.django.DjangoTemplates"}
    with override_settings(
        AUTHENTICATION_BACKENDS=[f"{__name__}.Backend"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        TEMPLATES=[engine | {"OPTIONS": {"loaders": loaders}}],
    ):
        middleware = [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ]
        monkeypatch.setattr(request.param, "other_middleware", middleware)
        yield request.param(False, storage=storage)


@pytest.mark.parametrize("after", ["/home", "/login"])
def test_djangos_own_login_view(site, after):
    from django.contrib.auth.views import LoginView

    limit = site.limiter.limit("5/15min", only_failures=True)
    site.add("/login", limit(LoginView.as_view(next_page=after)))
    token = "t" * 32

    def post(password):
        data = {"username": "ann", "password": password, "csrfmiddlewaretoken": token}
        return {"method": "POST", "data": data, "headers": {"Cookie": f"csrftoken={token}"}}

    assert site.statuses(8, "/login") + site.statuses(8, "/login", **post("right")) == (
        [200] * 8 + [302] * 8
    )
    assert site.statuses(30, "/login", **post("wrong")) == [200] * 5 + [429] * 25
    assert site.call("/login", **post("right")).status_code == 429


def test_a_view_that_authenticates_is_judged_by_that_whatever_it_answers(site):
    from django.contrib.auth import authenticate

    @site.limiter.limit("2/hour", only_failures=True)
    def login(request):
        authenticate(request, username="ann", password="wrong")
        return HttpResponse("{}", content_type="application/json")

    site.add("/login", login)
    assert site.statuses(3, "/login") == [200, 200, 429]


def rest_views(limiter, **options):
    from rest_framework import authentication, decorators, permissions, views
    from rest_framework.response import Response

    class Base(views.APIView):
        authentication_classes = (authentication.BasicAuthentication,)
        permission_classes = (permissions.IsAuthenticated,)

        def get(self, request):
            return Response({})

    limit = functools.partial(limiter.limit, **options)
    throttle = limiter.throttle("2/hour", **options)

    class Throttled(Base):
        throttle_classes = (throttle,)

    @method_decorator([limit("9/hour"), limit("2/hour")], name="get")
    class OnClass(Base): ...

    class OnMethod(Base):
        @method_decorator(limit("2/hour"))
        def get(self, request):
            return Response({})

    @decorators.api_view()
    @decorators.authentication_classes(Base.authentication_classes)
    @decorators.permission_classes(Base.permission_classes)
    @limit("2/hour")
    def below(request):
        return Response({})

    classes = [view.as_view() for view in (Throttled, OnClass, OnMethod)]
    return [*classes, Base.as_view(throttle_classes=[throttle]), below]


def basic(password):
    return {"headers": {"Authorization": b"Basic " + base64.b64encode(b"ann:" + password)}}


@pytest.mark.parametrize("key_func", [None, lambda request: request.query_params.get("u")])
def test_wrong_passwords_count_though_rest_framework_refuses_them_first(site, key_func):
    for number, view in enumerate(rest_views(site.limiter, key_func=key_func)):
        site.add(path := f"/{number}", view)
        assert site.statuses(3, path, **basic(b"wrong")) == [401, 401, 429], number
        assert site.call(path, **basic(b"right")).status_code == 429, number
        assert site.statuses(3, path, "198.51.100.9", **basic(b"right")) == [200, 200, 429], number
