"""Units, missing years, and dates that are kept apart from their times."""

import calendar
import json
import os

import pytest

TOKENS = "".join(json.dumps({"timestamp": t, "tokens": 5}) + "\n" for t in (500, 3_600_000))
SYSLOG = ("--format", "$time $host $remote_addr")


def instant(*parts):
    return str(calendar.timegm((*parts, 0, 0, 0)[:6]))


def words(done):
    return " ".join(done.stdout.split())


@pytest.mark.parametrize("content", [TOKENS, "timestamp,tokens\n500,5\n3600000,5\n"])
def test_a_unit_can_be_named_and_rows_with_no_client_are_one(replay, content):
    assert replay.requests(content, "--time", "timestamp:ms") == [("0.5", ""), ("3600", "")]
    (report,) = replay.json(content, "--time", "timestamp:ms", "--cost", "tokens", limit="6/day")
    assert (report["keys"], report["denied"]) == (1, 1)


def test_the_report_says_which_unit_it_took(replay):
    assert "the time from timestamp, taken as seconds" in words(replay.on(TOKENS))
    recent = '{"timestamp": 1773478800500}\n'
    assert "taken as milliseconds" in words(replay.on(recent))
    assert replay.requests(recent) == [("1773478800.5", "")]
    assert replay.json(recent)[0]["time_unit"] == "milliseconds"


def test_a_name_may_give_the_unit(replay):
    assert replay.requests("time_ms,key\n1500,a\n") == [("1.5", "a")]


def test_an_unknown_unit_is_refused(replay):
    assert "timestamp:weeks" in replay.on(TOKENS, "--time", "timestamp:weeks", status=2).stderr


def test_dates_with_no_year_cross_new_year(replay):
    log = "Dec 31 23:59:59 web 192.0.2.1\nJan  1 00:00:01 web 192.0.2.1\n"
    times = [time for time, _ in replay.requests(log, *SYSLOG, "--year", "2024")]
    assert times == [instant(2024, 12, 31, 23, 59, 59), instant(2025, 1, 1, 0, 0, 1)]


def test_a_line_that_is_a_little_late_stays_in_the_old_year(replay):
    days = ["Dec 31 23:59:58", "Jan  1 00:00:01", "Dec 31 23:59:59"]
    log = "".join(f"{day} web 192.0.2.1\n" for day in days)
    times = [int(time) for time, _ in replay.requests(log, *SYSLOG, "--year", "2024")]
    assert [time - times[0] for time in times] == [0, 1, 3]


@pytest.mark.parametrize(("day", "year"), [("Dec 30", 2023), ("Feb 29", 2024)])
def test_the_year_comes_from_the_file_and_the_report_says_so(replay, day, year):
    path = replay.write("old.log", f"{day} 10:00:00 web 192.0.2.1\n")
    os.utime(path, (int(instant(2024, 3, 2)),) * 2)
    done = replay.run(path, "--limit", "1/minute", *SYSLOG)
    assert f"which has no year and was taken to begin in {year}" in words(done)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("#Fields: date-local time-local c-ip\n2026-03-14 09:00:00 192.0.2.1\n", []),
        ("date,time,ip\n2026-03-14,9:00:00,192.0.2.1\n", []),
        ("day,clock,ip\n2026/03/14,09:00:00,192.0.2.1\n", ["--time", "day+clock"]),
        ('{"d": "2026-03-14", "c": "09:00:00", "ip": "192.0.2.1"}\n', ["--time", "d+c"]),
    ],
)
def test_a_date_and_a_time_apart(replay, content, options):
    assert replay.requests(content, *options) == [("1773478800", "192.0.2.1")]
