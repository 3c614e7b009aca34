"""What a decorated function can raise."""

from __future__ import annotations

import math

from tidegate.core.abstracts import AcquireResult


class RateLimitExceeded(Exception):
    """A call was denied and did not run. `result` is the decision."""

    def __init__(self, result: AcquireResult) -> None:
        Exception.__init__(self, result)
        self.result = result

    @property
    def retry_after(self) -> float:
        """Seconds until the call fits, or `math.inf` if it never will."""
        return self.result.retry_after

    def __str__(self) -> str:
        if math.isinf(self.retry_after):
            return "rate limit exceeded: this call can never fit"
        return f"rate limit exceeded: retry after {self.retry_after:g} s"


class SetupError(RuntimeError):
    """A limit is placed or attached in a way that would leave it unenforced."""
