"""The algorithms, given as numbers or as rule text."""

from enum import StrEnum
from typing import ClassVar

from tidegate import _native
from tidegate._native import AcquireResult
from tidegate.core.base_algorithm import Algorithm
from tidegate.core.calls import acquire_all, acquire_all_sync
from tidegate.core.storage import Storage
from tidegate.core.types import Description, Duration, OnFailure, showing

__all__ = [
    "AcquireResult",
    "AlgorithmType",
    "FixedWindowAlgorithm",
    "GCRAAlgorithm",
    "LeakyBucketAlgorithm",
    "RollingWindowAlgorithm",
    "Rule",
    "SlidingWindowAlgorithm",
    "TokenBucketAlgorithm",
    "acquire_all",
    "acquire_all_sync",
    "check_rule",
]


class AlgorithmType(StrEnum):
    """The values are the names used in rule text."""

    TOKEN_BUCKET = "token_bucket"
    SLIDING_WINDOW = "sliding_window"
    FIXED_WINDOW = "fixed_window"
    GCRA = "gcra"
    LEAKY_BUCKET = "leaky_bucket"
    ROLLING_WINDOW = "rolling_window"


def check_rule(rule: str, algorithm: AlgorithmType | str = AlgorithmType.TOKEN_BUCKET) -> str:
    """Return the rule's plain spelling, or raise a ValueError that quotes the part at fault."""
    return _native.check_rule(rule, algorithm)


class Rule(Algorithm):
    """Rule text, such as "10/second; 1000/hour sliding_window", whose limits all apply.

    `algorithm` is for the limits that name none. Of the keys that a named rule denies, the store
    shows only addresses: `show_keys` makes that all, or none. `on_failure` outranks the storage's.
    """

    def __init__(
        self,
        storage: Storage | str,
        rule: str,
        *,
        algorithm: AlgorithmType | str = AlgorithmType.TOKEN_BUCKET,
        name: str | None = None,
        show_keys: bool | None = None,
        on_failure: OnFailure | None = None,
    ) -> None:
        description = Description(showing=showing(show_keys), on_failure=on_failure)
        super().__init__(storage, rule, algorithm, name, description=description)


class _OneLimit(Algorithm):
    algorithm: ClassVar[AlgorithmType]

    def __init__(
        self,
        storage: Storage | str,
        limit: int,
        window: Duration,
        *,
        burst: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(storage, (limit, window, burst), self.algorithm, name)

    @property
    def limit(self) -> int:
        """Units per window."""
        return self._first_limit[0]

    @property
    def window(self) -> float:
        """Seconds."""
        return self._first_limit[1]

    @property
    def burst(self) -> int | None:
        """None for the window algorithms, which take no burst."""
        return self._first_limit[2] or None


class TokenBucketAlgorithm(_OneLimit):
    """Lets `burst` units (by default `limit`) through at once, and refills at a steady rate."""

    algorithm = AlgorithmType.TOKEN_BUCKET


class LeakyBucketAlgorithm(_OneLimit):
    """Accepts `burst` units (by default `limit`) and spaces them out: wait for each `delay`."""

    algorithm = AlgorithmType.LEAKY_BUCKET


class GCRAAlgorithm(_OneLimit):
    """Allows one unit every `window / limit`, and refuses a burst unless `burst` is given."""

    algorithm = AlgorithmType.GCRA


class FixedWindowAlgorithm(_OneLimit):
    """Counts units in windows that are aligned to the Unix epoch."""

    algorithm = AlgorithmType.FIXED_WINDOW


class SlidingWindowAlgorithm(_OneLimit):
    """Counts the current window, plus the share of the previous one that is still in view."""

    algorithm = AlgorithmType.SLIDING_WINDOW


class RollingWindowAlgorithm(_OneLimit):
    """Never allows more than `limit` units in any span of `window`."""

    algorithm = AlgorithmType.ROLLING_WINDOW
