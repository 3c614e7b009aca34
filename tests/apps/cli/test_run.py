import os
import signal
import subprocess
import time

import pytest

KEY = ("k", "--limit", "1/hour")


def test_the_command_takes_over_the_process(tidegate):
    process = tidegate.start("run", *KEY, "--", "sh", "-c", "echo $$; exit 42")
    assert process.communicate()[0] == f"{process.pid}\n"
    assert process.returncode == 42
    assert tidegate.hours_owed(*KEY) == 1


def test_arguments_and_input_pass_untouched(tidegate):
    words = ["$HOME; *", "--limit", "--help", "--", ""]
    script = 'printf "[%s]" "$@"; cat'
    done = tidegate("run", *KEY, "--", "sh", "-c", script, "sh", *words, input="input")
    assert done.stdout == "".join(f"[{word}]" for word in words) + "input"


def test_a_key_may_start_with_a_dash(tidegate):
    assert tidegate("run", "--limit", "1/hour", "--", "-k", "--", "echo", "hi").stdout == "hi\n"
    assert tidegate("acquire", "--limit", "1/hour", "--", "-k").returncode == 1


def test_a_signal_that_ends_the_command_is_seen(tidegate):
    assert tidegate("run", *KEY, "--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


@pytest.mark.parametrize("probe", ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"])
def test_after_a_wait_the_command_inherits_nothing_new(tidegate, probe):
    def output(prefix):
        return subprocess.check_output(f"trap '' HUP; {prefix} {probe}", shell=True)

    tidegate("acquire", "k", "--limit", "1/200ms")
    assert output("tidegate run k --limit 1/200ms --") == output("")


def test_a_denial_is_124_and_runs_nothing(tidegate):
    tidegate("acquire", *KEY)
    time.sleep(0.001)  # a wait is shown rounded up to a millisecond
    denied = ("run", *KEY, "--timeout", "1m")
    assert "denied: retry in 59m" in tidegate.error(*denied, "--", "echo", "ran", status=124)
    quiet = tidegate(*denied, "--quiet", "--", "echo", "ran")
    assert (quiet.returncode, quiet.stdout + quiet.stderr) == (124, "")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("k", "--limit", "often", "--", "true"), 125, "often"),
        ((*KEY, "--frob", "--", "true"), 125, "--frob"),
        ((*KEY, "--timeout", "soon", "--", "true"), 125, "--timeout"),
        ((*KEY, "true"), 125, "then --"),
        ((*KEY, "--"), 125, "a COMMAND"),
        (("--limit", "1/hour", "--", "echo", "hi"), 125, "a KEY"),
        ((*KEY, "gcra", "--", "true"), 125, "needs quotes"),
        ((*KEY, "--", "./plain"), 126, "Permission denied"),
        ((*KEY, "--", "plain"), 126, "Permission denied"),
        ((*KEY, "--", "/"), 126, "Permission denied"),
        ((*KEY, "--", "no-such-program"), 127, "no-such-program"),
        ((*KEY, "--", ""), 127, "No such file"),
    ],
)
def test_its_own_failures_cost_nothing(tidegate, tmp_path, monkeypatch, arguments, status, cause):
    (tmp_path / "plain").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    assert cause in tidegate.error("run", *arguments, status=status)
    assert tidegate.hours_owed(*KEY) == 0


def test_a_missing_interpreter_is_127(tidegate, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o700)
    assert "script" in tidegate.error("run", *KEY, "--", script, status=127)
