"""The default store and client addresses, under real servers."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from python.web.kits import CLIENT, OTHER
from python.web.servers import SERVED, Server, eventually, state_of
from support.installs import from_pypi

UVICORN = "uvicorn --uds {socket} --timeout-worker-healthcheck 60"
GUNICORN = "gunicorn --bind unix:{socket}"
GRANIAN = "granian --uds {socket} --respawn-failed-workers --respawn-interval 0.1"
UWSGI = "uwsgi --http-socket {socket} --home {prefix} --module on_flask:app"

WITH_FOUR_WORKERS = {
    "uvicorn": f"{UVICORN} --workers 4 --no-access-log on_fastapi:app",
    "uvicorn.run": "python {source}/launch.py {socket}",
    "gunicorn": f"{GUNICORN} -w 4 on_django:wsgi",
    "gunicorn-preload": f"{GUNICORN} -w 4 --preload on_flask:app",
    "gunicorn-uvicorn": f"{GUNICORN} -w 4 -k uvicorn.workers.UvicornWorker on_starlette:app",
    "gunicorn-threads": f"{GUNICORN} -w 4 --threads 2 lazily:app",
    "gunicorn-gevent": f"{GUNICORN} -w 4 -k gevent lazily:app",
    "hypercorn": "hypercorn --bind unix:{socket} --workers 4 on_starlette:app",
    "granian": f"{GRANIAN} --workers 4 --interface asgi on_starlette:app",
    "uwsgi": f"{UWSGI} --processes 4 --master",
    "uwsgi-lazy": f"{UWSGI} --processes 4 --master --lazy-apps",
    "uwsgi-no-master": f"{UWSGI} --processes 4 --lazy-apps",
}


@pytest.mark.parametrize("name", WITH_FOUR_WORKERS)
def test_four_workers_admit_the_limit_once_and_replacing_them_all_changes_nothing(name):
    with Server(WITH_FOUR_WORKERS[name]) as server:
        admitted = server.admitted_by_each(4, requests=30)
        assert list(admitted.values()) == [30, 30, 30, 10]

        if name == "uwsgi-no-master":
            return  # nothing replaces its workers
        # hypercorn stops if a worker dies, and uvicorn may wait out a health check.
        if name in ("hypercorn", "uvicorn", "uvicorn.run"):
            server.process.send_signal(signal.SIGHUP)
        else:
            for worker in admitted:
                server.signal(worker, signal.SIGKILL)
        eventually(lambda: all(state_of(worker) is None for worker in admitted))
        assert server.get("/limited").status_code == 429


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_where_nothing_can_be_shared_each_worker_has_the_limit_and_says_so(preload):
    with Server(f"{GUNICORN} -w 2 {preload} unshared:app") as server:
        assert list(server.admitted_by_each(2, requests=101).values()) == [100, 100]
        assert server.log.count("each worker has its own allowance") == 2


def admitted_at_once(server, path="/limited"):
    with ThreadPoolExecutor(8) as threads:
        statuses = list(threads.map(lambda _: server.get(path).status_code, range(120)))
    assert set(statuses) <= {200, 429}
    return statuses.count(200)


def test_each_app_has_its_own_store_and_a_later_server_starts_clean(tmp_path):
    command = f"{GUNICORN} -w 2 on_flask:both"
    with Server(command, cwd=tmp_path) as first:
        assert admitted_at_once(first) == 100
        assert admitted_at_once(first, "/limited?twin") == 100
        with Server(command, cwd=tmp_path) as beside, Server(command) as elsewhere:
            assert (admitted_at_once(beside), admitted_at_once(elsewhere)) == (0, 100)
    with Server(command, cwd=tmp_path) as restarted:
        assert admitted_at_once(restarted) == 100


def test_an_old_granian():
    command = "granian --port {port} --workers 3 --interface asgi on_starlette:app"
    with Server(command, overlays=[from_pypi("granian==1.6.*")]) as server:
        eventually(lambda: len({server.worker() for _ in range(30)}) == 3)
        assert admitted_at_once(server) == 100


def test_replacing_the_only_worker_changes_nothing():
    with Server(f"{GUNICORN} -w 1 on_flask:app") as server:
        assert admitted_at_once(server) == 100
        worker = server.worker()
        server.signal(worker, signal.SIGKILL)
        eventually(lambda: state_of(worker) is None)
        assert admitted_at_once(server) == 0


def test_the_environment_names_a_store_that_outlives_the_server(tmp_path):
    for expected in (100, 0):
        with Server(f"{GUNICORN} on_flask:app", TIDEGATE_STORE=f"shared://{tmp_path}/s") as server:
            assert admitted_at_once(server) == expected


def test_workers_share_the_limit_while_redis_is_down():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"redis://:hunter2@127.0.0.1:{refusing.getsockname()[1]}"
        with Server(f"{UVICORN} --workers 2 on_starlette:app", TIDEGATE_STORE=url) as server:
            assert list(server.admitted_by_each(2, requests=60).values()) == [60, 40]
            assert "hunter2" not in server.log


def address(server, *headers):
    answer = server.get("/address", headers=[("X-Forwarded-For", header) for header in headers])
    return answer.text if answer.is_success else answer.status_code


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn --port {port} on_starlette:app",
        "uvicorn --port {port} --forwarded-allow-ips * on_starlette:app",
        "uvicorn --port {port} --forwarded-allow-ips * --lifespan off on_django:asgi",
        "uvicorn --port {port} --no-proxy-headers on_starlette:app",
        "uvicorn --uds {socket} on_starlette:app",
        "uvicorn --uds {socket} --forwarded-allow-ips * on_starlette:app",
        "granian --port {port} --interface asgi on_granian:asgi",
        "granian --port {port} --interface wsgi on_granian:wsgi",
        "granian --uds {socket} --interface wsgi on_granian:wsgi",
        "gunicorn --bind unix:{socket} on_flask:app",
        "hypercorn --bind unix:{socket} on_starlette:app",
        "granian --uds {socket} --interface asgi on_starlette:app",
        "granian --uds {socket} --interface wsgi on_flask:app",
        UWSGI,
    ],
)
def test_the_client_is_the_same_whatever_the_server_makes_of_the_header(command):
    with Server(command) as server:
        assert address(server, CLIENT) == CLIENT
        assert address(server, f"{CLIENT}:51234") == CLIENT
        assert address(server, "[2001:db8::1]:443") == "2001:db8::1"
        assert address(server, "192.168.0.9") == "192.168.0.9"
        assert address(server, "192.168.0.9:5, 127.0.0.1") == "192.168.0.9"
        for forged in (
            OTHER,
            f"{OTHER}:1",
            f"{OTHER}:80",
            "[2001:db8::2]:1",
            f"{OTHER}:01",
            f"[{OTHER}]:x",
            "junk",
        ):
            assert address(server, f"{forged}, {CLIENT}") == CLIENT
            assert address(server, forged, CLIENT) == CLIENT
        assert address(server, f"{CLIENT}, 10.0.0.5") == 500
        eventually(lambda: "trusted_proxies" in server.log or "django" in command)


DIRECT = """
import http.client, socket, subprocess, sys, time
with subprocess.Popen(sys.argv[1:], stdout=sys.stderr) as server:
    try:
        while socket.socket().connect_ex(("127.0.0.1", 8000)):
            time.sleep(0.02)
        for port, hops in (80, "{0}:80, 8.8.8.8"), (81, "{0}, 8.8.8.8"), (82, "{0}"):
            client = http.client.HTTPConnection("127.0.0.1", 8000, 30, ("198.51.100.7", port))
            headers = {"X-Forwarded-For": hops.format("198.51.100.7"), "X-Real-IP": "8.8.8.8"}
            client.request("GET", "/address", headers=headers)
            print(client.getresponse().read().decode())
    finally:
        server.terminate()
"""


@pytest.mark.parametrize("header", [{}, {"HEADER": "X-Real-IP"}])
@pytest.mark.parametrize(
    "command",
    [
        "uvicorn on_starlette:app",
        "granian --interface asgi on_starlette:app",
        "gunicorn on_flask:app",
    ],
)
def test_a_direct_client_cannot_pass_for_a_proxy_by_naming_itself(command, header, tmp_path):
    """It runs in a network of its own, where the client can have a public address."""
    network = 'ip link set lo up; ip address add 198.51.100.7 dev lo; exec "$@"'
    program, *arguments = command.split()
    words = ["unshare", "--map-root-user", "--net", "sh", "-ec", network, "sh", sys.executable]
    words += ["-c", DIRECT, Path(sys.executable).with_name(program), *arguments]
    environment = (
        os.environ | header | {"PYTHONPATH": str(SERVED), "XDG_RUNTIME_DIR": str(tmp_path)}
    )
    output = subprocess.check_output(words, cwd=tmp_path, env=environment, text=True)
    assert output.split() == ["198.51.100.7"] * 3


def test_a_header_of_ones_choice_behind_uvicorns_own_reading():
    with Server("uvicorn --port {port} on_starlette:app", HEADER="X-Real-IP") as server:
        for hops in OTHER, f"{OTHER}:1", "":
            headers = {"X-Real-IP": CLIENT, "X-Forwarded-For": hops}
            assert server.get("/address", headers=headers).text == CLIENT


def test_a_misplaced_limit_stops_the_server():
    command = [Path(sys.executable).with_name("uvicorn"), "--port", "0", "misplaced:app"]
    done = subprocess.run(command, cwd=SERVED, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and "below the route decorator" in done.stderr


def test_declared_proxies_count_behind_uvicorns_own():
    with Server("uvicorn --port {port} on_starlette:app", PROXIES="10.0.0.0/8") as server:
        assert address(server, f"{OTHER}, {CLIENT}, 10.0.0.5") == CLIENT
        assert address(server, f"{OTHER}, {CLIENT}:1, 10.0.0.6:2, 10.0.0.5:3") == CLIENT


def test_websockets_and_the_start_up_line_under_uvicorn():
    with Server("uvicorn --port {port} on_fastapi:app") as server:
        assert f"for this user's processes that run {SERVED}/on_fastapi.py" in server.log
        url = f"ws://127.0.0.1:{server.port}/ws"
        with connect(url, proxy=None) as websocket:
            assert websocket.response.headers["X-RateLimit-Remaining"] == "0"
            for text in "abc":
                websocket.send(text)
            assert [websocket.recv(), websocket.recv()] == ["a", "b"]
            with pytest.raises(ConnectionClosed, match="1008"):
                websocket.recv()
        with pytest.raises(InvalidStatus) as denied:
            connect(url, proxy=None)
        assert denied.value.response.status_code == 429
        assert int(denied.value.response.headers["Retry-After"]) > 86_000
        assert "Traceback" not in server.log
