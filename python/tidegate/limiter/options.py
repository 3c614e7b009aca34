"""The arguments of `limit(...)`, checked when they are declared."""

import functools
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPMethod
from typing import Any, TypeAlias, TypedDict, TypeVar

from tidegate._native import IS_ESTIMATE, ONLY_FAILURES, WAITS, charge_options, kinds_in_rule
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.errors import SetupError
from tidegate.core.types import Description, Duration, Key, OnFailure, showing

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
    failures: Collection[int | str] | int | str | None
    only_failures: bool | Callable[[Any], bool]
    methods: Collection[str] | None
    show_keys: bool | None
    on_failure: OnFailure | None


@dataclass(slots=True)
class LimitSpec:
    rule: RuleSource
    algorithm: AlgorithmType | str = AlgorithmType.TOKEN_BUCKET
    key_func: Computed[Key | None] | None = None
    cost: int | Computed[int] = 1
    block: bool = False
    timeout: Duration | None = None
    name: str | None = None
    exempt_when: Computed[bool] | None = None
    shadow: bool = False
    failures: Collection[int | str] | int | str | None = None
    only_failures: bool | Callable[[Any], bool] = False
    methods: Collection[str] | None = None
    on_failure: OnFailure | None = None
    per_message: bool = False
    show_keys: bool | None = field(default=None, compare=False)
    ipv6_prefix: int = field(default=0, compare=False)
    """0 unless the default key is the client's address."""
    has_cost: bool = field(default=False, compare=False)
    kinds: tuple[str, ...] = field(default=(), compare=False)
    """Of the limits in the rule, unless that is a function."""
    pays_for_work: bool = field(default=False, compare=False, init=False)
    """False if it is known to have neither a cost of its own nor a calendar quota."""
    _packed: dict[int, bytes] = field(default_factory=dict, compare=False, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.rule, str):
            self.kinds = kinds_in_rule(self.rule, self.algorithm)
        elif callable(self.rule):
            AlgorithmType(self.algorithm)
        else:
            raise TypeError(f"the rule must be text such as '5/minute', not {self.rule!r}")
        self.pays_for_work = self.has_cost or not self.kinds or "calendar" in self.kinds

        check_function("key_func", self.key_func)
        check_function("exempt_when", self.exempt_when)
        check_flag("block", self.block)
        check_flag("shadow", self.shadow)
        showing(self.show_keys)
        if self.on_failure not in (None, "local", "allow", "deny"):
            raise ValueError(f"on_failure must be local, allow or deny, not {self.on_failure!r}")
        if callable(self.only_failures):
            check_takes("only_failures", self.only_failures, ["outcome"])
        else:
            check_flag("only_failures", self.only_failures)
        if not callable(self.cost):
            if type(self.cost) is not int:
                raise TypeError(f"cost must be an int or a function, not {self.cost!r}")
            if self.cost < 0:
                raise ValueError(f"cost must not be negative, but is {self.cost}")
        if self.failures is not None:
            listed = [self.failures] if isinstance(self.failures, int | str) else self.failures
            if not isinstance(listed, Collection):
                raise TypeError(f"failures must be a list such as [401], not {self.failures!r}")
            self.failures = ",".join(f"{s:d}" if isinstance(s, int) else str(s) for s in listed)
            self.only_failures = self.only_failures or True
        self.packed(0)  # which checks the timeout and the statuses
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

    def packed(self, kind: int) -> bytes:
        """Those of a charge under this spec. `kind` has the flags for its kind of key."""
        if (made := self._packed.get(kind)) is None:
            flags = ONLY_FAILURES * bool(self.only_failures) | IS_ESTIMATE * self.has_cost
            failures = None if self.failures is None else str(self.failures)
            made = charge_options(kind | flags | WAITS * self.block, self.timeout, failures)
            self._packed[kind] = made
        return made

    def check_functions(self, parameters: list[str], exact: bool) -> None:
        for argument in ("rule", "key_func", "cost", "exempt_when"):
            check_takes(argument, getattr(self, argument), parameters, exact)


class Limit:
    """A spec, with a `name` for messages and a `state_name` under which its state is kept.

    Clients see the state name in the headers, so a name that was taken from the code is hashed.
    """

    __slots__ = (
        "description",
        "fixed",
        "generic",
        "has_warned",
        "is_constant",
        "late",
        "name",
        "spec",
        "state_name",
        "varies_only_in_key",
    )

    def __init__(self, spec: LimitSpec, place: str = "", generic: bool = False) -> None:
        self.spec = spec
        self.generic = generic  # as the name of default limits is, which every app's have
        self.name = spec.name or place
        self.state_name = spec.name or _digest(place)
        kind = "key_func" if spec.key_func else "ip" if spec.ipv6_prefix else "global"
        title = self.name.encode(errors="replace").decode().replace("\0", "?")
        self.description = Description(
            title, kind, showing(spec.show_keys), spec.ipv6_prefix, spec.shadow, spec.on_failure
        )
        self.has_warned = False
        # A fixed limit runs none of the user's code to be charged.
        self.fixed = not any(map(callable, (spec.rule, spec.key_func, spec.cost, spec.exempt_when)))
        self.varies_only_in_key = not (
            any(map(callable, (spec.rule, spec.cost, spec.exempt_when)))
            or spec.methods
            or spec.shadow
        )
        # A constant one asks the same of every call, and never waits.
        self.is_constant = self.fixed and self.varies_only_in_key and not spec.block
        # On an endpoint, a late one is charged where its decorator stands, once for the request.
        self.late = not (self.fixed or spec.per_message)
        if not spec.name:
            self.check_quota_is_named(spec.rule, spec.kinds)

    def check_quota_is_named(self, rule: object, kinds: tuple[str, ...]) -> None:
        if "calendar" in kinds:
            raise unnamed_quota(rule, f"name={self.state_name!r} keeps the usage that is stored")


def unnamed_quota(rule: object, remedy: str) -> SetupError:
    return SetupError(
        f"{rule!r} has a calendar quota, and so needs a name=, or moving or renaming its function "
        f"would give every customer a new allowance: {remedy}"
    )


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
