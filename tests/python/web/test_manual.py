"""The examples of docs/web.md, docs/migrating.md and examples/web, run as they stand."""

import asyncio
import re

import pytest
from django.core.handlers.wsgi import WSGIHandler
from starlette.testclient import TestClient

from python.web import kits
from python.web.servers import Server


@pytest.fixture
def section(root, tidegate_clock):
    """Runs a section's examples, on a clock that stands still, and gives their variables."""

    def run(page, heading):
        text = (root / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        variables = {"__name__": "manual"}
        for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(code, variables)
        return variables

    return run


def admitted(send, *args, **kwargs):
    return [send(*args, **kwargs).status_code for _ in range(12)].index(429)


def test_fastapi(section):
    client = TestClient(section("web.md", "FastAPI and Starlette")["app"])
    assert admitted(client.post, "/login") == 5
    assert admitted(client.get, "/reports/2026") == 2
    with client.websocket_connect("/chat") as socket:
        socket.send_text("hello")
        assert socket.receive_text() == "hello"


def test_flask(section):
    assert admitted(section("web.md", "Flask")["app"].test_client().post, "/login") == 5


def test_django(section, monkeypatch):
    kit = kits.DjangoWSGIKit(False)
    variables = section("web.md", "Django and REST framework")
    monkeypatch.setattr(kits, "django_limiter", variables["limiter"])
    kit.app = WSGIHandler()
    kit.add("/login", variables["login"])
    kit.add("/search", variables["Search"].as_view())
    assert admitted(kit.call, "/login", method="POST") == 5
    assert kit.call("/search").headers["X-RateLimit-Remaining"] == "99"


def test_operating(section, capsys):
    assert len(section("web.md", "Operating")["limiter"].blocks_sync()) == 2
    assert capsys.readouterr().out == "export allowed\n"


def test_plain_functions(section, capsys):
    section("web.md", "Plain functions")
    assert capsys.readouterr().out == "try again in 30 s\n"


def test_plans_and_weights(section):
    client = TestClient(section("web.md", "Plans and weights")["app"], client=(kits.CLIENT, 40000))
    assert admitted(client.post, "/translate", json=["a", "b", "c"]) == 3
    assert admitted(client.post, "/translate", json=["a"] * 200, headers={"X-Account": "acme"}) == 5


def test_looking_at_an_allowance(section):
    variables = section("web.md", "Looking at a client's allowance")
    client = TestClient(variables["app"], client=(kits.CLIENT, 40000))
    for _ in range(2):
        assert admitted(client.post, "/login?password=guess") == 5
        asyncio.run(variables["pardon"](kits.CLIENT))


def test_caps_quotas_and_true_costs(section):
    variables = section("web.md", "Caps, quotas and true costs")
    client = TestClient(variables["app"], client=(kits.CLIENT, 40000))
    assert [client.get("/complete?prompt=a+b").text for _ in range(3)] == ["ab"] * 3
    assert variables["limiter"].peek_sync("tokens", kits.CLIENT).limits[0].used == 6


def test_migrated_apps(section):
    assert admitted(TestClient(section("migrating.md", "From slowapi")["app"]).get, "/items/1") == 5
    client = section("migrating.md", "From Flask-Limiter")["app"].test_client()
    assert admitted(client.get, "/items/1") == 5


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn --uds {socket} fastapi_app:app",
        "gunicorn --bind unix:{socket} flask_app:create_app()",
        "gunicorn --bind unix:{socket} django_app:application",
    ],
)
def test_the_example_apps(root, command):
    with Server(command, root / "examples" / "web", "/health") as server:
        assert admitted(server.get, "/search", headers={"X-Api-Key": "demo-free"}) == 3
        assert "RateLimit" not in server.get("/health").headers
        if "fastapi" in command:
            assert server.get("/search").status_code == 422
            assert server.client.post("/login", json={"password": "demo"}).is_success
            assert admitted(server.client.post, "/login", json={"password": "guess"}) == 5


def test_the_test(section, tidegate_clock):
    variables = section("web.md", "Testing")
    variables["client"] = TestClient(section("web.md", "FastAPI and Starlette")["app"])
    variables["test_login"](tidegate_clock)
