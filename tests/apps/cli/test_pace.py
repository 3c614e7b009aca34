import random
import signal
import subprocess
import time

import pytest

FAST = ("--limit", "1000000/second")


def copy(tidegate, data, *arguments):
    done = tidegate("pace", *arguments, input=data, text=False, errors=None)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@pytest.mark.parametrize("seed", range(8))
def test_copies_any_bytes_and_charges_each_line_once(tidegate, seed):
    rng = random.Random(seed)
    terminator, options = rng.choice([(b"\n", ()), (b"\0", ("--null",))])
    lengths = [0, 1, 80, 65535, 65536, 65537, 200_000]
    lines = [rng.randbytes(rng.choice(lengths)).replace(terminator, b"\r") for _ in range(20)]
    data = terminator.join(lines) + rng.choice([terminator, b"x"])
    target = ("k", "--limit", "100/366d token_bucket")
    assert copy(tidegate, data, *target, *options) == data
    assert tidegate.json("peek", *target)["remaining"] == 80


def test_empty_input(tidegate):
    assert copy(tidegate, b"", *FAST) == b""


@pytest.mark.parametrize(("rate", "count"), [(10, 4), (1000, 301), (100_000, 30_001)])
def test_no_line_is_early(tidegate, tmp_path, rate, count):
    (tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(count)))
    start = time.monotonic()
    with open(tmp_path / "lines") as lines:
        pace = tidegate.start("pace", "--limit", f"{rate}/second", stdin=lines)
    arrivals = [(int(line), time.monotonic() - start) for line in pace.stdout]
    assert [n for n, _ in arrivals] == list(range(count))
    assert all(elapsed >= n / rate for n, elapsed in arrivals)


def test_each_line_is_flushed_while_the_input_stays_open(tidegate):
    pace = tidegate.start("pace", *FAST, stdin=subprocess.PIPE)
    for word in ("one", "two"):
        print(word, file=pace.stdin, flush=True)
        assert pace.stdout.readline() == f"{word}\n"


def test_the_algorithm_is_gcra_unless_named(tidegate):
    copy(tidegate, b"a\n", "k", "--limit", "24/day", "--cost", "3")
    assert tidegate.hours_owed("k", "--limit", "24/day gcra") == 3
    assert copy(tidegate, b"a\n" * 24, "--limit", "24/day token_bucket") == b"a\n" * 24


def test_without_a_key_it_touches_no_store(tidegate, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{tmp_path}/store")
    assert [copy(tidegate, b"a\n", "--limit", "1/day") for _ in range(2)] == [b"a\n"] * 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("option", ["--store", "--name", "--config"])
def test_sharing_needs_a_key(tidegate, option):
    assert "needs a KEY" in tidegate.error("pace", *FAST, option, "x", input="a\n")


def test_a_rule_that_admits_nothing_is_a_denial(tidegate):
    assert "never" in tidegate.error("pace", "--limit", "0/second", input="a\n", status=1)


def test_it_ends_with_its_reader(tidegate):
    pace = tidegate.start("pace", *FAST, stdin=subprocess.PIPE)
    pace.stdout.close()
    print("line", file=pace.stdin, flush=True)
    assert pace.wait() == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("redirection", "cause"),
    [(">/dev/full", "cannot write the output: No space"), ("</", "cannot read the input: Is a")],
)
def test_a_failed_read_or_write_is_an_error(tidegate, redirection, cause):
    script = f"yes | tidegate pace --limit 1/hour {redirection}"
    done = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr
