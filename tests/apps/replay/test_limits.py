"""Caps, quotas, bans and long rolling windows."""

import json
import random

import pytest

from support.redis_servers import Server

TRACE = "time,key,duration\n1,a,5\n2,a,5s\n3,a,1\n6,a,500ms\n6,a,1\n6,b,0\n"
POLICY = (
    "rules: [{name: jobs, limit: 2 concurrent}, {name: trial, limit: 1 concurrent, shadow: on}]"
)


def allowed(replay, content, *options, **settings):
    return "".join(row["allowed"] for row in replay.decisions(content, *options, **settings))


def test_a_cap_goes_by_the_duration_column(replay, tmp_path):
    with Server(tmp_path) as redis:
        for store in ("memory://", "shared://any", redis.url):
            assert allowed(replay, TRACE, "--store", store, limit="2 concurrent") == "110101"
    (report,) = replay.json(TRACE, limit="2 concurrent")
    assert report["peaks"] == [{"window": 0, "peak": 2, "offered_peak": 3}]
    replay.write("policy.yaml", POLICY)
    assert [run["denied"] for run in replay.json(TRACE, "--config", "policy.yaml")] == [2, 1]


def test_a_cap_against_a_plain_count(replay):
    chance, running, expected, trace = random.Random(13), [], "", "time,key,duration\n"
    for time in sorted(chance.randrange(2000) for _ in range(3000)):
        running = [end for end in running if end > time]
        expected += str(int(len(running) < 12))
        trace += f"{time},a,{(duration := chance.randrange(20))}\n"
        running += [time + duration] * (len(running) < 12)
    assert allowed(replay, trace, limit="12 concurrent") == expected


@pytest.mark.parametrize(
    "entry",
    [
        lambda t: {"ts": t + 1.5, "duration": 1.5, "request": {"remote_ip": "203.0.113.7"}},
        lambda t: {"StartUTC": f"2026-01-01T00:00:0{t}Z", "Duration": 15e8, "ClientHost": "::1"},
    ],
)
def test_a_cap_goes_by_the_logs_request_time(replay, entry):
    log = "".join(json.dumps(entry(time)) + "\n" for time in range(4))
    assert allowed(replay, log, limit="1 concurrent") == "1010"


def test_it_says_when_there_are_no_durations(replay, line):
    assert "has no durations" in replay.on(line(), limit="1 concurrent", status=2).stderr
    assert "no duration for 1 request" in replay.on(line(), limit="9/day; 1 concurrent").stderr


def test_quotas_and_bans_are_shown_as_written(replay):
    trace = "time,key\n" + "".join(f"2026-{day}T12:00:00Z,a\n" for day in ["01-31"] * 3 + ["02-01"])
    rule = "ban 2d; 2/month in Europe/Berlin"
    assert allowed(replay, trace, limit=rule) == "1100"
    output = replay.on(trace, "--html", "page.html", limit=rule).stdout
    assert "limited to 2/month in Europe/Berlin; ban 2d each" in output
    assert "the highest peak of one client was 4/month" in output
    assert "nothing to compare" in replay.on(trace, "--compare", limit=rule, status=2).stderr


def test_many_long_rolling_windows_fit(replay):
    trace = "time,key\n" + "".join(f"{t},{key}\n" for t in range(210) for key in range(1000))
    (report,) = replay.json(trace, limit="200/hour rolling_window")
    assert (report["allowed"], report["peak"]) == (200_000, 200)
