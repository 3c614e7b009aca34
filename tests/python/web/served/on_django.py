import os

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

from tidegate.adapters.django import Limiter

limiter = Limiter()


def pid(request):
    return HttpResponse(os.getpid())


urlpatterns = [
    path("pid", pid),
    path("limited", limiter.limit("100/day")(pid)),
    path("address", lambda request: HttpResponse(limiter.client_address())),
]

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=["on_django.limiter"])
asgi, wsgi = get_asgi_application(), get_wsgi_application()
