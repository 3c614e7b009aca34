"""Django's own login view, guarded, in a project of one file.

export SECRET_KEY=$(openssl rand -hex 32)
python django_login.py migrate
python django_login.py createsuperuser
gunicorn -w 4 django_login:application
"""

import os
import unicodedata

import django
from django.conf import settings

FORM = '<form method="post">{% csrf_token %}{{ form }}<button>Log in</button></form>'
TEMPLATES = ("django.template.loaders.locmem.Loader", {"registration/login.html": FORM})

settings.configure(
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    SECRET_KEY=os.environ["SECRET_KEY"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "login.sqlite3"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        f"{__name__}.limiter",
    ],
    ROOT_URLCONF=__name__,
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": [TEMPLATES]},
        }
    ],
)
django.setup()

# ruff: noqa: E402 - these need the settings
from django.contrib.auth.decorators import user_passes_test
from django.contrib.auth.views import LoginView
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_POST

from tidegate.adapters.django import Limiter

limiter = Limiter(algorithm="rolling_window")


def account(request: HttpRequest) -> str:
    """Every spelling that Django would take for one user must be one key."""
    return unicodedata.normalize("NFKC", request.POST.get("username", "").strip()).casefold()


# Django answers a wrong password with the form again, so that is the status which counts.
# Only an address is banned. A ban on an account would let anyone lock its owner out for a day.
@limiter.limit("20/15min; ban 1h up to 1d", name="address", methods=["POST"], failures=[200])
@limiter.limit("5/15min", name="account", key_func=account, methods=["POST"], failures=[200])
class Login(LoginView):
    pass


@require_POST
@user_passes_test(lambda user: getattr(user, "is_staff", False))
def unlock(request: HttpRequest) -> HttpResponse:
    limiter.reset_sync("account", account(request))
    if address := request.POST.get("address"):
        limiter.reset_sync("address", address)
    return HttpResponse("unlocked")


urlpatterns = [path("accounts/login/", Login.as_view()), path("unlock", unlock)]
application = get_wsgi_application()

if __name__ == "__main__":
    execute_from_command_line()
