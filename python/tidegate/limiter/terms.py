"""The arguments of `limit(...)`, checked when they are declared."""

import functools
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPMethod
from typing import Any, TypeAlias, TypedDict, TypeVar

from tidegate._native import check_timeout, kinds_in_rule
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.types import Description, Duration, Key, showing

T = TypeVar("T")

_WEBDAV = {"COPY", "LOCK", "MKCOL", "MOVE", "PROPFIND", "PROPPATCH", "REPORT", "SEARCH", "UNLOCK"}
_METHODS = {*HTTPMethod, "QUERY", "PURGE", *_WEBDAV}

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
    show_keys: bool | None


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
    show_keys: bool | None = field(default=None, compare=False)
    ipv6_prefix: int = field(default=0, compare=False)
    """0 unless the default key is the client's address."""
    has_cost: bool = field(default=False, compare=False)
    kinds: tuple[str, ...] = field(default=(), compare=False)
    """Of the limits in the rule, unless that is a function."""

    def __post_init__(self) -> None:
        if isinstance(self.rule, str):
            self.kinds = kinds_in_rule(self.rule, self.algorithm)
        elif callable(self.rule):
            AlgorithmType(self.algorithm)
        else:
            raise TypeError(f"the rule must be text such as '5/minute', not {self.rule!r}")

        check_function("key_func", self.key_func)
        check_function("exempt_when", self.exempt_when)
        check_flag("block", self.block)
        check_flag("shadow", self.shadow)
        showing(self.show_keys)
        if callable(self.only_failures):
            check_takes("only_failures", self.only_failures, ["outcome"])
        else:
            check_flag("only_failures", self.only_failures)
        if not callable(self.cost):
            if type(self.cost) is not int:
                raise TypeError(f"cost must be an int or a function, not {self.cost!r}")
            if self.cost < 0:
                raise ValueError(f"cost must not be negative, but is {self.cost}")
        if self.timeout is not None:
            check_timeout(self.timeout)
        if self.name is not None and not isinstance(self.name, str):
            raise TypeError(f"name must be a str, not {self.name!r}")
        if self.methods is not None:
            if isinstance(self.methods, str) or not self.methods:
                raise TypeError(f"methods must be a list such as ['POST'], not {self.methods!r}")
            methods = {method.upper() for method in self.methods}
            if unknown := sorted(methods - _METHODS):
                raise ValueError(f"methods names {unknown[0]!r}, which is no HTTP method")
            # Frameworks run the GET handler for HEAD.
            self.methods = methods | {"HEAD"} if "GET" in methods else methods

    def check_functions(self, parameters: list[str], exact: bool) -> None:
        for argument in ("rule", "key_func", "cost", "exempt_when"):
            check_takes(argument, getattr(self, argument), parameters, exact)


class Limit:
    """Terms, with a `name` for messages and a `policy` under which their state is kept.

    Clients see the policy in the headers, so a name that was taken from the code is hashed.
    """

    __slots__ = (
        "description",
        "fixed",
        "generic",
        "late",
        "name",
        "plain",
        "policy",
        "terms",
        "timeout",
    )

    def __init__(self, terms: Terms, place: str = "", generic: bool = False) -> None:
        self.terms = terms
        self.generic = generic  # as the name of default limits is, which every app's have
        self.name = terms.name or place
        self.policy = terms.name or _digest(place)
        kind = "key_func" if terms.key_func else "ip" if terms.ipv6_prefix else "global"
        title = self.name.encode(errors="replace").decode().replace("\0", "?")
        self.description = Description(
            title, kind, showing(terms.show_keys), terms.ipv6_prefix, terms.shadow
        )
        self.timeout = None if terms.timeout is None else check_timeout(terms.timeout)
        # A fixed limit runs none of the user's code to be charged.
        self.fixed = not any(
            map(callable, (terms.rule, terms.key_func, terms.cost, terms.exempt_when))
        )
        # A plain one applies to every call, at once and for good.
        self.plain = self.fixed and terms == Terms(
            terms.rule, terms.algorithm, cost=terms.cost, name=terms.name
        )
        # On an endpoint, a late one is charged where its decorator stands, once for the request.
        self.late = not (self.fixed or terms.per_message)


def check_flag(argument: str, value: object) -> None:
    """Text from a settings file, such as "false", would count as true."""
    if not isinstance(value, bool):
        raise TypeError(f"{argument} must be True or False, not {value!r}")


def check_function(argument: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{argument} must be a function, not {value!r}")


def check_takes(argument: str, function: Any, parameters: list[str], exact: bool = True) -> None:
    """Refuse a function that would fail on each call. Unless `exact`, more may be passed."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # it is no function, or does not say what it takes
        return
    with suppress(TypeError):
        (signature.bind if exact else signature.bind_partial)(*parameters)
        return
    if not exact:
        with suppress(TypeError):
            signature.bind_partial(**dict.fromkeys(parameters))
            return
    raise TypeError(f"{argument} must take ({', '.join(parameters)}), but takes {signature}")


@functools.lru_cache(4096)
def _digest(place: str) -> str:
    return hashlib.sha256(place.encode(errors="surrogatepass")).hexdigest()[:12]
