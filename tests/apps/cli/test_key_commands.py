"""acquire, peek, reset, pause and stats."""

import os
import subprocess
import time

import pytest

KEY = ("k", "--limit", "3/hour")
HOURLY = ("k", "--limit", "1/hour")


def test_allows_up_to_the_limit_then_denies(tidegate):
    runs = [tidegate("acquire", *KEY) for _ in range(4)]
    assert [run.returncode for run in runs] == [0, 0, 0, 1]
    assert runs[0].stdout == "allowed: 2 remaining, all back in 20m\n"
    assert runs[3].stdout.startswith("denied: retry in 19m")
    assert [run.stderr for run in runs] == [""] * 4


def test_json_durations_are_exact(tidegate):
    assert tidegate.json("acquire", "k", "--limit", "7/hour", "--cost", "2") == {
        "allowed": True,
        "remaining": 5,
        "retry_after": 0,
        "reset_after": 1028.571429,
        "delay": 0,
        "limit": 7,
        "degraded": False,
        "banned": False,
        "blocked": False,
        "charged_at": pytest.approx(time.time(), abs=60),
    }


@pytest.mark.parametrize(
    ("period", "words"),
    [
        ("1ms", "0.001s"),
        ("600ms", "0.6s"),
        ("10s", "10s"),
        ("3605s", "1h5s"),
        ("90061.5s", "1d1h1m1.5s"),
    ],
)
def test_durations_in_words_are_read_back(tidegate, period, words):
    done = tidegate("acquire", "a", "--limit", f"1/{period}")
    assert done.stdout == f"allowed: 0 remaining, all back in {words}\n"
    assert tidegate("pause", "b", words, "--limit", "1/day").stdout.endswith(f" {words}\n")


@pytest.mark.parametrize("waiting", [(), ("--wait",)])
def test_a_cost_that_never_fits_is_denied_at_once(tidegate, waiting):
    done = tidegate("acquire", *KEY, "--cost", "4", *waiting)
    assert (done.returncode, done.stdout) == (1, "denied: the rule can never fit this cost\n")
    assert tidegate.json("acquire", *KEY, "--cost", "4", *waiting)["retry_after"] is None
    assert tidegate.json("peek", *KEY)["remaining"] == 3


def test_quiet_leaves_only_the_status(tidegate):
    runs = [tidegate("acquire", *HOURLY, "--quiet") for _ in range(2)]
    assert [(run.returncode, run.stdout + run.stderr) for run in runs] == [(0, ""), (1, "")]


def test_state_belongs_to_name_limit_and_key(tidegate):
    targets = [
        HOURLY,
        ("other", "--limit", "1/hour"),
        ("", "--limit", "1/hour"),
        (b"\xff\n", "--limit", "1/hour"),
        ("k", "--limit", "1/day"),
        ("c", "--limit", "1/hour", "--name", "a:b"),
        ("b:c", "--limit", "1/hour", "--name", "a"),
        ("--limit", "1/hour", "--", "-k"),
    ]
    for status in (0, 1):
        assert [tidegate("acquire", *t).returncode for t in targets] == [status] * len(targets)


def test_options_follow_the_key_even_with_posixly_correct(tidegate, monkeypatch):
    monkeypatch.setenv("POSIXLY_CORRECT", "1")
    assert tidegate.json("acquire", *KEY)["remaining"] == 2


def test_a_leaky_bucket_reports_its_queue_without_sleeping(tidegate):
    target = ("k", "--limit", "3/hour leaky_bucket")
    tidegate("acquire", *target)
    time.sleep(0.001)  # a wait is shown rounded up to a millisecond
    assert tidegate("acquire", *target).stdout.startswith("allowed: start in 19m")


def test_wait_sleeps_until_the_turn(tidegate):
    target = ("k", "--limit", "1/300ms")
    start = time.monotonic()
    tidegate("acquire", *target)
    result = tidegate.json("acquire", *target, "--wait")
    assert time.monotonic() - start >= 0.3
    assert (result["allowed"], result["delay"]) == (True, 0)


def test_a_turn_past_the_timeout_is_denied_at_once_and_uncharged(tidegate):
    tidegate("acquire", *HOURLY)
    result = tidegate.json("acquire", *HOURLY, "--timeout", "30m")
    assert not result["allowed"]
    assert 3500 < result["retry_after"] <= 3600
    assert tidegate.hours_owed(*HOURLY) == 1


def test_peek_takes_nothing(tidegate):
    assert tidegate("peek", *KEY).stdout == "would be allowed: 3 remaining\n"
    tidegate("acquire", *KEY)
    assert [tidegate("peek", *KEY, "--cost", cost).returncode for cost in "232"] == [0, 1, 0]


def test_reset_frees_one_key(tidegate):
    other = ("other", *HOURLY[1:])
    tidegate("acquire", *HOURLY)
    tidegate("acquire", *other)
    done = tidegate("reset", *HOURLY)
    assert (done.returncode, done.stdout) == (0, "reset: 1 remaining\n")
    assert [tidegate("acquire", *target).returncode for target in (HOURLY, other)] == [0, 1]


def test_reset_says_when_it_found_nothing(tidegate):
    tidegate("acquire", *HOURLY, "--name", "login")
    done = tidegate("reset", *HOURLY, "--name", "logon")
    assert (done.returncode, done.stdout) == (0, "nothing to reset: 1 remaining\n")


@pytest.mark.parametrize("key", ["-h", "--help", "--he", "--", "--json", "--cost=0"])
def test_a_key_that_looks_like_an_option_never_passes_for_allowed(tidegate, key):
    assert tidegate("acquire", key, "--limit", "0/hour").returncode == 2
    assert tidegate("run", key, "--limit", "0/hour", "--", "true").returncode == 125


def test_pause_holds_back_other_processes(tidegate):
    assert tidegate("pause", "k", "2h", "--limit", "100/second").returncode == 0
    assert 7100 < tidegate.json("acquire", "k", "--limit", "100/second")["retry_after"] <= 7200


def test_stats_counts_entries(tidegate):
    for key in "abc":
        tidegate("acquire", key, "--limit", "1/hour; 5/day")
    stats = tidegate.json("stats")
    assert (stats["entries"], stats["evictions"]) == (6, 0)
    assert (
        0 < stats["bytes"] <= 256 << 10 < stats["capacity"] * 32 <= stats["max_bytes"] <= 256 << 20
    )
    table = dict(line.split(None, 1) for line in tidegate("stats").stdout.splitlines())
    assert table == {name: str(value) for name, value in stats.items()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("acquier",), "unknown command 'acquier'"),
        (("acquire", "--limit", "1/s"), "needs a KEY"),
        (("acquire", "k"), "give --limit"),
        (("acquire", "k", "--limit"), "--limit needs a value"),
        (("acquire", *KEY, "gcra"), "needs quotes"),
        (("acquire", *KEY, "--limit", "1/s"), "--limit is given twice"),
        (("acquire", "k", "--limit", "1/fortnight"), "fortnight"),
        (("acquire", *KEY, "--frob"), "unknown option '--frob'"),
        (("acquire", *KEY, "-xy"), "unknown option '-xy'"),
        (("acquire", *KEY, "--wait=5"), "--wait takes no value"),
        *[(("acquire", *KEY, "--cost", c), "--cost") for c in ("1.5", "-1", "", "1e3", "9" * 20)],
        *[(("acquire", *KEY, "--timeout", t), "--timeout") for t in ("nan", "-1", "", "soon")],
        (("acquire", "k" * 65537, "--limit", "1/s"), "64 KiB"),
        (("acquire", *KEY, "--store", "ftp://x"), "ftp"),
        (("acquire", *KEY, "--store", ""), "URL"),
        (("acquire", *KEY, "--config", "limits.yaml"), "takes the place of --limit"),
        (("acquire", "k", "--rule", "1/s"), "rule text goes in --limit"),
        (("pause", *KEY), "a DURATION"),
        (("pause", "k", "later", "--limit", "1/s"), "DURATION"),
        (("pause", "k", "1s", "--limit", "1/s fixed_window"), "token_bucket"),
        (("stats", "k"), "only options"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_bad_input_is_an_error_that_names_the_cause(tidegate, arguments, cause):
    assert cause in tidegate.error(*arguments)
    assert tidegate.json("stats")["entries"] == 0


def test_a_misspelt_option_does_not_show_its_password(tidegate):
    assert "sesame" not in tidegate.error("acquire", *KEY, "--stroe=redis://:sesame@127.0.0.1")


@pytest.mark.parametrize(
    ("locale", "typed", "shown"),
    [
        ("C.UTF-8", "\x1b]0;x\x07\n", r"\x1b]0;x\x07\x0a"),
        ("C.UTF-8", "\x9b\u202e", r"\xc2\x9b\xe2\x80\xae"),
        ("C.UTF-8", b"a\xc3", r"a\xc3"),
        ("C.UTF-8", "é日本", "é日本"),
        ("C", "é", r"\xc3\xa9"),
    ],
)
def test_messages_show_arguments_as_text(tidegate, locale, typed, shown):
    assert f"'{shown}'" in tidegate.error(typed, env=os.environ | {"LC_ALL": locale})


def test_a_long_message_is_cut_between_characters(tidegate):
    message = tidegate.error("日" * 5000, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert message.endswith("日...\n")


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_output_that_cannot_be_written_is_an_error(tidegate, redirection):
    script = f"tidegate acquire k --limit 3/hour {redirection}"
    done = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert done.returncode == 2
    assert "cannot write" in done.stderr


def test_closed_streams_leave_the_store_intact(tidegate):
    tidegate("acquire", *KEY)
    script = "tidegate pause k 1s --limit '1/s fixed_window' <&- >&- 2>&-"
    assert subprocess.run(script, shell=True).returncode == 2
    assert tidegate.json("peek", *KEY)["remaining"] == 2
