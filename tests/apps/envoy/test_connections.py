"""The gRPC service's TLS, its bounds, and how it stops."""

import contextlib
import random
import re
import socket
import struct
from pathlib import Path

import grpc
import h2.config
import h2.connection
import h2.events
import pytest

from support.envoy import PATH, Envoy, encode
from support.envoy import descriptor as d
from support.redis_servers import Certificates, wait_until
from support.serving import descriptors


@pytest.fixture
def path(limits):
    return limits(a={"rule": "1000000/day fixed_window"}, b={"rule": "1/s; 1/m; 1/h"})


class Raw:
    """An HTTP/2 client that does only what it is told."""

    def __init__(self, envoy):
        self.socket = socket.create_connection(("127.0.0.1", envoy.port), 30)
        self.http2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.http2.initiate_connection()

    def begin(self, message=None):
        number = self.http2.get_next_available_stream_id()
        self.http2.send_headers(
            number, {":method": "POST", ":scheme": "http", ":authority": "a", ":path": PATH}.items()
        )
        if message is not None:
            self.http2.send_data(number, message, end_stream=True)
        self.flush()
        return number

    def flush(self):
        self.socket.sendall(self.http2.data_to_send())

    def status(self):
        """Of the next call to end."""
        while data := self.socket.recv(65536):
            for event in self.http2.receive_data(data):
                if found := dict(getattr(event, "headers", None) or ()).get("grpc-status"):
                    return found
        return None

    def frames(self):
        """Each one's type and payload, until the connection is closed."""
        with (
            self.socket,
            self.socket.makefile("rb") as stream,
            contextlib.suppress(ConnectionError),
        ):
            while head := stream.read(9):
                yield head[3], stream.read(int.from_bytes(head[:3]))


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def code_of(call, *arguments):
    with pytest.raises(grpc.RpcError) as refusal:
        call(*arguments)
    return refusal.value.code().name


def test_a_call_past_a_bound_is_refused_and_logged(start, path):
    envoy = start(path)
    entries = {f"k{n}": "x" for n in range(17)}
    for asked in (
        encode(*[d(a="x")] * 65),
        encode(*[d(b="x")] * 22),
        encode(d(**entries)),
        encode(d(a="x" * (1 << 20))),
        b"\x12\x00" * 500_000,
    ):
        assert code_of(envoy.send, asked) == "RESOURCE_EXHAUSTED"
    assert (
        code_of(envoy.channel.unary_unary("/envoy.service.discovery.v3.Any/Stream"), b"")
        == "UNIMPLEMENTED"
    )
    assert code_of(envoy.health, "other") == "NOT_FOUND"
    assert len(envoy.left(*(d(a=str(n) * 7000) for n in range(64)))) == 64
    assert "64 descriptors" in envoy.server.events[0]["message"]
    assert envoy.server.metric("requests_total", outcome="refused") == 7


def test_a_malformed_message_ends_its_stream_and_a_bad_frame_its_connection(start, path):
    envoy, good = start(path), encode(d(a="x"))
    raw = Raw(envoy)
    for message, status in (
        (b"", "13"),
        (framed(good)[:-1], "13"),
        (framed(good) * 2, "13"),
        (framed(good, 1), "12"),
        (framed(good), "0"),
    ):
        raw.begin(message)
        assert raw.status() == status
    raw.socket.sendall(b"\0\0\3\4\0\0\0\0\0abc")
    assert 7 in dict(raw.frames())  # GOAWAY
    chance = random.Random(3)
    for _ in range(50):
        with socket.create_connection(("127.0.0.1", envoy.port)) as stranger:
            stranger.sendall(chance.choice([b"", b"GET / HTTP/1.1\r\n\r\n", chance.randbytes(99)]))
    assert envoy.left(d(a="x")) == [999_998]


def test_calls_that_are_never_finished_are_bounded_and_then_dropped(start, path):
    envoy = start(path)
    stalled = [Raw(envoy) for _ in range(8)]
    for raw in stalled * 1024:
        raw.begin()
    wait_until(lambda: envoy.send.future(encode(d(a="x"))).exception(), "the bound")
    assert code_of(envoy.call, d(a="x")) == "RESOURCE_EXHAUSTED"
    for raw in stalled:
        assert 1 not in dict(raw.frames())  # no answer, and then the end
    assert envoy.left(d(a="y")) == [999_999]


def test_silent_connections_make_room(serve, path):
    arguments = "--envoy-config", path, "--grpc-listen", "127.0.0.1:0"
    envoy = Envoy(serve(None, *arguments, preexec_fn=descriptors(200)))
    with contextlib.ExitStack() as stack, envoy.channel:
        for _ in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", envoy.port))).recv(1)
        assert envoy.left(d(a="x")) == [999_999]
        assert envoy.server.metric("connections") <= 100


def test_a_client_may_leave_while_redis_is_being_asked(start, path, redis):
    envoy = start(path, "--store", f"{redis.url}?timeout=30s")
    assert envoy.left(d(a="x")) == [999_999]
    with redis.stalled():
        raw = Raw(envoy)
        raw.http2.reset_stream(raw.begin(framed(encode(d(a="x")))))
        raw.begin(framed(encode(d(a="x"))))
        raw.begin(b"")
        assert raw.status() == "13"
        raw.socket.close()
        envoy.server.reload()
    wait_until(lambda: envoy.left(d(0, a="x")) == [999_997], "both charges")


def test_ever_new_overrides_leave_memory_flat(start, path, command):
    envoy = start(path, "--store", "memory://?max_memory=1MiB")

    def resident_after(batch):
        for call in range(batch * 250, batch * 250 + 250):
            own = [
                d(limit={"requests_per_unit": 5, "unit": "DAY"}, **{f"k{call}-{n}": "x"})
                for n in range(40)
            ]
            assert envoy.left(*own) == [4] * 40
        return int(
            re.search(
                r"VmRSS:\s+(\d+)", Path(f"/proc/{envoy.server.process.pid}/status").read_text()
            )[1]
        )

    sizes = [resident_after(batch) for batch in range(4)]
    is_sanitized = "asan" in str(command)  # which keeps freed memory aside
    assert is_sanitized or sizes[-1] < 1.05 * sizes[1]


def test_a_stop_fails_the_health_check_and_answers_the_calls_in_hand(start, path, redis):
    envoy = start(path, "--store", f"{redis.url}?timeout=30s", host="0.0.0.0")
    raw = Raw(envoy)
    frames = raw.frames()
    with redis.stalled():
        raw.begin(framed(encode(d(a="x"))))
        envoy.server.process.terminate()
        wait_until(lambda: envoy.health() == "NOT_SERVING", "the health check")
        farewells = (int.from_bytes(payload[:4]) for kind, payload in frames if kind == 7)
        assert [next(farewells), next(farewells)] == [2**31 - 1, 1]
    assert [kind for kind, _ in frames] == [1, 0, 1]  # headers, the answer and trailers
    assert envoy.server.process.wait(30) == 0


def test_tls_with_and_without_client_certificates(start, path, tidegate, tmp_path):
    ours, theirs = Certificates(tmp_path), Certificates(tmp_path)
    tls = "--tls-cert", ours.cert, "--tls-key", ours.key

    def credentials(client=None):
        own = (client.key.read_bytes(), client.cert.read_bytes()) if client else ()
        return grpc.ssl_channel_credentials(ours.ca.read_bytes(), *own)

    assert start(path, *tls, credentials=credentials()).left(d(a="x" * 300_000)) == [999_999]
    envoy = start(path, *tls, "--tls-client-ca", ours.ca, credentials=credentials(ours))
    calls = [envoy.send.future(encode(d(a="x"))) for _ in range(500)]
    assert min(call.result().statuses[0].limit_remaining for call in calls) == 999_500
    for stranger in None, credentials(), credentials(theirs):
        with (other := Envoy(envoy.server, stranger)).channel:
            assert code_of(other.call, d(a="x")) == "UNAVAILABLE"
    assert "a TLS handshake failed" in envoy.server.log
    assert str(theirs.key) in tidegate.error("serve", "--envoy-config", path, *tls[:3], theirs.key)

    for name in "ca", "cert", "key":
        getattr(theirs, name).replace(getattr(ours, name))
    wait_until(lambda: "reloaded" in envoy.server.log, "the new certificates")
    with (renewed := Envoy(envoy.server, credentials(ours))).channel:
        assert (renewed.left(d(a="x")), envoy.left(d(a="x"))) == ([999_499], [999_498])
