import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

CLEAN = "time,key,cost,timeout\n1.5,a,2,\n2,a,,40.5\n2,b c,1,0\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("a,2", "a,2.000e+00").replace("40.5", "4.05E+01"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n,,,,\n\n"),
        "sep=,\nCalls by time, key and cost\n\n" + CLEAN,
        'Timeout,COST,note,Key,Time\n,2.0,5" disk,a,1.5\n40500ms,,,a,2\n0,1,,b c,2.000\n',
        '"time","key","cost","timeout",x\n"1.5","a","2","","two\n\nlines"\n2,a,,40.5\n2,b c,1,0\n',
        "time,key,cost\n1.5,a,2\n\ufeffkey;time;timeout\na;2;40,5\nb c;2;0\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(replay, saved):
    assert replay.decisions(saved) == replay.decisions(CLEAN)
    assert [replay.json(saved)[0][name] for name in ("requests", "unreadable_lines")] == [3, 0]


def test_a_title_unknown_columns_and_empty_keys_are_mentioned(replay):
    messages = replay.on("Calls\ntime,key,Cost (units)\n1,,5\n").stderr
    assert "the key is empty in 1 row" in messages
    assert "took 1 line above the header for a title" in messages
    assert 'and not "Cost (units)"' in messages


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", "0"),
        (".5", "0.5"),
        ("1e-05", "0.00001"),
        ("9e-31", "0"),
        ("1.2E3", "1200"),
        ("1.773478800250000000e+09", "1773478800.25"),
        ("7258118399.999999", "7258118399.999999"),
        ("1773478800.1234569", "1773478800.123456"),
        ("2026-03-14T09:00:00Z", "1773478800"),
        ("2026-03-14 09:00", "1773478800"),
        ("2026/03/14 09:00:00 UTC", "1773478800"),
        ("2026-03-14T14:30:00.25+0530", "1773478800.25"),
        ("2026-03-14 01:00:00 -08", "1773478800"),
        ("20260314T090000Z", "1773478800"),
        ("2026-03-14", "1773446400"),
        ("2016-12-31T23:59:60Z", "1483228800"),
    ],
)
def test_times(replay, text, seconds):
    assert replay.requests(f"time,key\n{text},a\n") == [(seconds, "a")]


def test_random_dates_agree_with_python(replay):
    pick = random.Random(1).randrange
    seconds = sorted(pick(86400, 7258118400) for _ in range(5000))
    zones = [UTC, *(timezone(timedelta(minutes=pick(-720, 840))) for _ in range(9))]
    dates = [datetime.fromtimestamp(second, zones[pick(10)]) for second in seconds]
    expected = [(str(second), "a") for second in seconds]
    assert (
        replay.requests("time,key\n" + "".join(f"{d.isoformat()},a\n" for d in dates)) == expected
    )
    log = "".join(f'a - - [{date:%d/%b/%Y:%H:%M:%S %z}] "-" 400 0\n' for date in dates)
    assert replay.requests(log) == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",a", "the time is empty"),
        ("-1,a", 'the time "-1" is neither'),
        ("1.77348E+09,a", "has lost its last digits"),
        ("1e,a", "is neither Unix time"),
        ("1e99,a", "is neither Unix time"),
        ("1,a,2.5e0", "is not a whole number"),
        ("03/04/2026 09:00,a", "is neither Unix time"),
        ("2100-02-29T00:00Z,a", "is neither Unix time"),
        ("17734788000,a", "not between the years"),
        ("9" * 50 + ",a", "not between the years"),
        ("1969-12-31T23:59:59Z,a", "not between the years"),
        ('"1,500",a', "ambiguous"),
        ("1,a,1.5", 'the cost "1.5" is not a whole number'),
        ("1,a,-1", 'the cost "-1" is not a whole number'),
        ("1,a,1.000", "ambiguous"),
        ("1,a,9223372036854775808", "too large"),
        ("1,a,1,NaN", 'the timeout "NaN" is not a duration'),
        ("1,a,1,-1", 'the timeout "-1" is not a duration'),
        ("1", "the header has 4 cells, but this row has 1"),
        ("1,5,a,1,2", "the header has 4 cells, but this row has 5"),
        pytest.param("1," + "k" * 65537, "longer than 64 KiB", id="long-key"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(replay, row, cause):
    done = replay.on(f"time,key,cost,timeout\n1,a\n{row}\n2,a\n", "--json")
    assert json.loads(done.stdout)[0]["requests"] == 2
    assert done.stderr.startswith("tidegate: in:3: ")
    assert cause in done.stderr


@pytest.mark.parametrize(("rest", "requests"), [('4,"d"\n5,e\n', 2), ("4,d\n", 1)])
def test_rows_swallowed_by_an_unclosed_quote_are_counted(replay, rest, requests):
    done = replay.on('time,key\n1,a\n2,"b\n3,c\n' + rest, "--json")
    (report,) = json.loads(done.stdout)
    assert (report["requests"], report["unreadable_lines"]) == (requests, 3)
    assert "in:3-5: a quote is not closed" in done.stderr


def test_keys_are_taken_as_they_are(replay):
    keys = [b"", b"a", b"A", b'" a"', b"a\0", b"\xe9", b"192.0.2.1:1", b"192.0.2.1:2", b"k" * 65536]
    trace = b"time,key\n" + b"".join(b"1,%s\n" % key for key in keys)
    assert replay.json(trace)[0]["keys"] == len(keys)


def test_spreadsheet_day_numbers_are_pointed_out(replay):
    assert "day numbers" in replay.on("time,key\n46095.375,a\n46095.376,a\n").stderr


def test_a_key_keeps_its_spaces_unless_the_header_is_padded_too(replay):
    assert replay.requests("time,key\n1,a b\n 2 ,a b \n") == [("1", "a b"), ("2", "a b ")]
    assert replay.requests("time, key\n1, a b\n2,    a b \n") == [("1", "a b"), ("2", "a b")]
