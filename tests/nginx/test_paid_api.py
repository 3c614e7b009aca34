"""A paid API: nginx's metrics, and a customer whose usage nginx and an application share."""

import contextlib
import hashlib
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from python.web.servers import Server
from support import redis_servers
from support.redis_servers import wait_until

METRICS = "location = /metrics { tidegate_metrics; }"


def test_the_metrics_cover_all_workers_and_outlast_a_reload(nginx, store):
    limited = f"{METRICS} location / {{ tidegate_limit 5/day name=site; APP }}"
    server = nginx(limited, store)
    assert server.metric("decisions_total", rule="site") == 0
    assert server.statuses(12, "/").count(429) == 7
    server.reload(limited, store)
    assert server.statuses(3, "/") == [429] * 3
    counts = [
        server.metric("decisions_total", rule="site", outcome=each)
        for each in ("allowed", "denied")
    ]
    assert counts == [5, 10]
    assert server.metric("decision_seconds_count") == server.metric("requests_total") == 15
    assert (server.metric("store_up"), server.metric("store_evictions_total")) == (1, 0)


def test_the_metrics_show_an_outage(nginx, redis):
    server = nginx(
        f"{METRICS} location / {{ tidegate_limit 50/day name=site; APP }}",
        f"tidegate_store {redis.url};",
    )
    assert server.statuses(6, "/") == [200] * 6
    redis.stop()
    assert server.statuses(6, "/") == [200] * 6
    assert server.metric("decisions_total", degraded="true") == 6
    assert {server.metric("store_up") for _ in range(8)} == {0}
    assert server.metric("journal_entries") > 0
    redis.start()
    wait_until(
        lambda: all(server.metric("store_up") > server.metric("journal_entries") for _ in range(8)),
        "the recovery",
    )


POLICY = """
rules:
  - name: calls
    key: header:X-Api-Key
    limit: 1/day
    plans: {{paid: {plan}}}
    keys: keys.csv
"""


@pytest.fixture
def redis_with_a_clock(tmp_path):
    """Its clock is ahead by what the file `ahead` says."""
    (clock := tmp_path / "ahead").write_text("+0d")
    with contextlib.ExitStack() as stack:
        with redis_servers.faking_time(FAKETIME_TIMESTAMP_FILE=str(clock), FAKETIME_NO_CACHE="1"):
            server = stack.enter_context(redis_servers.Server(tmp_path))
        yield server


def test_a_customer_through_nginx_and_an_application(nginx, tidegate, redis_with_a_clock, tmp_path):
    redis, plan = redis_with_a_clock, tmp_path / "plan"
    since = datetime.now(UTC).date() - timedelta(20)
    end = datetime.fromisoformat(f"{since + timedelta(30)}T00:00Z").timestamp()
    plan.write_text(f"100/30d from {since}")
    configuration = (
        "tidegate_policy limits.yaml; location / { APP }",
        f"tidegate_store {redis.url};",
    )
    keys = f"{hashlib.sha256(b'sk-acme').hexdigest()},paid\n"
    gateway = nginx(
        *configuration,
        files={"limits.yaml": POLICY.format(plan=plan.read_text()), "keys.csv": keys},
    )
    command = "gunicorn -w 2 -b unix:{socket} paid_api:app"
    with Server(command, Path(__file__).parent, "/free", tmp_path, TIDEGATE_STORE=redis.url) as app:
        key = {"X-Api-Key": "sk-acme"}

        def allowed(each):
            statuses = gateway.statuses(each, "/", key)
            statuses += [app.get("/call", headers=key).status_code for _ in range(each)]
            assert set(statuses) <= {200, 429}
            return statuses.count(200)

        def usage():
            return app.get("/usage", headers=key).json()

        def skip_to(ahead):
            (tmp_path / "next").write_text(ahead)
            (tmp_path / "next").replace(tmp_path / "ahead")
            time.sleep(1.5)

        assert (allowed(55), usage()) == (100, [100, 100, end])

        plan.write_text(f"120/30d from {since}")
        (gateway.folder / "limits.yaml").write_text(POLICY.format(plan=plan.read_text()))
        gateway.reload(*configuration)
        assert (allowed(15), usage()) == (20, [120, 120, end])

        tidegate.json(
            "override",
            "sk-acme",
            f"200/30d from {since}",
            "1d",
            "--name",
            "calls",
            "--store",
            redis.url,
        )
        time.sleep(1)
        assert (allowed(10), usage()) == (20, [140, 200, end])
        with redis.stalled():
            assert allowed(4) == 8
        wait_until(lambda: usage() == [148, 200, end], "the outage's charges")

        skip_to("+1d")
        assert (allowed(3), usage()) == (0, [148, 120, end])

        skip_to("+11d")
        assert (allowed(3), usage()) == (6, [6, 120, end + 30 * 86400])
