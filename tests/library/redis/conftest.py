import contextlib
import json
import subprocess
import uuid
from types import SimpleNamespace

import pytest

from support.links import Link
from support.redis_servers import Certificates, Cluster, Server, wait_until

OPERATIONS = ["acquire", "peek", "reset", "adjust", "pause", "hand_back", "release", "renew"]


class Client:
    """One process with one store: see client.c. `opened` says how opening it went."""

    def __init__(self, program, url, flags):
        self.process = subprocess.Popen(
            [program, url, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.notices = []
        try:
            self.opened = self._read()
        except BaseException:
            self.process.kill()
            raise

    def _read(self):
        for line in self.process.stdout:
            answer = SimpleNamespace(**json.loads(line))
            if not hasattr(answer, "notice"):
                return answer
            self.notices.append(answer)
        raise AssertionError(f"the client ended with {self.process.wait()}")

    def ask(self, *fields):
        print(*fields, sep="\t", file=self.process.stdin, flush=True)
        return self._read()

    def perform(self, operation, rule, key="k", cost=1, *more_items):
        return self.ask("perform", OPERATIONS.index(operation), rule, key, cost, *more_items)

    def acquire(self, *item):
        return self.perform("acquire", *item)

    def peek(self, *item):
        return self.perform("peek", *item)

    @property
    def noticed(self):
        return [each.notice for each in self.notices]

    def await_server(self, key="k"):
        def is_answered():
            answer = self.peek("1/day", key)
            return answer.status == "TIDEGATE_OK" and not answer.degraded

        wait_until(is_answered, "the store to recover")

    def await_more(self, outcome, count=200):
        """Waits for the load to have had more calls that ended that way."""
        goal = getattr(self.ask("load"), outcome) + count
        wait_until(lambda: getattr(self.ask("load"), outcome) >= goal, f"more {outcome} calls")

    def close(self):
        """A sanitizer's report, leaks included, shows in the exit status."""
        self.process.stdin.close()
        try:
            assert self.process.wait(30) == 0
        finally:
            self.process.kill()
            self.process.stdout.close()


@pytest.fixture
def connect(build):
    """Starts clients. Keywords are URL options. A test's clients share a prefix of their own."""
    with contextlib.ExitStack() as stack:
        defaults = {"prefix": f"{uuid.uuid4().hex}:", "timeout": "10s"}

        def start(url, *flags, **options):
            options = {**defaults, **options}
            query = "&".join(f"{k}={v}" for k, v in options.items() if v is not None)
            url += ("&" if "?" in url else "?") + query
            client = Client(build / "bin" / "redis_client", url, flags)
            stack.callback(client.close)
            return client

        yield start


@pytest.fixture
def link_to():
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(Link(server))


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def tls_server(tmp_path, certificates):
    with Server(tmp_path, tls=certificates, password="hunter2") as running:
        yield running


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared, so leave it in working order."""
    with Cluster(tmp_path_factory.mktemp("cluster"), password="hunter2") as running:
        yield running


@pytest.fixture(params=["server", "tls_server", "cluster"])
def any_layout(request):
    return request.getfixturevalue(request.param)
