"""What every benchmark script shares: interleaved rounds, and a way to report them.

    times = harness.interleave({"tidegate": time_ours, "drogue": time_theirs})
    harness.figures("Python `await acquire`", "ns", times)
    harness.score("python-async", "gcra", harness.ratio(times["drogue"], times["tidegate"]))

A script prints what it reports. Under run.py it also leaves records for the one table.
"""

import json
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from targets import TARGETS

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / os.environ.get("TIDEGATE_BUILD", "build/test") / "bin"
ROUNDS = int(os.environ.get("TIDEGATE_BENCH_ROUNDS", "5"))
RECORDS = "TIDEGATE_BENCH_RECORDS"

Samples = Sequence[float]
T = TypeVar("T")


def interleave(
    contestants: Mapping[str, Callable[[], T]], rounds: int = ROUNDS
) -> dict[str, list[T]]:
    """Measures each contestant once a round. The order turns, so that none is always first."""
    names = list(contestants)
    samples: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(contestants[name]())
    return samples


def ratio(above: Samples, below: Samples) -> list[float]:
    """Divides round by round, which cancels the noise that a round's contestants shared."""
    return [a / b for a, b in zip(above, below, strict=True)]


def check_admitted(contestant: str, admitted: float, least: float, most: float) -> None:
    """Ends the run if a contestant did other work than it was set."""
    if not least <= admitted <= most:
        raise SystemExit(f"{contestant} admitted {admitted:,.0f}, not {least:,.0f} to {most:,.0f}")


def figures(work: str, unit: str, samples: Mapping[str, Samples]) -> None:
    """Reports what each contestant measured on one piece of work."""
    print(f"{work} ({unit})")
    for contestant, values in samples.items():
        print(f"  {contestant:<28} {summary(values)}", flush=True)
    _record(kind="figures", work=work, unit=unit, samples=dict(samples))


def score(target: str, case: str, values: Samples) -> None:
    """Reports one case, such as an algorithm, of a row of targets.py. The worst case counts."""
    goal = TARGETS[target]
    verdict = "met" if goal.met(values) else "NOT MET"
    bound = f"{goal.side} {goal.bound:g}"
    print(f"  => {case}: {summary(values)} {goal.unit}; {bound}: {verdict}", flush=True)
    _record(kind="score", target=target, case=case, values=list(values))


def missing(peer: str, reason: str) -> None:
    """Reports a peer that is not installed. Score no target that needs it."""
    print(f"{peer} is missing: {reason}", flush=True)
    _record(kind="missing", peer=peer, reason=reason)


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def summary(values: Samples) -> str:
    """The median, then the least and the greatest."""
    return f"{number(statistics.median(values))} ({number(min(values))} to {number(max(values))})"


def _record(**fields: object) -> None:
    if path := os.environ.get(RECORDS):
        with open(path, "a", encoding="utf-8") as records:
            print(json.dumps(fields), file=records)
