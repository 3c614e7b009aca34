import contextlib
import fcntl
import socket
import struct

import pytest

from apps.cli.conftest import tidegate
from support.serving import Serve

__all__ = ["tidegate"]

SIOCGIFADDR = 0x8915


@pytest.fixture(autouse=True)
def _no_user_token(monkeypatch):
    monkeypatch.delenv("TIDEGATE_TOKEN", raising=False)


@pytest.fixture
def serve(command, tmp_path):
    """Starts servers, each of which must exit cleanly when the test ends."""
    with contextlib.ExitStack() as stack:

        def start(config, *arguments, **options):
            server = Serve(command, tmp_path, config, *arguments, **options)
            stack.callback(server.stop)
            server.wait_until_ready()
            return server

        yield start


@pytest.fixture(scope="session")
def outside_address():
    """One of this machine's own addresses. A connection from it does not come from loopback."""
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(probe, SIOCGIFADDR, struct.pack("40s", name.encode()))
                if reply[20] != 127:
                    return socket.inet_ntoa(reply[20:24])
    pytest.fail("this test needs a network interface with an IPv4 address besides loopback")
