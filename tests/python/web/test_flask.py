"""What is particular to Flask."""

import flask
import pytest
from flask.views import MethodView
from flask_cors import CORS
from werkzeug.middleware.proxy_fix import ProxyFix

from python.web.kits import CLIENT, OTHER
from tidegate.adapters.flask import Limiter, RateLimitExceeded
from tidegate.limiter import SetupError


@pytest.fixture
def app():
    app = flask.Flask(__name__)
    app.testing = True
    return app


@pytest.fixture
def limiter(app, storage):
    return Limiter(app, storage=storage, default_limits=["100/hour"])


def statuses(app, count, path, method="GET", peer=CLIENT, **options):
    client, base = app.test_client(), {"REMOTE_ADDR": peer}
    answers = [client.open(path, method=method, environ_base=base, **options) for _ in range(count)]
    return [answer.status_code for answer in answers]


def used(limiter):
    return 100 - limiter.peek_sync("default", CLIENT).remaining


def test_blueprints(app, limiter):
    each, shared, free, child = (flask.Blueprint(name, __name__) for name in "abcd")
    limiter.limit("1/hour")(each)
    limiter.limit("1/hour", name="shared")(shared)
    limiter.exempt(free)
    free.register_blueprint(child, url_prefix="/child")
    for blueprint in (child, each, shared, free):
        blueprint.add_url_rule("/x", "x", lambda: "")
        blueprint.add_url_rule("/y", "y", lambda: "")
    free.add_url_rule("/own", "own", limiter.limit("1/hour")(lambda: ""))
    for blueprint in (each, shared, free):
        app.register_blueprint(blueprint, url_prefix=f"/{blueprint.name}")

    assert statuses(app, 2, "/a/x") + statuses(app, 2, "/a/y") == [200, 429, 200, 429]
    assert statuses(app, 1, "/b/x") + statuses(app, 1, "/b/y") == [200, 429]
    assert statuses(app, 2, "/c/x") + statuses(app, 2, "/c/child/x") == [200] * 4
    assert statuses(app, 2, "/c/own") == [200, 429]
    assert used(limiter) == 3


def test_class_based_views(app, limiter):
    class Base(MethodView):
        def get(self):
            return ""

    class Listed(Base):
        decorators = (limiter.limit("1/hour"),)

    @limiter.limit("3/hour")
    class Decorated(Base):
        @limiter.limit("1/hour")
        async def post(self):
            return ""

    @limiter.exempt
    class Free(Base): ...

    views = {"one": Listed, "two": Listed, "decorated": Decorated, "free": Free, "base": Base}
    for name, view in views.items():
        app.add_url_rule(f"/{name}", view_func=view.as_view(name))
    assert statuses(app, 2, "/one") + statuses(app, 2, "/two") == [200, 429, 200, 429]
    assert statuses(app, 3, "/decorated", "POST") == [200, 429, 429]
    assert statuses(app, 3, "/decorated", "HEAD") == [200, 200, 429]
    assert statuses(app, 4, "/free") + statuses(app, 4, "/base") == [200] * 8
    assert used(limiter) == 9


def test_an_app_factory_makes_apps_that_start_clean():
    limiter, blueprint = Limiter(), flask.Blueprint("api", __name__)
    blueprint.add_url_rule("/a", "a", limiter.limit("1/hour")(lambda: ""))
    for _ in range(2):
        app = flask.Flask(__name__)
        limiter.init_app(app)
        limiter.init_app(app)
        app.register_blueprint(blueprint)
        assert statuses(app, 2, "/a") == [200, 429]


def test_a_preflight_does_not_use_the_routes_allowance(app, limiter):
    app.post("/a")(limiter.limit("1/hour")(lambda: ""))
    assert statuses(app, 2, "/a", "OPTIONS") + statuses(app, 2, "/a", "POST") == [200] * 3 + [429]


def test_requests_that_an_earlier_hook_refuses_are_counted(app):
    @app.before_request
    def authenticate():
        flask.abort(401)

    app.get("/a")(Limiter(app).limit("2/hour")(lambda: ""))
    assert statuses(app, 3, "/a") == [401, 401, 429]


def test_a_key_comes_from_a_later_hook(app, limiter):
    @app.before_request
    def authenticate():
        flask.g.user = flask.request.args["user"]

    @app.get("/a")
    @limiter.limit("1/hour", key_func=lambda request: flask.g.user)
    def stream():
        yield "a"

    assert statuses(app, 2, "/a?user=ann") + statuses(app, 1, "/a?user=bob") == [200, 429, 200]


@pytest.mark.parametrize("handled", [429, RateLimitExceeded])
def test_an_error_handler_makes_the_denial(app, limiter, handled):
    app.errorhandler(handled)(lambda denial: (f"wait {denial.retry_after:g}", 429))
    app.get("/a")(limiter.limit("1/minute")(lambda: ""))
    client = app.test_client()
    client.get("/a")
    denied = client.get("/a")
    assert (denied.text, denied.headers["Retry-After"]) == ("wait 60", "60")


@pytest.mark.parametrize("options", [{}, {"key_func": lambda request: "key"}])
def test_a_handler_for_all_exceptions_does_not_make_a_denial_a_500(app, limiter, options):
    app.errorhandler(Exception)(lambda error: ("oops", 500))
    app.get("/a")(limiter.limit("1/hour", **options)(lambda: ""))
    assert statuses(app, 3, "/a") == [200, 429, 429]


def test_a_limit_on_the_app_object_is_refused(app, limiter):
    with pytest.raises(TypeError, match="default_limits"):
        limiter.limit("1/hour")(app)


@pytest.mark.parametrize(("proxies", "hops"), [(None, 2), (["10.0.0.0/8"], 1)])
def test_behind_proxy_fix(app, proxies, hops):
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=hops)
    app.get("/a")(Limiter(app, trusted_proxies=proxies).limit("1/hour")(lambda: ""))
    for client in (CLIENT, OTHER, "192.168.0.9"):
        headers = {"X-Forwarded-For": f"8.8.8.8, {client}, 10.0.0.4"}
        assert statuses(app, 2, "/a", peer="10.0.0.5", headers=headers) == [200, 429]


@pytest.mark.parametrize("attached", [False, True])
def test_the_wrong_order_fails_when_it_is_declared(app, attached):
    limiter = Limiter(app if attached else None)
    with pytest.raises(SetupError, match="below the route decorator"):

        @limiter.limit("1/hour")
        @app.route("/a")
        def view(): ...


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("between", [lambda view: view, lambda view: lambda: view()])
def test_the_wrong_order_on_a_blueprint_fails_each_request(app, attached, between):
    limiter, blueprint = Limiter(app if attached else None), flask.Blueprint("api", __name__)

    @limiter.limit("1/hour")
    @between
    @blueprint.route("/a")
    def view():
        raise AssertionError("it ran")

    app.register_blueprint(blueprint)
    for _ in range(2):
        with pytest.raises(SetupError, match="below the route decorator"):
            statuses(app, 1, "/a")


@pytest.mark.parametrize("where", ["default_limits", "view", "blueprint"])
def test_with_cors_each_post_follows_its_preflight(app, storage, where):
    limiter = Limiter(app, storage=storage, default_limits="4/minute" if "_" in where else ())
    blueprint, limit = flask.Blueprint("api", __name__), limiter.limit("4/minute")
    blueprint.post("/a")(limit(lambda: "") if where == "view" else lambda: "")
    app.register_blueprint(limit(blueprint) if where == "blueprint" else blueprint)
    CORS(app)
    origin = {"Origin": "https://app.example"}
    preflight = origin | {"Access-Control-Request-Method": "POST"}
    for status in [200] * 4 + [429]:
        assert statuses(app, 1, "/a", "OPTIONS", headers=preflight) == [status]
        assert statuses(app, 1, "/a", "POST", headers=origin) == [status]


def test_static_files_are_not_counted(tmp_path, storage):
    (tmp_path / "file").write_text("")
    app = flask.Flask(__name__, static_folder=tmp_path, static_url_path="/static")
    app.register_blueprint(flask.Blueprint("own", __name__, tmp_path, "/own"))
    app.register_blueprint(bare := flask.Blueprint("bare", __name__))
    app.add_url_rule("/named", f"{bare.name}.static", lambda: "")
    Limiter(app, storage=storage, default_limits="1/hour")
    assert statuses(app, 2, "/static/file") + statuses(app, 2, "/own/file") == [200] * 4
    assert statuses(app, 2, "/named") == [200, 429]


def test_peek_and_reset_outside_a_request_name_what_is_missing(app):
    limiter = Limiter(default_limits="1/hour")
    with pytest.raises(SetupError, match="create the app first"):
        limiter.reset_sync("default", CLIENT)
    limiter.init_app(app)
    with pytest.raises(TypeError, match="say which key"):
        limiter.reset_sync("default")


def limit_headers(response):
    return [pair for pair in response.headers if pair[0] == "X-RateLimit-Remaining"]


@pytest.mark.parametrize("inside", [True, False])
def test_headers_pass_middleware_that_copies_the_environ(app, storage, inside):
    def add_middleware():
        inner = app.wsgi_app
        app.wsgi_app = lambda environ, start_response: inner(dict(environ), start_response)

    if inside:
        add_middleware()
    limiter = Limiter(app, storage=storage)
    if not inside:
        add_middleware()
    app.get("/")(limiter.limit("1/hour")(lambda: ""))

    answers = [app.test_client().get("/") for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]
    assert [limit_headers(answer) for answer in answers] == [[("X-RateLimit-Remaining", "0")]] * 2


def test_a_request_made_inside_a_view_leaves_the_views_headers_alone(app, limiter):
    @app.get("/outer")
    @limiter.limit("50/hour")
    def outer():
        return app.test_client().get("/inner").headers["X-RateLimit-Remaining"]

    @app.get("/inner")
    @limiter.limit("5/hour")
    def inner():
        return ""

    answer = app.test_client().get("/outer")
    assert (answer.text, limit_headers(answer)) == ("4", [("X-RateLimit-Remaining", "49")])


def test_of_two_limiters_the_one_that_denies_gives_the_headers(app, storage):
    for rule in ("9/hour", "1/hour", "8/hour"):
        Limiter(app, storage=storage, default_limits=rule, key_func=lambda request, key=rule: key)
    app.get("/")(lambda: "")

    app.test_client().get("/")
    answer = app.test_client().get("/")
    assert (answer.status_code, limit_headers(answer)) == (429, [("X-RateLimit-Remaining", "0")])


def test_async_hooks_still_run(app, limiter):
    @app.before_request
    async def note():
        flask.g.noted = "yes"

    app.get("/")(lambda: flask.g.noted)
    assert app.test_client().get("/").text == "yes"
