"""The C library's rows, beside governor, folly and Go's x/time/rate."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import harness
import tapes
from tapes import Tape
from worker import Contestant, Limit, Worker

ALGORITHMS = ("token_bucket", "sliding_window", "fixed_window", "gcra", "leaky_bucket")
THOUSAND, MILLION = 1_000, 1_000_000
CLOCK = "a clock read"
MEMORY, SHARED = "memory://", "shared://bench?max_memory=48MiB"

T = TypeVar("T")
Times = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Work:
    title: str
    layout: Callable[[int], Tape]
    keys: int
    limit: Limit


# Each limit is low enough that no key becomes as new during a run, which would empty the store.
HOT = Work("one key, allowed", tapes.uniform, 1, Limit(100 * MILLION))
HOT_DENIED = Work("one key, denied", tapes.uniform, 1, Limit(100))
FEW = Work("1,000 keys, allowed", tapes.uniform, THOUSAND, Limit(100_000))
FEW_DENIED = Work("1,000 keys, denied", tapes.uniform, THOUSAND, Limit(100))
FEW_SKEWED = Work("1,000 keys, skewed", tapes.skewed, THOUSAND, Limit(10_000))
FEW_APART = Work("1,000 separate keys", tapes.halves, THOUSAND, Limit(100_000))
MANY = Work("1,000,000 keys, allowed", tapes.uniform, MILLION, Limit(100))
MANY_DENIED = Work("1,000,000 keys, denied", tapes.uniform, MILLION, Limit(1))
MANY_SKEWED = Work("1,000,000 keys, skewed", tapes.skewed, MILLION, Limit(100))


@dataclass(frozen=True)
class Field:
    """Who takes part: tidegate with these algorithms, and the peers that are installed."""

    algorithms: Sequence[str]
    installed: Mapping[str, Path]

    def ours(
        self, suffix: str = "", mode: str = "single", url: str = MEMORY, threads: int = 1
    ) -> dict[str, Contestant]:
        return {
            f"tidegate {algorithm}{suffix}": Contestant(
                harness.BIN / "bench_decisions",
                (mode, algorithm, url),
                threads,
                windowed=algorithm.endswith(("_window", "calendar")),
                evicts=True,
            )
            for algorithm in self.algorithms
        }

    def peers(self, suffix: str = "", threads: int = 1) -> dict[str, Contestant]:
        setups = {
            "governor": ("governor", "string"),
            "governor, array keys": ("governor", "array"),
            "folly": ("folly",),
            "Go x/time/rate": ("go", "mutex" if threads == 1 else "sync"),
        }
        return {
            name + suffix: Contestant(self.installed[peer], tuple(arguments), threads)
            for name, (peer, *arguments) in setups.items()
            if peer in self.installed
        }

    def score(self, target: str, case: str, values: Callable[[str], Sequence[float]]) -> None:
        for algorithm in self.algorithms:
            harness.score(target, f"{algorithm}, {case}", values(f"tidegate {algorithm}"))

    def score_beside(
        self, target: str, case: str, times: Times, rivals: Iterable[str], suffix: str = ""
    ) -> None:
        """Scores throughput against each round's fastest rival, unless one of them is missing."""
        if all(rival in times for rival in rivals):
            best = [min(turn) for turn in zip(*(times[rival] for rival in rivals), strict=True)]
            self.score(target, case, lambda ours: harness.ratio(best, times[ours + suffix]))


GOVERNORS = ("governor", "governor, array keys")
RIVALS = (*GOVERNORS, "folly", "Go x/time/rate")


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """Keeps new processes to one core, since a virtual machine's cores differ in speed."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def race(work: Work, contestants: Mapping[str, Contestant]) -> Times:
    """Nanoseconds per decision, on stores that already hold every key."""
    tape = work.layout(work.keys)
    # Short turns spread noise evenly over the contestants, but a large store needs a long turn
    # to win back the caches.
    turns, decisions = (1, 250_000) if work.keys == MILLION else (6, 200_000)
    with contextlib.ExitStack() as stack:
        if all(contestant.threads == 1 for contestant in contestants.values()):
            stack.enter_context(on_one_core())
        plays = {}
        for name, contestant in contestants.items():
            worker = stack.enter_context(Worker(name, contestant, tape, work.limit))
            worker.fill(tape.keys)
            plays[name] = partial(worker.time, decisions * contestant.threads)
        times = harness.interleave(plays, harness.ROUNDS * turns)
    return {
        name: [fmean(values[first : first + turns]) for first in range(0, len(values), turns)]
        for name, values in times.items()
    }


def afresh(
    contestants: Mapping[str, Contestant], tape: Tape, limit: Limit, measure: Callable[[Worker], T]
) -> dict[str, list[T]]:
    """Measures a new process each round."""

    def once(name: str, contestant: Contestant) -> T:
        with Worker(name, contestant, tape, limit) as worker:
            return measure(worker)

    return harness.interleave({name: partial(once, name, c) for name, c in contestants.items()})


def single(work: Work, field: Field) -> None:
    if work.keys == THOUSAND and field.algorithms == ALGORITHMS:
        field = replace(field, algorithms=(*ALGORITHMS, "calendar"))
    clock = Contestant(harness.BIN / "bench_decisions", ("clock", "gcra", MEMORY), decides=False)
    times = race(work, field.ours() | field.peers() | {CLOCK: clock})
    harness.figures(f"C, {work.title}", "ns", times)
    if work.keys == THOUSAND:
        field.score("c-clock", work.title, lambda ours: harness.ratio(times[ours], times[CLOCK]))
        field.score_beside("c-folly", work.title, times, ["folly"])
        field.score_beside("c-governor", work.title, times, GOVERNORS)
    if work.keys == MILLION:
        field.score_beside("c-million", work.title, times, RIVALS)


def kind(rest: str, mode: str = "single") -> Contestant:
    program = harness.BIN / "bench_decisions"
    return Contestant(program, (mode, rest, MEMORY), windowed=rest == "rolling_window", evicts=True)


def kinds(field: Field) -> None:
    """Rules that do more than one bucket, each beside one bucket."""
    one, rolling = "tidegate, one limit", ("c-rolling", kind("rolling_window"))
    cases = {
        FEW: {
            "two limits": ("c-several", kind("token_bucket; 1000000/366d")),
            "a limit and a ban": ("c-several", kind("token_bucket; ban 1h")),
            "two items": ("c-several", kind("token_bucket", "items")),
            "a rolling window of 100,000": rolling,
            "a peek": ("c-variants", kind("token_bucket", "peek")),
            "a cost of 7": ("c-variants", kind("token_bucket", "cost")),
            "a wait": ("c-wait", kind("token_bucket", "wait")),
            "a permit": ("c-permit", kind("concurrent", "permit")),
        },
        Work("1,000 keys, denied at 5", tapes.uniform, THOUSAND, Limit(5)): {
            "a rolling window of 5": rolling
        },
    }
    for work, rules in cases.items():
        contestants = {f"tidegate, {name}": each for name, (_, each) in rules.items()}
        times = race(work, contestants | {one: kind("token_bucket")})
        harness.figures(f"C, kinds of rule, {work.title}", "ns", times)
        for name, (target, _) in rules.items():
            harness.score(target, name, harness.ratio(times[f"tidegate, {name}"], times[one]))


def batch(field: Field) -> None:
    times = race(MANY, field.ours(mode="batch") | field.peers())
    harness.figures("C, batches of 64 out of 1,000,000 keys", "ns", times)
    field.score_beside("c-batch", MANY.title, times, RIVALS)


def two_threads(work: Work, field: Field) -> None:
    two = ", two"
    contestants = field.ours() | field.peers()
    times = race(work, contestants | field.ours(two, threads=2) | field.peers(two, threads=2))
    harness.figures(f"C, one thread, {work.title}", "ns", {n: times[n] for n in contestants})
    harness.figures(f"C, two threads, {work.title}", "ns", {n: times[n + two] for n in contestants})
    if work is FEW_APART:
        field.score("c-threads", work.title, lambda n: harness.ratio(times[n], times[n + two]))


def shared(work: Work, field: Field) -> None:
    variants = {
        "memory store": field.ours(),
        "shared store": field.ours(", shared", url=SHARED),
        "shared by two processes": field.ours(", processes", "processes", SHARED, threads=2),
    }
    times = race(work, {name: c for group in variants.values() for name, c in group.items()})
    for title, names in variants.items():
        samples = {plain: times[name] for plain, name in zip(field.ours(), names, strict=True)}
        harness.figures(f"C, {title}, {work.title}", "ns", samples)
    field.score("c-shared", work.title, lambda n: harness.ratio(times[n + ", shared"], times[n]))


def tail(verb: str, earlier: int, count: int, limit: Limit, field: Field) -> None:
    """Times each call of `count` newcomers, after `earlier` others."""

    def measure(worker: Worker) -> tuple[float, float]:
        if earlier:
            worker.fill(earlier)
        return worker.tail(earlier, count)

    # No peer lets a key expire unless the program sweeps its map.
    if count > MILLION:
        field = replace(field, algorithms=field.algorithms[:1])
    contestants = field.ours() | ({} if earlier or count > MILLION else field.peers())
    pairs = afresh(contestants, tapes.newcomers(earlier + count), limit, measure)
    percentiles = {name: [pair[0] for pair in rounds] for name, rounds in pairs.items()}
    worst = {name: [pair[1] for pair in rounds] for name, rounds in pairs.items()}
    harness.figures(f"C, 99.99th percentile while {count:,} keys {verb}", "µs", percentiles)
    harness.figures(f"C, worst call while {count:,} keys {verb}", "µs", worst)
    field.score("c-tail", f"{count:,} keys {verb}", percentiles.__getitem__)


def memory(target: str, keys: int, field: Field) -> None:
    tape = tapes.uniform(keys)

    def measure(worker: Worker) -> float:
        worker.fill(keys)
        size = worker.memory()
        if worker.contestant.evicts:
            # Each key has spent its one unit, so an evicted one is admitted, and fails the check.
            worker.time(len(tape.sequence))
        return size

    sizes = afresh(field.ours() | field.peers(), tape, Limit(1), measure)
    harness.figures(
        f"C, memory for {keys:,} {'rolling ' * ('rolling' in target)}keys", "MiB", sizes
    )
    field.score(target, f"{keys:,} keys", sizes.__getitem__)


def rolling_memory(field: Field) -> None:
    memory("memory-rolling", MILLION, Field(["rolling_window"], {}))

    keys = 10 * THOUSAND  # so that a table's last step of 2 MiB is little of the whole

    def measure(worker: Worker) -> float:
        """Charges come for over a window, which leaves each key with as many records as it gets."""
        worker.fill(keys)
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            worker.time(100_000)
        return worker.memory() * 1024 / keys

    contestant = {"tidegate rolling_window": kind("rolling_window")}
    sizes = afresh(contestant, tapes.uniform(keys), Limit(MILLION, 1000), measure)
    harness.figures("C, memory for a full rolling key", "KiB", sizes)
    harness.score("memory-records", "rolling_window", sizes["tidegate rolling_window"])


ROWS: dict[str, Callable[[Field], None]] = {
    "hot-allowed": partial(single, HOT),
    "hot-denied": partial(single, HOT_DENIED),
    "thousand-allowed": partial(single, FEW),
    "thousand-denied": partial(single, FEW_DENIED),
    "thousand-skewed": partial(single, FEW_SKEWED),
    "million-allowed": partial(single, MANY),
    "million-denied": partial(single, MANY_DENIED),
    "million-skewed": partial(single, MANY_SKEWED),
    "batch": batch,
    "kinds": kinds,
    "threads-separate": partial(two_threads, FEW_APART),
    "threads-hot": partial(two_threads, HOT),
    "shared-thousand": partial(shared, FEW_APART),
    "shared-million": partial(shared, MANY),
    "tail-arrive": partial(tail, "arrive", 0, MILLION, Limit(100)),
    "tail-grow": partial(tail, "arrive", 0, 5 * MILLION, Limit(100)),
    "tail-expire": partial(tail, "expire", MILLION, MILLION, Limit(1, milliseconds=100)),
    "memory-thousand": partial(memory, "memory-thousand", THOUSAND),
    "memory-million": partial(memory, "memory-million", MILLION),
    "memory-rolling": rolling_memory,
}
# These say little without the native peers, so a quick run leaves them out.
COMPARISONS = {"hot-allowed", "hot-denied", "million-denied", "million-skewed", "threads-hot"}
