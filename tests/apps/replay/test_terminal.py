import os
import pty
import re
import select
import subprocess

import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["in"], "either --limit RULE or --config FILE"),
        (["in", "--limit", "1/s", "--config", "c"], "either --limit RULE or --config FILE"),
        (["in", "--limit", "1/s", "--json", "--decisions"], "--json and --decisions"),
        (["in", "--limit", "1/fortnite"], "fortnite"),
        (["in", "--limit", "1/s", "--store", "floppy://"], "floppy"),
    ],
)
def test_bad_arguments_are_refused_before_any_input_is_read(replay, arguments, cause):
    assert cause in replay.run(*arguments, status=2).stderr


def test_keys_stay_text(replay):
    keys = ["\x1b]0;x\x07", "\x9b2J\u202e", "=1+1", " @x", "-1", 'a,"b";=c', "日本", "x\ny"]
    rows = ('1,"{}"\n'.format(key.replace('"', '""')) * 3 for key in keys)
    trace = ("time,key\n" + "".join(rows)).encode() + b"1,\xff\0\n" * 3 + b"\x1b[2J,a\n"
    shown = [r"\x1b]0;x\x07", r"\xc2\x9b2J\xe2\x80\xae", *keys[2:7], r"x\x0ay", r"\xff\x00"]

    done = replay.on(trace)
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    assert all(f"\n{key}  " in done.stdout for key in shown)
    assert {row["key"] for row in replay.json(trace)[0]["hardest_hit"]} == set(shown)
    shown[2:5] = ["'=1+1", "' @x", "'-1"]
    assert [key for _, key in replay.requests(trace)[::3]] == shown


def test_an_ascii_terminal_gets_ascii(replay, demo_log, monkeypatch):
    assert "█" in replay.on(demo_log).stdout
    monkeypatch.setenv("LC_ALL", "C")
    report = replay.on(demo_log).stdout
    assert report.isascii()
    assert re.search(r"^offered .*@", report, re.M)


def test_a_comparison_fits_in_80_columns(replay, demo_log):
    assert max(map(len, replay.on(demo_log, "--compare").stdout.splitlines())) <= 80


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_progress_and_colour(replay, line, monkeypatch, no_colour):
    monkeypatch.setenv("NO_COLOR", no_colour)
    screen, terminal = pty.openpty()
    words = [replay.command, "replay", "-", "--limit", "1/s"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=terminal, stderr=terminal
    ) as process:
        while not select.select([screen], [], [], 0.05)[0]:
            process.stdin.write(line().encode() * 5000)
        process.stdin.close()
        shown = b""
        while b"Hit hardest" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert re.match(rb"reading standard input: [\d,]+ requests\r +\r", shown)
    assert (b"\x1b[1m" in shown) == (not no_colour)
