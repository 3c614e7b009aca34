"""A Django project in one file: gunicorn -w 4 django_app:application"""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path

from tidegate.adapters.django import Limiter

limiter = Limiter(default_limits=["1000/hour"])


@limiter.limit("3/minute")
def search(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"results": []})


@limiter.exempt
def health(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok")


urlpatterns = [path("search", search), path("health", health)]

settings.configure(
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    MIDDLEWARE=["django_app.limiter"],
    ROOT_URLCONF=__name__,
)
application = get_wsgi_application()
