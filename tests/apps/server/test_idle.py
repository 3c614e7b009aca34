"""The idle timeout, on a clock that the test moves."""

import os
from pathlib import Path

import pytest

from support.redis_servers import wait_until
from support.serving import receive


@pytest.fixture
def command(root):
    """Always the plain build, since libfaketime deadlocks a sanitizer as it starts."""
    return root / "build/test/bin/tidegate"


def test_a_connection_is_closed_after_two_idle_minutes(serve, tmp_path):
    def set_clock(seconds):
        (tmp_path / "next").write_text(f"+{seconds}")
        (tmp_path / "next").replace(tmp_path / "clock")

    set_clock(0)
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    faked = {"FAKETIME_TIMESTAMP_FILE": tmp_path / "clock", "FAKETIME_NO_CACHE": "1"}
    server = serve(None, "--limit", "1/day", env=os.environ | faked | {"LD_PRELOAD": library})
    with server.connect() as silent, server.connect() as used:
        wait_until(lambda: server.metric("connections") == 3, "both connections")
        set_clock(90)
        assert receive(server.send("/healthz", connection=used)).status == 200
        wait_until(lambda: server.metric("connections") == 3, "both connections")
        set_clock(121)
        assert receive(server.send("/healthz", connection=used)).status == 200
        assert silent.recv(1) == b""
        assert receive(server.send("/healthz", connection=used)).status == 200
