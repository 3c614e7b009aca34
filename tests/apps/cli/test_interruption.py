"""A wait that a signal ends hands its turn back."""

import os
import pty
import signal
import subprocess

import pytest

KEY = ("k", "--limit", "1/hour gcra")
RUN = ("run", *KEY, "--", "echo", "ran")


@pytest.fixture(autouse=True)
def _exhausted(tidegate):
    tidegate("acquire", *KEY)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT"])
@pytest.mark.parametrize("arguments", [RUN, ("acquire", *KEY, "--wait"), ("pace", *KEY)])
def test_the_turn_goes_back_and_the_signal_takes_effect(tidegate, arguments, name):
    waiter = tidegate.start(*arguments, under=["env", "--default-signal"], stdin=subprocess.PIPE)
    print("line", file=waiter.stdin, flush=True)
    tidegate.await_hours_owed(2, *KEY)
    number = signal.Signals[f"SIG{name}"]
    waiter.send_signal(number)
    assert (waiter.wait(), waiter.stdout.read()) == (-number, "")
    assert tidegate.hours_owed(*KEY) == 1


def test_ctrl_c_hands_back_the_turns_of_all_parallel_jobs(tidegate):
    xargs = ["env", "--default-signal", "xargs", "-P32", "-n1"]
    jobs = tidegate.start(*RUN, under=xargs, stdin=subprocess.PIPE, start_new_session=True)
    try:
        print(*range(32), file=jobs.stdin, flush=True)
        tidegate.await_hours_owed(33, *KEY)
    finally:
        os.killpg(jobs.pid, signal.SIGINT)
    assert jobs.stdout.read() == ""
    assert tidegate.hours_owed(*KEY) == 1


def test_a_turn_with_another_behind_it_lapses(tidegate):
    first = tidegate.start(*RUN)
    tidegate.await_hours_owed(2, *KEY)
    second = tidegate.start(*RUN)
    tidegate.await_hours_owed(3, *KEY)
    first.terminate()
    assert first.wait() == -signal.SIGTERM
    assert (tidegate.hours_owed(*KEY), second.poll()) == (3, None)


def test_an_ignored_signal_stays_ignored(tidegate):
    waiter = tidegate.start(*RUN, under=["env", "--ignore-signal=HUP"])
    tidegate.await_hours_owed(2, *KEY)
    waiter.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(0.3)


def test_a_long_wait_is_mentioned_only_on_a_terminal(tidegate):
    piped = tidegate.start(*RUN, stderr=subprocess.PIPE)
    tidegate.await_hours_owed(2, *KEY)
    piped.terminate()
    assert piped.communicate() == ("", "")

    screen, terminal = (os.fdopen(fd, "rb", 0) for fd in pty.openpty())
    with screen, terminal:
        tidegate.start(*RUN, stderr=terminal)
        assert screen.readline().startswith(b"tidegate: waiting 59m")
