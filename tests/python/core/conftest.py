import asyncio
import uuid

import pytest

from support.redis_servers import Certificates, Cluster, Server

NOON = 1767268800  # 2026-01-01 12:00:00 UTC


class Clock:
    def __init__(self):
        self.now = NOON

    def __call__(self):
        return self.now

    def set(self, seconds_past_noon):
        self.now = NOON + seconds_past_noon


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def single(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("single")) as server:
        yield server


@pytest.fixture(scope="session")
def tls(tmp_path_factory, certificates):
    with Server(tmp_path_factory.mktemp("tls"), tls=certificates, password="sesame") as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as servers:
        yield servers


@pytest.fixture
def new_url(request, tmp_path):
    """Gives the URL of an empty store of a kind."""

    def make(kind):
        name = uuid.uuid4().hex
        if kind == "memory":
            return "memory://"
        if kind == "shared":
            return f"shared://{tmp_path}/{name}?max_memory=1MiB"
        url = request.getfixturevalue(kind).url
        return f"{url}{'&' if '?' in url else '?'}prefix={name}:"

    return make


@pytest.fixture(params=["sync", "async"])
def call(request):
    """call(target, "acquire", ...) makes the call in each of its two forms, in turn."""
    if request.param == "sync":
        yield lambda target, name, *args, **kw: getattr(target, f"{name}_sync")(*args, **kw)
        return
    with asyncio.Runner() as runner:
        yield lambda target, name, *args, **kw: runner.run(getattr(target, name)(*args, **kw))
