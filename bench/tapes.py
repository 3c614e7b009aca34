"""Seeded key sequences, in files, so that every contestant meets the same keys in the same order.

A tape is 13-byte keys with nothing between them: first each key once, to fill the store, and then
the sequence that is timed.
"""

import functools
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import harness

# Longer than a branch predictor can learn, yet short enough to leave the cache to the limiter.
SHORTEST = 20_000


@dataclass(frozen=True, eq=False)
class Tape:
    path: Path
    keys: int
    sequence: Sequence[int]


@functools.cache
def keys_by_hits(tape: Tape, played: int) -> Counter[int]:
    """How many keys have come so many times, after the filling and `played` more requests."""
    passes, rest = divmod(played, len(tape.sequence))
    hits = Counter(tape.sequence[:rest])
    if passes:
        hits.update({key: count * passes for key, count in Counter(tape.sequence).items()})
    keys = Counter(1 + count for count in hits.values())
    keys[1] = tape.keys - len(hits)
    return keys


def write(path: Path, keys: int, sequence: Sequence[int]) -> Tape:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(b"user:%08d" % key for key in itertools.chain(range(keys), sequence)))
    return Tape(path, keys, sequence)


def _path(name: str) -> Path:
    return harness.BIN.parent / "tapes" / name


def _shuffled(keys: range, length: int) -> list[int]:
    sequence = list(keys) * max(1, length // len(keys))
    random.Random(keys.start).shuffle(sequence)
    return sequence


@functools.cache
def uniform(keys: int) -> Tape:
    """Every key equally often, in random order."""
    return write(_path(f"uniform-{keys}"), keys, _shuffled(range(keys), SHORTEST))


@functools.cache
def skewed(keys: int) -> Tape:
    """Zipf's law: the key of rank r comes in proportion to 1/r."""
    weights = [1 / rank for rank in range(1, keys + 1)]
    sequence = random.Random(0).choices(_shuffled(range(keys), 0), weights, k=max(keys, SHORTEST))
    return write(_path(f"skewed-{keys}"), keys, sequence)


@functools.cache
def halves(keys: int) -> Tape:
    """Uniform, but no key is in both halves of the sequence, so two threads share none."""
    lower, upper = range(keys // 2), range(keys // 2, keys)
    sequence = _shuffled(lower, SHORTEST // 2) + _shuffled(upper, SHORTEST // 2)
    return write(_path(f"halves-{keys}"), keys, sequence)


@functools.cache
def newcomers(keys: int) -> Tape:
    """Keys that come once and never return."""
    return write(_path(f"newcomers-{keys}"), keys, [])
