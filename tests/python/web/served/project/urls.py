from django.http import HttpResponse
from django.urls import path
from project.limits import limiter

urlpatterns = [path("login", limiter.limit("1/day", name="login")(lambda request: HttpResponse()))]
