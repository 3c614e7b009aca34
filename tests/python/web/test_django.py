"""What is particular to Django and REST framework."""

import functools
import types

import pytest
from django.http import HttpResponse
from django.urls import path as route
from django.utils.asyncio import async_unsafe
from django.utils.decorators import method_decorator
from django.views import View
from django.views.static import serve

from python.web.kits import CLIENT, OTHER, DjangoKit, DjangoWSGIKit


@pytest.fixture(params=[DjangoKit, DjangoWSGIKit], ids=["asgi", "wsgi"])
def make(request, storage):
    return functools.partial(request.param, storage=storage, default_limits=["100/hour"])


@pytest.fixture
def kit(make):
    return make(is_async=False)


def used(kit):
    return 100 - kit.limiter.peek_sync("default", CLIENT).remaining


class SyncPage(View):
    def get(self, request):
        return HttpResponse()


class AsyncPage(View):
    async def get(self, request):
        return HttpResponse()


@pytest.mark.parametrize("base", [SyncPage, AsyncPage])
def test_class_based_views(kit, base):
    limit = kit.limiter.limit("1/hour", key_func=async_unsafe(lambda request: None))
    wide = kit.limiter.limit("9/hour")

    @limit
    class Decorated(base): ...

    class OnMethod(base):
        get = limit(base.get)

    @method_decorator([limit, wide], name="dispatch")
    class First(base): ...

    @method_decorator([limit, wide], name="dispatch")
    class Second(base): ...

    views = [view.as_view() for view in (Decorated, OnMethod, First, Second)]
    views.append(limit(base.as_view()))
    for number, view in enumerate(views):
        kit.add(f"/{number}", view)
        assert kit.statuses(3, f"/{number}") == [200, 429, 429]
    assert used(kit) == len(views)

    kit.add("/bare", base.as_view())
    assert kit.statuses(2, "/bare") == [200, 200]


def test_one_view_may_have_a_different_limit_at_each_url(kit):
    view = kit.route("/bare")
    kit.add("/one", kit.limiter.limit("1/hour")(view))
    kit.add("/two", kit.limiter.limit("2/hour")(view))
    assert [kit.statuses(3, path).count(200) for path in ("/one", "/two", "/bare")] == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse")
def test_static_files_are_not_counted(kit, tmp_path):
    (tmp_path / "file").write_text("")
    kit.urls.urlpatterns.append(route("<path:path>", serve, {"document_root": tmp_path}))
    assert (kit.call("/file", method="HEAD").status_code, used(kit)) == (200, 0)


def test_a_key_function_may_use_the_database_under_an_async_view(make):
    kit = make(is_async=True, key_func=async_unsafe(lambda request: "key"))
    kit.route("/a", kit.limiter.limit("1/hour"))
    assert kit.statuses(2, "/a") == [200, 429]


@pytest.fixture
def rest():
    """REST framework reads the settings when it is imported."""
    from rest_framework import authentication, decorators, response, views, viewsets

    class ByHeader(authentication.BaseAuthentication):
        def authenticate(self, request):
            return types.SimpleNamespace(pk=request.headers.get("X-User")), None

    class Base(views.APIView):
        authentication_classes = (ByHeader,)

        def get(self, request):
            return response.Response({})

    return types.SimpleNamespace(
        Base=Base,
        api_view=decorators.api_view,
        ViewSet=viewsets.ViewSet,
        Response=response.Response,
    )


def test_a_throttle(kit, rest):
    class Throttled(rest.Base):
        throttle_classes = (
            kit.limiter.throttle("9/hour", name="before"),
            kit.limiter.throttle("2/hour", key_func=lambda request: request.user.pk),
            kit.limiter.throttle("9/hour", name="after"),
        )

    class Another(Throttled): ...

    kit.add("/a", Throttled.as_view())
    kit.add("/b", Another.as_view())
    ann = {"headers": {"X-User": "ann"}}
    assert kit.call("/a", **ann).headers["X-RateLimit-Remaining"] == "1"
    assert kit.statuses(3, "/a", **ann) == [200, 429, 429]
    denied = kit.call("/a", OTHER, **ann)
    assert (denied.status_code, denied.headers["Retry-After"]) == (429, "1800")
    assert denied.headers["Content-Type"] == "application/problem+json"
    assert [kit.limiter.peek_sync(name, CLIENT).remaining for name in ("before", "after")] == [7, 7]
    assert used(kit) == 2
    assert kit.call("/b", **ann).status_code == 200
    assert kit.call("/a", headers={"X-User": "bob"}).status_code == 200


def test_throttled_views_with_one_url_name_have_their_own_state(kit, rest):
    class Shop(rest.Base):
        throttle_classes = (kit.limiter.throttle("1/hour"),)

    class Blog(Shop): ...

    for url, view in [("shop", Shop), ("blog", Blog)]:
        kit.urls.urlpatterns.append(route(url, view.as_view(), name="index"))
    assert kit.statuses(2, "/shop") + kit.statuses(2, "/blog") == [200, 429] * 2


def test_the_decorator_on_rest_views(kit, rest):
    limit = kit.limiter.limit("1/hour")

    class ByUser(rest.Base):
        @kit.limiter.limit("1/hour", key_func=lambda request: request.user.pk)
        def get(self, request):
            return rest.Response({})

    class Things(rest.ViewSet):
        @limit
        def list(self, request):
            return rest.Response([])

        def create(self, request):
            return rest.Response({})

    kit.add("/above", limit(rest.api_view()(lambda request: rest.Response({}))))
    kit.add("/below", rest.api_view()(limit(lambda request: rest.Response({}))))
    kit.add("/user", ByUser.as_view())
    kit.add("/things", Things.as_view({"get": "list", "post": "create"}))
    for path in ("/above", "/below", "/user", "/things"):
        assert kit.statuses(2, path, headers={"X-User": "ann"}) == [200, 429]
    assert kit.call("/user", headers={"X-User": "bob"}).status_code == 200
    assert kit.statuses(2, "/things", method="POST") == [200, 200]
    assert used(kit) == 7
