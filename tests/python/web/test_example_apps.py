"""The login and the gateway of examples/web, under several workers."""

import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from python.web.servers import Server, eventually
from support.redis_servers import Server as Redis

PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def site(root, tmp_path_factory):
    examples, home = root / "examples" / "web", tmp_path_factory.mktemp("site")
    users = (
        "from django.contrib.auth.models import User\n"
        "for name in 'admin', 'alice', 'bob':\n"
        f"    User.objects.create_user(name, password={PASSWORD!r}, is_staff=name == 'admin')"
    )
    for words in (["migrate"], ["shell", "-c", users]):
        manage = [sys.executable, examples / "django_login.py", *words]
        subprocess.run(manage, cwd=home, env=os.environ | {"SECRET_KEY": "test"}, check=True)
    command = "gunicorn -w 4 --bind 127.0.0.1:{port} django_login:application"
    with Server(command, examples, "/accounts/login/", cwd=home, SECRET_KEY="test") as server:
        yield server


class Browser(httpx.Client):
    def __init__(self, site, address):
        headers = {"X-Forwarded-For": address}
        super().__init__(base_url=site.client.base_url, headers=headers, timeout=60, verify=False)

    def submit(self, path, **fields):
        form = self.get("/accounts/login/").text
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form)[1]
        return self.post(path, data=fields | {"csrfmiddlewaretoken": token})

    def log_in(self, name, password="guess"):
        return self.submit("/accounts/login/", username=name, password=password)


def test_an_account_gets_five_failures_and_an_admin_unlocks_it(site):
    def guess(number):
        name = ["alice", " alice ", "ALICE", "\uff41lice"][number % 4]
        return Browser(site, f"198.51.100.{number}").log_in(name).status_code

    alice, admin = Browser(site, "203.0.113.1"), Browser(site, "203.0.113.2")
    assert [alice.log_in("alice", PASSWORD).status_code for _ in range(6)] == [302] * 6
    with ThreadPoolExecutor(8) as threads:
        assert Counter(threads.map(guess, range(24))) == {200: 5, 429: 19}
    assert 800 < int(alice.log_in("alice", PASSWORD).headers["Retry-After"]) <= 900
    assert alice.submit("/unlock", username="alice").text != "unlocked"
    admin.log_in("admin", PASSWORD)
    assert admin.submit("/unlock", username="alice").text == "unlocked"
    assert alice.log_in("alice", PASSWORD).status_code == 302


def test_an_address_is_banned_and_no_account_with_it(site):
    def guess(number):
        return Browser(site, "192.0.2.1").log_in(f"user{number}", "").status_code

    with ThreadPoolExecutor(8) as threads:
        assert Counter(threads.map(guess, range(30))) == {200: 20, 429: 10}
    banned, admin = Browser(site, "192.0.2.1"), Browser(site, "203.0.113.2")
    assert {banned.log_in("bob").status_code for _ in range(10)} == {429}
    assert Browser(site, "203.0.113.3").log_in("bob", PASSWORD).status_code == 302
    admin.log_in("admin", PASSWORD)
    admin.submit("/unlock", address="192.0.2.1")
    assert banned.log_in("bob", PASSWORD).status_code == 302


def test_an_office_a_double_click_and_a_failing_database_lock_nobody_out(site):
    def log_in(name):
        return Browser(site, "192.0.2.77").log_in(name, PASSWORD).status_code

    with ThreadPoolExecutor(24) as threads:
        assert set(threads.map(log_in, ["admin", "bob"] * 12)) <= {302, 429}
    database = site.cwd / "login.sqlite3"
    database.rename(away := site.cwd / "away")
    try:
        assert {log_in("bob") for _ in range(22)} == {500}
    finally:
        away.replace(database)
    assert [Browser(site, "192.0.2.77").log_in("bob").status_code for _ in range(4)] == [200] * 4
    with ThreadPoolExecutor(2) as threads:
        assert min(threads.map(log_in, ["bob"] * 2)) == 302
    assert log_in("bob") == 302


def test_the_gateway(root, tmp_path):
    since = (datetime.now(UTC) - timedelta(10)).date()
    command = "uvicorn --workers 3 --uds {socket} fastapi_gateway:app"
    with (
        Redis(tmp_path) as redis,
        Server(command, root / "examples" / "web", "/usage", REDIS_URL=redis.url) as server,
    ):
        redis.call("HSET", "customer:key", "id", "acme", "plan", "starter", "since", str(since))
        client = server.client
        assert client.post("/complete", headers={"X-Api-Key": "guess"}).status_code == 401
        client.headers["X-Api-Key"] = "key"

        def begin(words, most):
            query = {"prompt": "word " * words, "max_tokens": most}
            return client.send(client.build_request("POST", "/complete", params=query), stream=True)

        def complete(words, most):
            (answer := begin(words, most)).read()
            return answer.status_code

        unused = client.get("/usage").json()
        assert client.post("/complete?max_tokens=900").status_code == 422
        assert complete(1, -1) == 422
        redis.call("SET", "model:down", 1)
        assert complete(1, 900) == 502
        redis.call("DEL", "model:down")
        assert [complete(3, 900), complete(4, 900), complete(1, 994)] == [200, 200, 429]
        usage = client.get("/usage").json()
        assert (usage["used"], usage["limit"]) == (7, 1000)
        assert unused == usage | {"used": 0}
        assert redis.call("LLEN", "mail") == 0
        next_month = datetime.fromtimestamp(usage["resets_at"], UTC).date()
        assert 28 <= (next_month - since).days <= 31 and next_month.day in (since.day, 28, 29, 30)

        streams = [begin(400, 400) for _ in range(2)]
        assert [stream.status_code for stream in streams] == [200, 200]
        assert [complete(1, 1) for _ in range(6)] == [429] * 6
        for stream in streams:
            stream.close()  # which leaves the estimate charged
        eventually(lambda: complete(1, 1) == 200)

        assert complete(1, 1) == 200
        eventually(lambda: client.get("/usage").json()["used"] == 809)
        assert redis.call("LRANGE", "mail", 0, -1) == [b"acme has used 808 of 1000 tokens"]

        redis.call("HSET", "customer:key", "plan", "pro")
        assert complete(2, 5000) == 200
        assert client.get("/usage").json() == usage | {"used": 811, "limit": 1_000_000}
