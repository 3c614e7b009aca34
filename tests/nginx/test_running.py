"""Reloads, restarts, outages, and requests that end badly."""

import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

from support.redis_servers import wait_until
from support.serving import receive

CAP = 'location / { tidegate_limit "2 concurrent" name=cap; APP }'


def limited(rule):
    return f'location / {{ tidegate_limit "{rule}" name=site; empty_gif; }}'


def test_usage_outlasts_reloads_restarts_and_a_killed_worker(nginx, store):
    site = nginx(limited("10/day"), store)
    assert site.statuses(3, "/") == [200] * 3
    site.reload(limited("10/day"), store)
    os.kill(min(site.workers()), signal.SIGKILL)
    assert site.request("/").remaining == 6
    site.stop()
    site.start()
    assert site.statuses(7, "/") == [200] * 6 + [429]
    site.reload(limited("9/day"), store)
    assert site.statuses(1, "/") == [429]


def test_two_hosts_share_redis(nginx, redis):
    hosts = [nginx(limited("20/day"), f"tidegate_store {redis.url};") for _ in range(2)]
    assert sum(host.request("/").status == 200 for host in hosts * 25) == 20


def test_an_outage_stops_no_worker_and_grants_nothing(nginx, redis):
    site = nginx(limited("5/day"), f"tidegate_store {redis.url}?timeout=3s;", workers=1)
    assert site.statuses(3, "/") == [200] * 3
    with redis.stalled(), site.send("/") as waiting:
        assert site.request("/pid").status == 200
        assert not select.select([waiting], [], [], 0)[0]
        assert receive(waiting).status == 200
        assert site.statuses(2, "/") == [200, 429]
    assert [line[5] for line in site.logged(6)] == ["-"] * 3 + ["1"] * 3
    wait_until(lambda: "answering again" in site.errors, "the recovery")


def test_in_an_outage_the_workers_decide_together(nginx, redis):
    site = nginx(limited("10/day"), f"tidegate_store {redis.url};")
    closed = nginx(limited("10/day"), f"tidegate_store {redis.url}?on_failure=deny;")
    assert site.statuses(4, "/") == [200] * 4
    redis.stop()
    assert site.statuses(30, "/").count(200) == 6
    assert closed.statuses(2, "/") == [503, 503]


def fill_cap(site, application):
    before = len(application.waiting)
    connections = [site.send("/wait") for _ in range(2)]
    wait_until(lambda: len(application.waiting) == before + 2, "two requests")
    assert site.request("/").status == 429
    return connections


def test_permits_last_until_the_request_ends_however_it_ends(nginx, store, application):
    site = nginx(CAP, store)
    for connection in fill_cap(site, application):
        connection.close()
    wait_until(lambda: site.request("/").status == 200, "the departed's permits", 5)
    time.sleep(0.2)
    connections = fill_cap(site, application)
    application.gate.set()
    for connection in connections:
        with connection:
            assert receive(connection).status == 200
            wait_until(lambda: site.request("/").status == 200, "a finished request's permit", 5)


def test_http2_streams_that_are_cut_off_free_their_permits(nginx, store, application):
    site = nginx(CAP, store)
    load = ["h2load", "-n6", "-m6", f"http://127.0.0.1:{site.h2_port}/wait"]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL) as client:
        wait_until(lambda: len(application.waiting) == 2, "two streams")
        assert site.request("/").status == 429
        client.kill()
    wait_until(lambda: site.request("/").status == 200, "the permits", 5)


def test_clients_that_hang_up_at_any_moment(nginx, store):
    site = nginx(
        'location / { tidegate_limit "200/second leaky_bucket; 9 concurrent" failures=401; APP }',
        store,
    )
    for number in range(300):
        with site.send("/"):
            time.sleep(number % 4 / 2000)
    wait_until(
        lambda: '"r=8' in site.request("/").headers["RateLimit"].replace(";", '"'),
        "all the permits",
        9,
    )


def test_a_killed_workers_permits_are_freed(nginx, application):
    site = nginx(CAP)
    connections = fill_cap(site, application)
    for worker in site.workers():
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: site.request("/").status == 200, "the permits", 5)
    for connection in connections:
        connection.close()


def test_on_redis_permits_are_renewed_until_their_worker_is_killed(nginx, redis, application):
    site = nginx(CAP, f"tidegate_store {redis.url}?permit_ttl=900ms;")
    connections = fill_cap(site, application)
    time.sleep(2)
    assert site.request("/").status == 429
    for worker in site.workers():
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: site.request("/").status == 200, "the permits", 5)
    for connection in connections:
        connection.close()


def test_the_commands_reach_it(nginx, store, tidegate):
    site = nginx("location /a { tidegate_limit 1/day; APP } location /free { APP }", store)
    site.statuses(3, "/a", source="127.0.0.2")
    (line,) = [
        line for line in tidegate("top").stderr.splitlines() if f"{site.folder}/nginx.conf" in line
    ]
    where = "--store", re.search("--store '(.*?)'", line)[1]
    wait_until(
        lambda: re.search(r"^server /a +127.0.0.2 +2 ", tidegate("top", *where).stdout, re.M),
        "top",
        5,
    )
    assert tidegate("reset", "127.0.0.2", *where).returncode == 0
    assert site.request("/a", source="127.0.0.2").status == 200
    assert tidegate("block", "127.0.0.2", "1h", *where).returncode == 0
    time.sleep(1)
    assert site.statuses(9, "/free", source="127.0.0.2") + site.statuses(1, "/free") == [
        403
    ] * 9 + [200]


def test_blocks_outlast_a_reboot_during_an_outage(nginx, redis, tidegate):
    url = f"{redis.url}?prefix={time.time_ns()}:"
    site = nginx("tidegate_limit 99/day; location / { APP }", f"tidegate_store {url};")
    assert tidegate("block", "127.0.0.2", "forever", "--store", url).returncode == 0
    [cache] = site.folder.glob("*/.redis/*.blocks")
    wait_until(lambda: b"127.0.0.2" in cache.read_bytes().replace(b"\1", b""), "the block")
    site.stop()
    redis.stop()
    for path in Path(f"/dev/shm/tidegate-{cache.stat().st_uid}/.redis").glob(f"{cache.stem}.*"):
        path.unlink()
    site.start()
    assert site.statuses(9, "/", source="127.0.0.2") + site.statuses(1, "/") == [403] * 9 + [200]
