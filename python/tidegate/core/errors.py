"""What can go wrong besides a bad argument, which is a TypeError or a ValueError."""

import math

from tidegate._native import AcquireResult


class RateLimitExceeded(Exception):
    """A call was denied and did not run. `result` is the decision.

    Raise one with a result in an endpoint to answer 429. Its `args` are its message and
    `retry_after`, from which a task queue can make it again.
    """

    def __init__(self, result: AcquireResult | str, retry_after: float = 0.0) -> None:
        self.is_clients = isinstance(result, AcquireResult)
        """Whether the allowance was that of the client whose request it ends."""
        if isinstance(result, str):
            message, result = result, AcquireResult(False, 0, 0, retry_after)
        elif result.status == 503:
            message = "the rate limit cannot be checked: its store is out of reach"
        elif result.blocked:
            message = "an operator has blocked this client"
        elif math.isinf(result.retry_after):
            message = "rate limit exceeded: this call can never fit"
        else:
            message = f"rate limit exceeded: retry after {result.retry_after:g} s"
        Exception.__init__(self, message, result.retry_after)
        self.result = result

    @property
    def retry_after(self) -> float:
        """Seconds until the call fits, or `math.inf` if it never will."""
        return self.result.retry_after

    def __str__(self) -> str:
        return str(self.args[0])


class SetupError(RuntimeError):
    """A limit is placed or attached in a way that would leave it unenforced."""


class BackendFailure(Exception):
    """The store could not be opened or used."""


class StoreUnavailable(BackendFailure):
    """The store is out of reach, and `on_failure` cannot answer this call."""


class ConfigurationError(BackendFailure):
    """The store refused the credentials, or its certificate or settings are wrong."""


class UntrustedProxyError(Exception):
    """The request came through a proxy that `trusted_proxies` does not declare."""
