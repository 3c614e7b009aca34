"""The benchmarks' own checks and reports. Nothing here asserts a time."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest


@pytest.fixture
def bench(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    names = ["chart", "harness", "native", "report", "tapes", "worker"]
    return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


@pytest.fixture
def run(bench):
    def figures(work, unit, samples):
        return {"kind": "figures", "work": work, "unit": unit, "samples": samples}

    def score(target, case, values):
        return {"kind": "score", "target": target, "case": case, "values": values}

    times = {"tidegate a": [40], "tidegate b": [60], "governor": [50], "a clock read": [30]}
    records = [
        figures("C, 1,000 keys, allowed", "ns", times),
        figures(
            "won", "x the bare route", {"tidegate": [9], "tidegate with a cap": [4], "slowapi": [5]}
        ),
        figures("alone", "µs", {"tidegate": [2], "INCR": [1]}),
        figures("lost", "requests a second", {"tidegate": [5], "nginx": [9]}),
        score("c-clock", "quick", [0.5, 0.8, 9.0]),
        score("c-clock", "slow", [1.0, 2.3, 2.4]),
        score("c-folly", "near", [1.25]),
        score("c-folly", "far", [3.0]),
    ]
    return bench.report.Run.of(records, [])


def test_rounds_are_interleaved_in_a_turning_order(bench):
    calls = []
    bench.harness.interleave({name: lambda name=name: calls.append(name) for name in "abc"})
    assert "".join(calls) == "abc" + "bca" + "cab" + "abc" + "bca"


@pytest.mark.parametrize(("mode", "threads"), [("single", 2), ("batch", 1), ("processes", 2)])
def test_each_algorithm_admits_what_the_check_expects(bench, tmp_path, mode, threads):
    native = bench.native
    tape = bench.tapes.write(tmp_path / "tape", 4, [0, 0, 0, 1, 0, 2] * 50)
    ours = native.Field(native.ALGORITHMS, {}).ours(mode=mode, url=native.SHARED, threads=threads)
    for name, contestant in ours.items():
        with bench.worker.Worker(name, contestant, tape, bench.worker.Limit(120)) as worker:
            worker.fill(4)
            for decisions in (150, 150, 600):
                assert worker.time(decisions) > 0
    assert bench.tapes.keys_by_hits(tape, 900) == {601: 1, 151: 2, 1: 1}


def test_a_store_that_evicts_fails_the_check(bench, tmp_path):
    keys = 100_000
    tape = bench.tapes.write(tmp_path / "tape", keys, range(keys))
    (small,) = bench.native.Field(["gcra"], {}).ours(url="memory://?max_memory=1MiB").values()
    with bench.worker.Worker("small", small, tape, bench.worker.Limit(1)) as worker:
        worker.fill(keys)
        with pytest.raises(SystemExit, match=r"small admitted .*, not 100,000 to 100,000"):
            worker.time(keys)


def test_a_target_is_judged_by_the_median_of_its_worst_case(bench, run):
    lines = bench.report.targets_table(run).splitlines()[2:5]
    assert [[cell.strip() for cell in line.split("|")[3:7]] for line in lines] == [
        ["NOT MET in 1 of 2", "0.80", "2.30 (1.00 to 2.40)", "slow"],
        ["met", "3.00", "1.25 (1.25 to 1.25)", "near"],
        ["not measured", "", "", ""],
    ]


def test_a_peer_wins_by_less_time_or_a_higher_rate_than_the_worst_algorithm(bench, run):
    assert list(bench.report.comparisons(run)) == [
        (
            True,
            ["C, 1,000 keys, allowed", "40.0 to 60.0 ns", "governor: 50.0", "0.83 (0.83 to 0.83)"],
        ),
        (False, ["won", "9.00 x the bare route", "slowapi: 5.00", "1.80 (1.80 to 1.80)"]),
        (
            True,
            ["won, with a cap", "4.00 x the bare route", "slowapi: 5.00", "0.80 (0.80 to 0.80)"],
        ),
        (True, ["lost", "5.00 requests a second", "nginx: 9.00", "0.56 (0.56 to 0.56)"]),
    ]
    assert list(bench.report.other_figures(run)) == [["alone", "µs", "tidegate: 2.00; INCR: 1.00"]]


def test_the_chart_shows_the_slowest_algorithm(bench, run):
    svg = ElementTree.fromstring(bench.chart.draw(run))
    texts = [text.text for text in svg.findall("{*}text")]
    assert texts[1:5] == ["governor", "50.0 ns", "tidegate", "60.0 ns"]


def test_rewriting_the_page_replaces_only_its_figures(bench, run, root, tmp_path):
    page = tmp_path / "performance.md"
    shutil.copy(root / "docs/performance.md", page)
    old = page.read_text()
    bench.report.rewrite(page, run)
    bench.report.rewrite(page, run)
    new = page.read_text()
    assert new.count("0.83 (0.83 to 0.83)") == 1
    assert new.startswith(old[: old.index(bench.report.BEGIN)])
    assert new.endswith(old[old.index(bench.report.END) :])


def test_peers_that_cannot_be_installed_are_listed_as_missing(root, tmp_path):
    arguments = ["--peers", "-a", "gcra", "--output", tmp_path, "thousand-allowed"]
    printed = subprocess.check_output(
        [sys.executable, root / "bench/run.py", *arguments],
        env=os.environ | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
        text=True,
    )
    assert "Missing: governor (`cargo` is not on PATH)." in printed
    results = json.loads((tmp_path / "results.json").read_text())
    assert set(results["missing"]) == {"governor", "go", "folly"}
    assert set(results["scores"]) == {"c-clock"}
    assert results["targets"]["c-governor"]["met"] is None


def test_the_soak_loads_and_reloads_a_server(root):
    command = [sys.executable, root / "bench/soak.py", "--seconds", "2", "--rate", "100"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "requests, none failed" in done.stdout
