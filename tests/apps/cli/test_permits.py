"""`run` under a cap or with --refund-on-failure, where it stays to see the command end."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.redis_servers import Server

CAP = ("k", "--limit", "2 concurrent")
LINGER = ("--", "sh", "-c", "echo $$; exec sleep 60")


@pytest.fixture(params=["file", "redis"])
def store(request, tmp_path, monkeypatch):
    if request.param == "file":
        yield None
        return
    with Server(tmp_path) as server:
        monkeypatch.setenv("TIDEGATE_STORE", server.url)
        yield server


def eventually(test):
    deadline = time.monotonic() + 20
    while not test():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def free(tidegate):
    return tidegate.json("peek", *CAP)["remaining"]


def holder(tidegate, **options):
    process = tidegate.start("run", *CAP, *LINGER, **options)
    return process, int(process.stdout.readline())


def test_no_more_than_the_cap_run_at_once(tidegate, store, tmp_path):
    job = ("--", "sh", "-c", "echo 1 >> log; sleep 0.1; echo -1 >> log")
    assert [each.wait() for each in [tidegate.start("run", *CAP, *job) for _ in range(8)]] == [
        0
    ] * 8
    steps = [int(word) for word in (tmp_path / "log").read_text().split()]
    assert max(sum(steps[:end]) for end in range(16)) == 2


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -SEGV $$", -signal.SIGSEGV)]
)
def test_the_status_passes_through_and_the_permit_is_free_by_then(tidegate, store, script, status):
    done = tidegate("run", *CAP, "--", "sh", "-c", f"tidegate peek k --limit '{CAP[2]}'; {script}")
    assert (done.returncode, done.stdout) == (status, "would be allowed: 1 remaining\n")
    assert free(tidegate) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN + 1])
def test_a_signal_reaches_the_command(tidegate, store, number):
    first, _ = holder(tidegate)
    holder(tidegate)
    assert "denied" in tidegate.error("run", *CAP, "--timeout", "0", "--", "true", status=124)
    first.send_signal(number)
    assert (first.wait(), free(tidegate)) == (-number, 1)


def test_a_kill_ends_the_command_too(tidegate):
    process, command = holder(tidegate)
    process.kill()
    eventually(lambda: state(command) == "Z" and free(tidegate) == 2)


def test_stopping_and_continuing_reach_the_command(tidegate):
    process, command = holder(tidegate, process_group=0)
    for number, expected in [(signal.SIGTSTP, "T"), (signal.SIGCONT, "S")] * 2:
        process.send_signal(number)
        eventually(lambda wanted=expected: state(command) == state(process.pid) == wanted)


def test_ctrl_c_reaches_the_command_once(tidegate):
    script = (
        "import signal as s\ns.pthread_sigmask(s.SIG_BLOCK, [2])\nprint('ready')\n"
        "senders = [s.sigwaitinfo([2]).si_pid]\n"
        "while info := s.sigtimedwait([2], 0.3): senders.append(info.si_pid)\n"
        "exit(7 if senders == [0] else 1)"
    )
    pid, terminal = pty.fork()
    if not pid:
        os.execv(tidegate.path, ["tidegate", "run", *CAP, "--", sys.executable, "-c", script])
    os.read(terminal, 100)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    os.close(terminal)


@pytest.mark.parametrize("probe", ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"])
def test_the_command_inherits_nothing_new(tidegate, store, probe):
    def output(prefix):
        return subprocess.check_output(f"env --ignore-signal=HUP,CHLD {prefix} {probe}", shell=True)

    assert output("tidegate run k --limit '1 concurrent' --") == output("")


def test_on_redis_it_renews_and_is_counted_again_after_a_restart(tidegate, tmp_path, monkeypatch):
    with Server(tmp_path) as server:
        monkeypatch.setenv("TIDEGATE_STORE", f"{server.url}?permit_ttl=900ms")
        process, _ = holder(tidegate)
        time.sleep(1.5)
        assert free(tidegate) == 1
        server.stop()
        time.sleep(0.7)
        server.start()
        eventually(lambda: free(tidegate) == 1)
        process.kill()
        eventually(lambda: free(tidegate) == 2)


@pytest.mark.parametrize("words", [["acquire"], ["acquire", "--wait"], ["pace"]])
def test_other_commands_cannot_take_a_permit(tidegate, words):
    assert "use 'tidegate run'" in tidegate.error(*words, *CAP, input="line\n")


def test_reset_frees_a_cap(tidegate):
    holder(tidegate)
    assert tidegate("reset", *CAP).stdout == "reset: 2 remaining\n"


@pytest.mark.parametrize("rule", ["10/day", "10/day rolling_window", "10/year; 1 concurrent"])
def test_refund_on_failure(tidegate, store, rule):
    target = ("k", "--limit", rule)
    for script, status in [("exit 3", 3), ("kill $$", -signal.SIGTERM), ("true", 0)]:
        done = tidegate(
            "run", *target, "--cost=10", "--refund-on-failure", "--", "sh", "-c", script
        )
        assert (done.returncode, done.stderr) == (status, "")
    assert tidegate.json("peek", *target)["remaining"] == 0


def test_adjust(tidegate, store):
    target = ("--limit", "100/day rolling_window")
    charged_at = str(tidegate.json("acquire", "k", *target, "--cost", "60")["charged_at"])
    assert tidegate("adjust", "k", "+30", *target).stdout.startswith("adjusted: 10 remaining")
    assert "give --charged-at" in tidegate.error("adjust", "k", "-50", *target)
    assert (
        tidegate.json("adjust", "k", "-50", *target, "--charged-at", charged_at)["remaining"] == 60
    )
    assert "DELTA" in tidegate.error("adjust", "k", "-1.5", *target)
    assert "--charged-at" in tidegate.error("adjust", "k", "-1", *target, "--charged-at", "nan")


def test_a_ban_is_named(tidegate):
    target = ("k", "--limit", "1/minute; ban 1h")
    assert not tidegate.json("acquire", *target)["banned"]
    assert tidegate("acquire", *target).stdout == "denied: banned, retry in 1h\n"
    assert tidegate.json("peek", *target)["banned"]
