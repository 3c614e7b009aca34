"""Turns a run's records into tables for the terminal and the manual, and into JSON."""

import dataclasses
import datetime
import json
import os
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Self

import harness
from targets import TARGETS

# How the names of the peers' contestants begin.
PEERS = (
    *("governor", "folly", "Go x/time/rate"),
    *("drogue", "limits", "throttled-py", "pyrate-limiter", "slowapi", "nginx"),
    *("ratelimit", "aiolimiter", "Flask-Limiter", "django-ratelimit"),
)
BEGIN = "<!-- bench/run.py --write-docs replaces everything from here -->"
END = "<!-- to here -->"


@dataclass(frozen=True)
class Figures:
    work: str
    unit: str
    samples: dict[str, list[float]]

    def medians(self, beginning: str | tuple[str, ...]) -> dict[str, float]:
        return {n: median(values) for n, values in self.samples.items() if n.startswith(beginning)}

    def cases(self) -> dict[str, list[list[float]]]:
        """The samples by contestant, with tidegate's algorithms together under "tidegate"."""
        cases: dict[str, list[list[float]]] = {}
        for name, values in self.samples.items():
            cases.setdefault(re.sub(r"^tidegate \w+$", "tidegate", name), []).append(values)
        return cases

    @property
    def less_is_better(self) -> bool:
        return self.unit in ("ns", "µs", "ms", "KiB", "MiB")


@dataclass(frozen=True)
class Run:
    date: str
    machine: str
    rounds: int
    figures: list[Figures]
    scores: dict[str, dict[str, list[float]]]  # by target, then by case
    missing: dict[str, str]
    failed: list[str]

    @classmethod
    def of(cls, records: Sequence[dict[str, Any]], failed: list[str]) -> Self:
        run = cls(str(datetime.date.today()), _machine(), harness.ROUNDS, [], {}, {}, failed)
        for record in records:
            if record["kind"] == "figures":
                run.figures.append(Figures(record["work"], record["unit"], record["samples"]))
            elif record["kind"] == "score":
                run.scores.setdefault(record["target"], {})[record["case"]] = record["values"]
            else:
                run.missing[record["peer"]] = record["reason"]
        return run

    def misses(self, target: str) -> int:
        return sum(not TARGETS[target].met(values) for values in self.scores[target].values())


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {system}, "
        f"Python {platform.python_version()}"
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], padded: bool = True) -> str:
    """Markdown, which with padding also reads well in a terminal."""
    widths = [max(map(len, column)) if padded else 3 for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def targets_table(run: Run, unmeasured: bool = True) -> str:
    rows = []
    for name, target in TARGETS.items():
        goal = [target.work, f"{target.side} {target.bound:g} {target.unit}"]
        if cases := run.scores.get(name):
            ranked = sorted(cases, key=lambda case: target.margin(cases[case]))
            worst, best = cases[ranked[0]], cases[ranked[-1]]
            misses = run.misses(name)
            share = f" in {misses} of {len(cases)}" if len(cases) > 1 else ""
            verdict = f"NOT MET{share}" if misses else "met"
            figures = [harness.number(median(best)), harness.summary(worst)]
            rows.append([*goal, verdict, *figures, ranked[0]])
        elif unmeasured:
            rows.append([*goal, "not measured", "", "", ""])
    table = _table(["Work", "Target", "Result", "Best", "Worst", "Worst case"], rows)
    missing = [f"Missing: {peer} ({why})." for peer, why in run.missing.items()]
    failed = [f"The row `{row}` failed, so its cases are incomplete." for row in run.failed]
    return "\n\n".join([table, *missing, *failed])


def _span(series: Sequence[Sequence[float]]) -> str:
    """The medians of several algorithms, from the least to the greatest."""
    medians = sorted(map(median, series))
    return " to ".join(dict.fromkeys(map(harness.number, (medians[0], medians[-1]))))


def comparisons(run: Run) -> Iterator[tuple[bool, list[str]]]:
    """A row for each of tidegate's cases that has a peer, and whether that peer beat it."""
    for figures in run.figures:
        if not (peers := figures.medians(PEERS)):
            continue
        peer = (min if figures.less_is_better else max)(peers, key=peers.__getitem__)
        theirs = figures.samples[peer]
        for case, series in figures.cases().items():
            if not case.startswith("tidegate"):
                continue
            pairs = [(theirs, s) if figures.less_is_better else (s, theirs) for s in series]
            worst = min((harness.ratio(*pair) for pair in pairs), key=median)
            yield (
                median(worst) < 1,
                [
                    figures.work
                    + re.sub(r"^tidegate('s|,)? ", ", ", case).removeprefix("tidegate"),
                    f"{_span(series)} {figures.unit}",
                    f"{peer}: {_span([theirs])}",
                    harness.summary(worst),
                ],
            )


def other_figures(run: Run) -> Iterator[list[str]]:
    for figures in run.figures:
        if not figures.medians(PEERS):
            cases = [f"{case}: {_span(series)}" for case, series in figures.cases().items()]
            yield [figures.work, figures.unit, "; ".join(cases)]


def rewrite(page: Path, run: Run) -> None:
    text = page.read_text(encoding="utf-8")
    before, after = text[: text.index(BEGIN)], text[text.index(END) :]
    rows = sorted(comparisons(run), key=lambda entry: entry[1][0].startswith("C, "))
    header = ["Work", "tidegate", "The best peer", "Ratio"]
    parts = [
        before + BEGIN,
        f"Measured on {run.date}: {run.machine}. Each figure is the median of at least "
        f"{run.rounds} rounds.",
        "## Where tidegate wins",
        _table(header, [row for is_lost, row in rows if not is_lost], padded=False),
        "## Where a peer wins",
        _table(header, [row for is_lost, row in rows if is_lost], padded=False),
        "## Work that has no peer",
        _table(["Work", "Unit", "Figures"], list(other_figures(run)), padded=False),
        after,
    ]
    page.write_text("\n\n".join(parts), encoding="utf-8")


def as_json(run: Run) -> str:
    targets = {
        name: dataclasses.asdict(target)
        | {"met": not run.misses(name) if name in run.scores else None}
        for name, target in TARGETS.items()
    }
    text = json.dumps(dataclasses.asdict(run) | {"targets": targets}, indent=1)
    samples = r"\[[-+\de.,\s]+\]"
    return (
        re.sub(samples, lambda found: str([float(f"{n:.4g}") for n in json.loads(found[0])]), text)
        + "\n"
    )
