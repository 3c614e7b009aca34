import json
import time

import pytest

from apps.server.conftest import serve, tidegate
from support import redis_servers
from support.envoy import Envoy

__all__ = ["serve", "tidegate"]


@pytest.fixture(autouse=True)
def _within_one_day(monkeypatch):
    monkeypatch.delenv("REDIS_URL", raising=False)
    if (left := -time.time() % 86400) < 40:
        time.sleep(left)


@pytest.fixture
def redis(tmp_path):
    with redis_servers.Server(tmp_path) as server:
        yield server


@pytest.fixture(params=["local", "redis"])
def store(request, tmp_path):
    url = (
        request.getfixturevalue("redis").url
        if request.param == "redis"
        else f"shared://{tmp_path}/store"
    )
    return "--store", url


@pytest.fixture
def limits(tmp_path):
    """Gives a function that writes the domain "d", from each key's rate_limit or descriptor."""

    def write(**keys):
        descriptors = [
            {"key": key}
            | (each if each.keys() & {"rate_limit", "descriptors"} else {"rate_limit": each})
            for key, each in keys.items()
        ]
        (tmp_path / "limits.yaml").write_text(
            json.dumps({"domain": "d", "descriptors": descriptors})
        )
        return tmp_path / "limits.yaml"

    return write


@pytest.fixture
def start(serve):
    clients = []

    def make(path, *arguments, credentials=None, host="127.0.0.1"):
        server = serve(None, "--envoy-config", path, "--grpc-listen", f"{host}:0", *arguments)
        clients.append(Envoy(server, credentials))
        return clients[-1]

    yield make
    for client in clients:
        client.channel.close()
