"""The commands on a shared store whose locks are held by a process that makes no progress."""

import fcntl
import struct

import pytest

HOLDER = 2**55 + 1
KEY = ("k", "--limit", "5/hour")


@pytest.fixture
def holder(tidegate, tmp_path, monkeypatch):
    """Takes every lock, as docs/formats.md lays them out. Closing the file is its death."""
    path = tmp_path / "store"
    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{path}?max_memory=32KiB")
    assert tidegate.json("acquire", *KEY)["remaining"] == 4
    with path.open("r+b", buffering=0) as file:
        for byte in (1, HOLDER):
            fcntl.fcntl(
                file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, byte, 1, 0)
            )
        (roots,) = struct.unpack_from("I", file.read(132), 128)
        for page in range(1, 1 + roots):
            file.seek(128 + 5760 + 8512 * page)
            file.write(struct.pack("Q", HOLDER))
        yield file


@pytest.mark.parametrize("words", ["acquire", "acquire --wait", "peek", "reset", "pause 5s", "run"])
def test_a_one_shot_command_fails_and_changes_nothing(tidegate, holder, words):
    name, *more = words.split()
    if name == "run":
        message = tidegate.error(name, *KEY, "--", "echo", "ran", status=125)
    else:
        message = tidegate.error(name, *KEY, *more)
    assert "lock" in message
    holder.close()
    assert tidegate.json("peek", *KEY)["remaining"] == 4


@pytest.mark.parametrize("policy", ["allow", "deny"])
def test_a_named_policy_decides(tidegate, holder, policy):
    result = tidegate.json(
        "acquire", *KEY, "--store", f"shared://{holder.name}?on_failure={policy}"
    )
    assert (result["allowed"], result["degraded"]) == (policy == "allow", True)


def test_pace_may_go_on_by_its_own_memory(tidegate, holder):
    store = "--store", f"shared://{holder.name}?on_failure=local"
    done = tidegate("pace", "k", "--limit", "100/second", *store, input="a\nb\n")
    assert (done.returncode, done.stdout) == (0, "a\nb\n")
    assert "lock" in done.stderr
