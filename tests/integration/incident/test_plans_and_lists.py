"""What support and an operator do for a paid API: overrides, refunds and published lists."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support import redis_servers
from support.redis_servers import wait_until
from support.serving import TOKEN

CONFIG = """
token: {token}
store: {store}
rules:
  - {{name: site, match: {{path: /}}, limit: 1000000/second}}
  - name: api
    match: {{path: /api}}
    key: header:K
    limit: 2/day
    plans: {{pro: 4/day}}
    keys: {keys}
"""


@pytest.fixture(params=["file", "redis"])
def url(request, tmp_path):
    if request.param == "file":
        yield f"shared://{tmp_path}/store"
    else:
        with redis_servers.Server(tmp_path) as redis:
            yield redis.url


@pytest.fixture
def server(serve, url, tmp_path, monkeypatch):
    keys = tmp_path / "keys.csv"
    keys.write_text(f"{hashlib.sha256(b'sk-acme').hexdigest()},pro,Acme\n")
    monkeypatch.setenv("TIDEGATE_STORE", url)
    return serve(CONFIG.format(token=TOKEN, store=url, keys=keys))


def status_of(server, key):
    return server.check("/api", {"K": key}).status


@pytest.mark.parametrize(("target", "key"), [("Acme", "sk-acme"), ("unlisted", "unlisted")])
def test_a_block_takes_effect_on_a_key_that_was_never_denied(tidegate, server, target, key):
    assert status_of(server, key) == 200
    assert tidegate("block", target, "1h", "--name", "api").returncode == 0
    time.sleep(1)
    assert (status_of(server, key), status_of(server, "another")) == (403, 200)


@pytest.mark.parametrize("target", ["Acme", "sk-acme"])
def test_an_override_outranks_a_plan_through_a_reload(tidegate, server, target):
    assert server.allowed(6, "/api", {"K": "sk-acme"}) == 4
    end = datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=UTC)
    assert tidegate("override", target, "10/day", str(end.date()), "--name", "api").returncode == 0
    time.sleep(1)
    server.reload(server.file.read_text())
    assert server.allowed(9, "/api", {"K": "sk-acme"}) == 6
    (row,) = server.call("overrides").json["overrides"]
    assert (row["rule"], row["until"]) == ("api", pytest.approx(end.timestamp(), abs=2))
    assert "sk-acme" not in tidegate("overrides").stdout
    assert server.call("remove_override", rule="api", key=target).status == 200
    assert server.check("/api", {"K": "sk-acme"}).headers["X-RateLimit-Limit"] == "4"
    assert "no such override" in tidegate.error("override", target, "--remove", "--name", "api")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("override k 9/day 1h", "--name"),
        ("override k 9/day 1h --name nope", "nope"),
        ("override k 9/fortnight 1h --name api", "fortnight"),
        ("override k 9concurrent 1h --name api", "cap"),
        ("override k 9/day 2020-01-01 --name api", "has passed"),
        ("override k 9/day 2099-02-30 --name api", "not a date"),
        ("block 198.51.100.7/2 1h", "past its prefix"),
    ],
)
@pytest.mark.parametrize("url", ["file"], indirect=True)
def test_a_slip_is_refused(tidegate, server, words, cause):
    assert cause in tidegate.error(*(word.replace("9c", "9 c") for word in words.split()))
    assert (tidegate.json("overrides")["overrides"], tidegate.json("blocks")["blocks"]) == ([], [])


def test_a_refund_of_more_than_was_used_says_so(tidegate):
    target = "--limit", "1000/month", "--name", "tokens"
    tidegate("acquire", "acme", "--cost", "200", *target)
    said = tidegate("adjust", "acme", "-5000", *target).stderr
    assert "200 of the 5000 units" in said and "tidegate override" in said


def blocked(server, *clients):
    time.sleep(1)
    return [server.check("/", client=client).status == 403 for client in clients]


def test_a_list_is_read_as_published_and_replaces_itself(tidegate, server):
    def load(name, text):
        return tidegate("block", "--file", "-", "1h", "--list", name, input=text)

    clients = "192.0.2.9", "198.51.100.1", "2001:db8::1", "203.0.113.7"
    published = "\ufeff; DROP\r\n\r\n192.0.2.0/24 ; SBL1\r\n 198.51.100.1\t# one\r\n2001:DB8::/32"
    assert load("drop", published).stdout.startswith("blocked 3 entries for 1h")
    assert load("other", "198.51.100.1\n").returncode == 0
    for bad, cause in (
        ("203.0.113.7\n\n<html>\n", "standard input:3:"),
        ("# none\n", "no addresses"),
    ):
        assert (done := load("drop", bad)).returncode == 2 and cause in done.stderr
    assert blocked(server, *clients) == [True, True, True, False]
    assert {row["client"]: row["entries"] for row in tidegate.json("blocks")["blocks"]} == {
        "drop": 3,
        "other": 1,
    }
    assert "dropped 3" in load("drop", "203.0.113.7").stdout
    assert blocked(server, *clients) == [False, True, False, True]
    assert tidegate("unblock", "--list", "other").returncode == 0
    assert blocked(server, *clients) == [False, False, False, True]
    assert "other" in tidegate.error("unblock", "--list", "other")


def test_a_list_of_100000_reaches_a_server_that_goes_on_deciding(tidegate, server, tmp_path):
    addresses = [f"11.{at >> 16}.{at >> 8 & 255}.{at & 255}" for at in range(0, 200_000, 2)]
    (tmp_path / "list").write_text("\n".join(addresses))
    done = tidegate("block", "--file", "list", "1d", "--list", "big")
    assert done.stdout.startswith("blocked 100000 entries"), done.stderr
    wait_until(
        lambda: blocked(server, *addresses[::9999], addresses[-1]) == [True] * 12, "the list"
    )
    assert blocked(server, "11.0.0.1") == [False]
    assert server.metric("decisions_total", degraded="true") == 0
    assert tidegate("blocks").stdout.count("\n") == 2


def test_a_file_that_outranks_the_environment_says_so(tidegate, serve, root, tmp_path, monkeypatch):
    example = (root / "examples/proxies/tidegate.yaml").read_text()
    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{tmp_path}/secret")
    assert f"{tmp_path}/secret" in serve(example).log
    assert "TIDEGATE_STORE is ignored" in serve(example + "store: memory://\n").log


def test_root_makes_nothing_in_another_users_home(command):
    """Root's home is moved for the test, in a mount namespace."""
    with tempfile.TemporaryDirectory() as folder:
        home, roots = Path(folder, "user"), Path(folder, "root")
        home.mkdir(), roots.mkdir()
        passwd = Path(folder, "passwd")
        passwd.write_text(f"root:x:0:0::{roots}:/bin/sh\n")
        script = (
            f"chown 1 {home}; mount --bind {passwd} /etc/passwd; {command} acquire k --limit 1/day"
        )
        enter = [shutil.which("unshare"), "--mount"] + (
            [] if os.geteuid() == 0 else ["--map-root-user", "--map-auto"]
        )
        subprocess.run(
            [*enter, "sh", "-ec", script],
            env={"HOME": str(home), "PATH": os.environ["PATH"]},
            check=True,
        )
        assert list(home.iterdir()) == []
        assert (roots / ".local/state/tidegate/store").exists()
