"""What is decided, and the figures that are drawn from it."""

import csv
import itertools
import random
from collections import Counter
from fractions import Fraction

import pytest

ALGORITHMS = [
    "token_bucket",
    "sliding_window",
    "fixed_window",
    "gcra",
    "leaky_bucket",
    "rolling_window",
]


def random_trace(seed, length=400):
    pick = random.Random(seed).choice
    rows = (
        f"{pick(range(240)) / 4},k{pick(range(pick([1, 3, 30])))},"
        f"{pick(['', '', 0, 2, 9])},{pick(['', '', 0, 2.5, 'forever'])}\n"
        for _ in range(length)
    )
    return "time,key,cost,timeout\n" + "".join(rows)


def test_the_decision_vectors(replay, root):
    with (root / "tests/vectors/decisions.csv").open() as file:
        vectors = list(csv.DictReader(file))
    columns = ["time", "key", "cost", "allowed", "remaining", "retry_after", "reset_after", "delay"]
    checked = 0
    for rule, rows in itertools.groupby(vectors, lambda row: row["rule"]):
        trace, expected, resets = "time,key,cost,timeout\n", [], Counter()
        for row in rows:
            resets[row["key"]] += row["op"] == "reset"
            if row["op"] == "acquire":
                row["key"] += str(resets[row["key"]])  # a reset key is as good as a new one
                trace += "{time},{key},{cost},{timeout}\n".format(**row)
                expected.append({column: row[column] for column in columns})
        assert replay.decisions(trace, limit=rule) == expected, rule
        checked += len(expected)
    assert checked > 2000


@pytest.mark.parametrize("lateness", [3, 100, 10**6])
def test_order_is_by_time_and_then_by_line(replay, lateness):
    pick = random.Random(lateness).randrange
    rows = [(str(number // 20 + pick(lateness)), f"k{number}") for number in range(3000)]
    trace = "time,key\n" + "".join(f"{time},{key}\n" for time, key in rows)
    assert replay.requests(trace) == sorted(rows, key=lambda row: int(row[0]))


def peak(events, window):
    return max(
        sum(cost for time, key, cost in events if key == owner and start <= time < start + window)
        for start, owner, _ in events
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_report_sums_up_the_decisions(replay, seed):
    trace, limit = random_trace(seed, 250), "4/3s; 10/15s"
    decisions = replay.decisions(trace, "--compare", limit=limit)
    reports = replay.json(trace, "--compare", limit=limit)
    assert [report["algorithm"] for report in reports] == ALGORITHMS
    for report in reports:
        rows = [row for row in decisions if row["algorithm"] == report["algorithm"]]
        allowed = [row for row in rows if row["allowed"] == "1"]
        denials = Counter(row["key"] for row in rows if row["allowed"] == "0")
        delays = [float(row["delay"]) for row in allowed]
        offered = [(float(row["time"]), row["key"], int(row["cost"])) for row in rows]
        starts = [
            (int((Fraction(r["time"]) + Fraction(r["delay"])) * 10**6), r["key"], int(r["cost"]))
            for r in allowed
        ]
        expected = {
            "requests": 250,
            "allowed": len(allowed),
            "denied": denials.total(),
            "keys": len({row["key"] for row in rows}),
            "keys_denied": len(denials),
            "delayed": sum(delay > 0 for delay in delays),
            "longest_delay": max(delays),
            "peak": peak(starts, 3 * 10**6),
            "peaks": [
                {"window": w, "peak": peak(starts, w * 10**6), "offered_peak": peak(offered, w)}
                for w in (3, 15)
            ],
        }
        assert {name: report[name] for name in expected} == expected
        hit = report["hardest_hit"]
        assert [row["denied"] for row in hit] == [count for _, count in denials.most_common(10)]
        assert all(row["denied"] == denials[row["key"]] for row in hit)


def test_compare_replaces_the_algorithm_and_keeps_a_burst_for_the_buckets(replay):
    trace = "time,key\n" + "0,a\n" * 20
    for limit, allowed in [
        ("10/minute gcra", [10, 10, 10, 1, 10, 10]),
        ("10/minute burst 3", [3, 10, 10, 3, 3, 10]),
        ("10/minute burst 10", [10] * 6),
    ]:
        assert [run["allowed"] for run in replay.json(trace, "--compare", limit=limit)] == allowed


def test_compare_says_why_a_valid_rule_cannot_be_compared(replay):
    done = replay.on("time,key\n0,a\n", "--compare", limit="1/s gcra; 2/s fixed_window", status=2)
    assert "--compare cannot make every limit a token_bucket" in done.stderr


def test_huge_costs_are_denied_and_do_not_wrap(replay):
    trace = "time,key,cost\n" + f"1,a,{2**63 - 1}\n" * 3
    assert [row["retry_after"] for row in replay.decisions(trace)] == ["never"] * 3
    assert replay.json(trace)[0]["peaks"] == [{"window": 60, "peak": 0, "offered_peak": 2**63 - 1}]


def test_no_key_is_forgotten_among_more_than_a_default_store_holds(replay):
    keys = 150_000
    limit = "; ".join(f"1/{hours}h" for hours in range(1, 9))
    trace = "time,key\n" + "".join(f"1,{key}\n" for key in range(keys)) * 2
    (report,) = replay.json(trace, limit=limit)
    assert (report["allowed"], report["keys_denied"]) == (keys, keys)
