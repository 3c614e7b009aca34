"""The arguments of `limit(...)`, checked when they are declared."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict, TypeVar

from tidegate.core.algorithms import AlgorithmType, check_rule
from tidegate.core.calls import Duration, Key

T = TypeVar("T")

Computed: TypeAlias = Callable[..., T | Awaitable[T]]
"""A function, sync or async, of the request or of a plain function's arguments."""

RuleSource: TypeAlias = str | Computed[str | None]


class Options(TypedDict, total=False):
    algorithm: AlgorithmType | str
    key_func: Computed[Key | None] | None
    cost: int | Computed[int]
    block: bool
    timeout: Duration | None
    name: str | None
    exempt_when: Computed[bool] | None
    shadow: bool
    only_failures: bool | Callable[[Any], bool]
    methods: Collection[str] | None


@dataclass(slots=True)
class Terms:
    rule: RuleSource
    algorithm: AlgorithmType | str = AlgorithmType.TOKEN_BUCKET
    key_func: Computed[Key | None] | None = None
    cost: int | Computed[int] = 1
    block: bool = False
    timeout: Duration | None = None
    name: str | None = None
    exempt_when: Computed[bool] | None = None
    shadow: bool = False
    only_failures: bool | Callable[[Any], bool] = False
    methods: Collection[str] | None = None
    per_message: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.rule, str):
            check_rule(self.rule, self.algorithm)
        elif callable(self.rule):
            AlgorithmType(self.algorithm)
        else:
            raise TypeError(f"the rule must be text such as '5/minute', not {self.rule!r}")

        check_function("key_func", self.key_func)
        check_function("exempt_when", self.exempt_when)
        if not callable(self.cost):
            if type(self.cost) is not int:
                raise TypeError(f"cost must be an int or a function, not {self.cost!r}")
            if self.cost < 0:
                raise ValueError(f"cost must not be negative, but is {self.cost}")
        if self.timeout is not None:
            if type(self.timeout) is bool or not isinstance(self.timeout, int | float | timedelta):
                raise TypeError(f"timeout must be seconds or a timedelta, not {self.timeout!r}")
            if not _seconds(self.timeout) >= 0:
                raise ValueError(f"timeout must be 0 or more, not {self.timeout!r}")
        if self.name is not None and not isinstance(self.name, str):
            raise TypeError(f"name must be a str, not {self.name!r}")
        if self.methods is not None:
            if isinstance(self.methods, str) or not self.methods:
                raise TypeError(f"methods must be a list such as ['POST'], not {self.methods!r}")
            methods = {method.upper() for method in self.methods}
            # Frameworks run the GET handler for HEAD.
            self.methods = methods | {"HEAD"} if "GET" in methods else methods


class Limit:
    """Terms, and the name under which their state is kept."""

    __slots__ = ("fixed", "name", "terms", "timeout")

    def __init__(self, terms: Terms, name: str) -> None:
        self.terms = terms
        self.name = name
        self.timeout = None if terms.timeout is None else _seconds(terms.timeout)
        # A fixed limit runs none of the user's code to be charged.
        self.fixed = not any(
            map(callable, (terms.rule, terms.key_func, terms.cost, terms.exempt_when))
        )


def check_function(argument: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{argument} must be a function, not {value!r}")


def _seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
