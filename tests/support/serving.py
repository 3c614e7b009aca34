"""A real `tidegate serve`, and a client for it."""

import contextlib
import http.client
import json
import re
import resource
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.redis_servers import wait_until

TOKEN = "a-token-for-the-tests"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def remaining(self):
        return int(self.headers["X-RateLimit-Remaining"])


def receive(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Answer(response.status, response.headers, response.read())


class Client:
    """Sends requests byte for byte. `address` is a host and port, or the path of a Unix socket."""

    def __init__(self, address):
        self.address = address

    def connect(self, source=None):
        if isinstance(self.address, tuple):
            return socket.create_connection(self.address, 30, source and (source, 0))
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.address)
        return connection

    def send(self, target, headers=(), *, method="GET", body=b"", source=None, connection=None):
        """Returns the connection, from which to `receive` the answer."""
        headers = list(headers.items() if isinstance(headers, dict) else headers)
        if "Host" not in dict(headers):
            headers.append(("Host", "localhost"))
        if body or method == "POST":
            headers.append(("Content-Length", len(body)))
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
        connection = connection or self.connect(source)
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        return connection

    def request(self, *arguments, **options):
        with self.send(*arguments, **options) as connection:
            return receive(connection)

    def is_listening(self):
        with contextlib.suppress(OSError), self.connect():
            return True
        return False

    def metric(self, name, **labels):
        """The sum of the samples that have those labels."""
        families = text_string_to_metric_families(self.request("/metrics").body.decode())
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"tidegate_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"there is no {name} with {labels}"
        return sum(values)


def forwarded(target="/", headers=(), *, client="203.0.113.7", method="GET", host="example.com"):
    """The headers with which a proxy asks about a request."""
    original = {"For": client, "Method": method, "Host": host, "Uri": target}
    own = list(headers.items() if isinstance(headers, dict) else headers)
    return own + [(f"X-Forwarded-{name}", value) for name, value in original.items()]


def descriptors(count):
    """A preexec_fn, after which the server takes half as many connections."""
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


class Serve(Client):
    """`config` is the text of a file, or a list of rules."""

    def __init__(self, command, directory, config, *arguments, listen="127.0.0.1:0", **options):
        directory = Path(tempfile.mkdtemp(prefix="serve", dir=directory))
        self.file, self._log = directory / "tidegate.yaml", directory / "log"
        if config:
            self.write(config)
            arguments += ("--config", self.file)
        with self._log.open("wb") as log:
            options = {"stderr": log, **options}
            self.process = subprocess.Popen(
                [command, "serve", "--listen", listen, *arguments], **options
            )

    def wait_until_ready(self):
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None, "the server")
        found = re.search(r"listening on (?:unix:(\S+)|\[?(\S+?)\]?:(\d+)),", self.log)
        assert found, self.log
        path, host, port = found.groups()
        self.address = path or (host.replace("0.0.0.0", "127.0.0.1"), int(port))

    def write(self, config):
        self.file.write_text(config if isinstance(config, str) else json.dumps({"rules": config}))

    @property
    def log(self):
        return self._log.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]

    def reload(self, config=None):
        def count():
            return len(re.findall("reloaded|the old rules stay", self.log))

        before = count()
        if config is not None:
            self.write(config)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: count() > before, "the reload")

    def stop(self):
        """A sanitizer's finding, a leak included, shows here as the exit status."""
        if self.process.returncode is not None:
            return
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()

    def check(self, *arguments, **options):
        return self.request("/check", forwarded(*arguments, **options))

    def allowed(self, times, *arguments, **options):
        statuses = [self.check(*arguments, **options).status for _ in range(times)]
        assert set(statuses) <= {200, 429}
        return statuses.count(200)

    def call(self, operation, headers=(), token=TOKEN, **fields):
        headers = {"Content-Type": "application/json", **dict(headers)}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        body = json.dumps(fields).encode()
        return self.request(f"/v1/{operation}", headers, method="POST", body=body)
