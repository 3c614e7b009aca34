"""Real Redis servers on loopback, for tests. Each class is a context manager with a `url`.

    with Server(tmp_path) as server:
        server.call("SCRIPT", "FLUSH")

TIDEGATE_REDIS_SERVER names another server program, such as valkey-server.
"""

import contextlib
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

HOST = "127.0.0.1"
SLOTS = 16384


class ReplyError(Exception):
    """The server answered with an error."""


def wait_until(condition, what, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


_PORTS_GIVEN = set()


def free_port():
    """Never the same one twice, since the last caller may have yet to listen on it."""
    while True:
        with socket.create_server((HOST, 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _PORTS_GIVEN:
            _PORTS_GIVEN.add(port)
            return port


def encode_command(*words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def read_reply(stream):
    line = stream.readline()
    if not line:
        raise ConnectionError("the connection was closed")
    kind, rest = line[:1], line[1:-2]
    if kind == b"-":
        raise ReplyError(rest.decode())
    if kind == b"+":
        return rest
    if kind == b":":
        return int(rest)
    if int(rest) < 0:
        return None
    if kind == b"$":
        return stream.read(int(rest) + 2)[:-2]
    return [read_reply(stream) for _ in range(int(rest))]


@contextlib.contextmanager
def faking_time(**settings):
    """Servers that start inside this run under libfaketime, with these of its variables."""
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    preloaded = f"{library} libc.so.6"  # with jemalloc's malloc it deadlocks
    with mock.patch.dict(os.environ, LD_PRELOAD=preloaded, DONT_FAKE_MONOTONIC="1", **settings):
        yield


class Certificates:
    """A new CA, and a certificate from it that serves for both servers and clients."""

    def __init__(self, directory, names=f"IP:{HOST},DNS:localhost", key_usage=True):
        directory = Path(tempfile.mkdtemp(prefix="tls", dir=directory))
        self.ca, self.cert, self.key = (directory / f"{n}.pem" for n in ("ca", "cert", "key"))
        ca_key = directory / "ca-key.pem"
        usage = ["-addext", "keyUsage=critical,keyCertSign"] if key_usage else []
        self._issue("/CN=Test CA", self.ca, ca_key, *usage)
        self._issue(
            *("/CN=Test server", self.cert, self.key, "-CA", self.ca, "-CAkey", ca_key),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )

    @staticmethod
    def _issue(subject, cert, key, *more):
        request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        files = ["-subj", subject, "-out", cert, "-keyout", key]
        subprocess.run([*request.split(), *files, *more], check=True, capture_output=True)


class _Running:
    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


class Server(_Running):
    """One server. `settings` are lines of redis.conf, and `tls` is a Certificates.

    It also listens on the Unix socket `socket_path`. After stop(), start() brings it back empty on
    the same port.
    """

    def __init__(self, directory, *settings, tls=None, password=None, arguments=()):
        self.directory = Path(tempfile.mkdtemp(prefix="redis", dir=directory))
        self.settings, self.tls, self.password, self.arguments = settings, tls, password, arguments
        self.port = self.process = self.socket_path = self._sockets = None

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def url(self):
        return self.url_of("", self.address)

    def url_of(self, kind, location):
        """A URL with this server's password and CA, for a `kind` such as "+cluster"."""
        login = f":{self.password}@" if self.password else ""
        if self.tls:
            return f"rediss{kind}://{login}{location}?tls_ca={self.tls.ca}"
        return f"redis{kind}://{login}{location}"

    def start(self):
        # A test's own directory can be too deep for a socket's path.
        self._sockets = tempfile.TemporaryDirectory()
        self.socket_path = Path(self._sockets.name) / "redis.sock"
        # Another process can take a port between its being chosen and being bound.
        for port in [self.port] * 5 if self.port else [free_port() for _ in range(5)]:
            self.port = port
            self._launch()
            wait_until(lambda: self.process.poll() is not None or self._answers(), "the server")
            if self.process.poll() is None:
                return
        raise AssertionError((self.directory / "log").read_text())

    def _launch(self):
        lines = [f"bind {HOST}", f"unixsocket {self.socket_path}", f"cluster-port {free_port()}"]
        lines += ['save ""', "repl-diskless-sync-delay 0"]
        if self.tls:
            lines += ["port 0", f"tls-port {self.port}", f"tls-ca-cert-file {self.tls.ca}"]
            lines += [f"tls-cert-file {self.tls.cert}", f"tls-key-file {self.tls.key}"]
            lines += ["tls-auth-clients optional", "tls-cluster yes", "tls-replication yes"]
        else:
            lines += [f"port {self.port}"]
        if self.password:
            lines += [f"requirepass {self.password}", f"masterauth {self.password}"]
        configuration = self.directory / "redis.conf"
        configuration.write_text("\n".join([*lines, *self.settings, ""]))
        program = os.environ.get("TIDEGATE_REDIS_SERVER", "redis-server")
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                [program, configuration, *self.arguments],
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )

    def _answers(self):
        with contextlib.suppress(OSError, ReplyError):
            return self.info()["process_id"] == str(self.process.pid)
        return False

    def stop(self):
        """Kills the server, as a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()
        if self._sockets:
            self._sockets.cleanup()

    @contextlib.contextmanager
    def stalled(self):
        """Meanwhile the server accepts connections and never answers."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def call(self, *words):
        """Runs one command. Strings come back as bytes."""
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection((HOST, self.port), 30))
            if self.tls:
                context = ssl.create_default_context(cafile=self.tls.ca)
                context.check_hostname = False
                context.verify_flags &= ~ssl.VERIFY_X509_STRICT
                context.load_cert_chain(self.tls.cert, self.tls.key)
                connection = stack.enter_context(context.wrap_socket(connection))
            stream = stack.enter_context(connection.makefile("rb"))
            if self.password:
                connection.sendall(encode_command("AUTH", self.password))
                read_reply(stream)
            connection.sendall(encode_command(*words))
            return read_reply(stream)

    def info(self, *command):
        """The fields of INFO, or of another command that answers in its form."""
        lines = self.call(*command or ["INFO"]).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def is_synced(self):
        return self.info().get("master_link_status") == "up"


class Cluster(_Running):
    """Three primaries, in `servers`, with a third of the slots each."""

    def __init__(self, directory, *settings, **options):
        settings = ("cluster-enabled yes", "cluster-require-full-coverage no", *settings)
        self._new_server = lambda: Server(directory, *settings, **options)
        self.servers = [self._new_server() for _ in range(3)]
        self.replicas = []

    @property
    def url(self):
        return self.servers[0].url_of("+cluster", ",".join(s.address for s in self.servers))

    def start(self):
        for i, server in enumerate(self.servers):
            server.start()
            server.call("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
            server.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * i // 3, SLOTS * (i + 1) // 3 - 1)
            self._introduce(server, self.servers[:i])
        wait_until(lambda: all(map(self._is_ready, self.servers)), "the cluster")

    @staticmethod
    def _introduce(server, others):
        for other in others:
            bus_port = other.call("CONFIG", "GET", "cluster-port")[1]
            server.call("CLUSTER", "MEET", HOST, other.port, bus_port)

    @staticmethod
    def _is_ready(server):
        info = server.info("CLUSTER", "INFO")
        return info["cluster_state"] == "ok" and info["cluster_slots_ok"] == str(SLOTS)

    def stop(self):
        for server in self.servers + self.replicas:
            server.stop()

    def add_replica(self, primary):
        replica = self._new_server()
        self.replicas.append(replica)
        replica.start()
        self._introduce(replica, self.servers)
        wait_until(lambda: self._is_ready(replica), "the replica to join")
        replica.call("CLUSTER", "REPLICATE", primary.call("CLUSTER", "MYID"))
        wait_until(replica.is_synced, "the replica to sync")
        return replica

    def owner(self, slot):
        ranges = self.servers[0].call("CLUSTER", "SLOTS")
        port = next(node[1] for first, last, node, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    @contextlib.contextmanager
    def migrating(self, slot):
        """Moves a slot to the next primary. Meanwhile its keys have moved, but it has not."""
        source = self.owner(slot)
        target = self.servers[(self.servers.index(source) + 1) % len(self.servers)]
        target_id = target.call("CLUSTER", "MYID")
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.call("CLUSTER", "MYID"))
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        login = ["AUTH", target.password] if target.password else []
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.call("MIGRATE", HOST, target.port, "", 0, 10000, *login, "KEYS", *keys)
        yield target
        for server in [target, source, *self.servers]:
            server.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)


class Sentinel(_Running):
    """A `primary` and a `replica`, watched by one `sentinel` that has no password."""

    NAME = "main"

    def __init__(self, directory, *settings, **options):
        self._directory = directory
        self.primary = Server(directory, *settings, **options)
        self.replica = Server(directory, *settings, **options)
        self.sentinel = None

    @property
    def url(self):
        return self.primary.url_of("+sentinel", f"{self.sentinel.address}/{self.NAME}")

    def start(self):
        self.primary.start()
        self.replica.start()
        self.replica.call("REPLICAOF", HOST, self.primary.port)
        wait_until(self.replica.is_synced, "the replica to sync")
        settings = [
            f"sentinel monitor {self.NAME} {HOST} {self.primary.port} 1",
            f"sentinel down-after-milliseconds {self.NAME} 1000",
            f"sentinel failover-timeout {self.NAME} 5000",
        ]
        if self.primary.password:
            settings.append(f"sentinel auth-pass {self.NAME} {self.primary.password}")
        self.sentinel = Server(
            self._directory, *settings, tls=self.primary.tls, arguments=["--sentinel"]
        )
        self.sentinel.start()
        wait_until(self._knows_replica, "Sentinel to find the replica")

    def _knows_replica(self):
        replicas = self.sentinel.call("SENTINEL", "REPLICAS", self.NAME)
        return any(b"slave" in fields and b"ok" in fields for fields in replicas)

    def stop(self):
        for server in filter(None, (self.sentinel, self.primary, self.replica)):
            server.stop()

    def fail_over(self, *, kill=True):
        """Kills the primary or has it step down, and waits until Sentinel names the replica."""
        if kill:
            self.primary.stop()
        else:
            self.sentinel.call("SENTINEL", "FAILOVER", self.NAME)
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.NAME)
        wait_until(lambda: int(self.sentinel.call(*question)[1]) == self.replica.port, "failover")
        self.primary, self.replica = self.replica, self.primary
