"""Drives a native contestant, and checks what it admits.

A contestant is a program that loads the tape named by its first argument, prints `0`, and then
answers each line of its input with a line of numbers. FIRST and COUNT select keys of the tape,
and times are in nanoseconds.

    open COUNT MILLISECONDS          makes the limiter, with a burst of COUNT  0
    time FIRST COUNT PASSES THREADS  splits the keys among the threads         ADMITTED TIME
    tail FIRST COUNT                 times each call                           ADMITTED P99.99 WORST
"""

import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import harness
from tapes import Tape, keys_by_hits

HOUR = 3_600_000


@dataclass(frozen=True)
class Contestant:
    program: Path
    arguments: tuple[str, ...] = ()
    threads: int = 1
    windowed: bool = False  # the allowance returns when a window ends, not bit by bit
    evicts: bool = False
    decides: bool = True


@dataclass(frozen=True)
class Limit:
    count: int
    milliseconds: int = HOUR


class Worker:
    def __init__(self, name: str, contestant: Contestant, tape: Tape, limit: Limit) -> None:
        self._name, self.contestant, self._tape, self._limit = name, contestant, tape, limit
        self._admitted = self._played = 0
        self._process = subprocess.Popen(
            [contestant.program, tape.path, *contestant.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._read()
        self._resident_before = self._resident()
        self._opened = time.time()
        self._ask("open", limit.count, limit.milliseconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def fill(self, count: int) -> None:
        """Lets the tape's first keys arrive."""
        admitted, _ = self._ask("time", 0, count, 1, 1)
        self._check(admitted, count, count)
        self._admitted += admitted

    def time(self, decisions: int) -> float:
        """Plays on, once all keys have arrived. Returns nanoseconds per decision.

        `decisions` must divide the length of the sequence, or be a multiple of it.
        """
        length = len(self._tape.sequence)
        first = self._tape.keys + self._played % length
        span = min(decisions, length)
        admitted, elapsed = self._ask(
            "time", first, span, decisions // span, self.contestant.threads
        )
        self._admitted += admitted
        self._played += decisions
        count = self._limit.count
        self._check(self._admitted, self._fitting(count), self._fitting(count + self._regained()))
        return elapsed / decisions

    def tail(self, first: int, count: int) -> tuple[float, float]:
        """Lets new keys arrive. Returns the 99.99th percentile and the worst, in microseconds."""
        admitted, percentile, worst = self._ask("tail", first, count)
        self._check(admitted, count, count)
        return percentile / 1000, worst / 1000

    def memory(self) -> float:
        """MiB that have become resident since just before the limiter was made."""
        return (self._resident() - self._resident_before) / 1024

    def _fitting(self, allowance: int) -> int:
        """How many of the requests so far fit, if each key has this allowance."""
        by_hits = keys_by_hits(self._tape, self._played).items()
        return sum(keys * min(hits, allowance) for hits, keys in by_hits)

    def _regained(self) -> int:
        """The most units that can have come back to a key."""
        window, now = self._limit.milliseconds / 1000, time.time()
        if self.contestant.windowed:
            return self._limit.count * int(now // window - self._opened // window)
        return int(self._limit.count * (now - self._opened) / window)

    def _check(self, admitted: int, least: int, most: int) -> None:
        if self.contestant.decides:
            harness.check_admitted(self._name, admitted, least, most)

    def _resident(self) -> int:
        """KiB of data. Pages of code are left out, since all processes share them."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))

    def _ask(self, *words: object) -> list[int]:
        print(*words, file=self._process.stdin, flush=True)
        return self._read()

    def _read(self) -> list[int]:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return [int(word) for word in line.split()]
        raise SystemExit(f"{self._name} ended with status {self._process.wait()}")
