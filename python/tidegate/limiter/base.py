"""Declaring limits, naming their state, and looking at it: the same for functions and endpoints."""

import functools
import sys
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack, cast
from weakref import WeakKeyDictionary

from tidegate._native import PEEK
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.base_algorithm import AcquireResult
from tidegate.core.calls import perform, perform_sync
from tidegate.core.errors import SetupError
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.storage import Storage
from tidegate.core.types import Item, Key, showing
from tidegate.limiter.admin import Admin
from tidegate.limiter.charges import Charges
from tidegate.limiter.observers import Observers, OnDecision
from tidegate.limiter.options import (
    Computed,
    Limit,
    LimitSpec,
    Options,
    RuleSource,
    check_flag,
    check_function,
    check_takes,
)
from tidegate.limiter.stores import check_store_lasts, choose_store
from tidegate.limiter.wrapping import MARK, Function, Mark, layers, limits_on, mark_of, name_of

F = TypeVar("F")


class BaseLimiter(Admin):
    _ipv6_prefix = 0

    def __init__(
        self,
        storage: Storage | str | None,
        default_limits: RuleSource | Iterable[RuleSource],
        key_func: Computed[Key | None] | None,
        algorithm: AlgorithmType | str,
        shadow: bool,
        show_keys: bool | None,
        on_decision: OnDecision | None,
    ) -> None:
        check_function("key_func", key_func)
        check_flag("shadow", shadow)
        check_function("on_decision", on_decision)
        check_takes("on_decision", on_decision, ["name", "key", "outcome", "result"])
        showing(show_keys)
        self._observers = Observers(on_decision)
        self._inherited = Options(
            key_func=key_func, algorithm=AlgorithmType(algorithm), show_keys=show_keys
        )
        self._shadow = shadow
        self._chosen = choose_store(storage)
        self._calls: ContextVar[Charges | None] = ContextVar("tidegate", default=None)
        self._lock = threading.Lock()
        self._names: Counter[str] = Counter()
        self._named: dict[str, list[Limit]] = {}
        self._declared: WeakKeyDictionary[object, list[tuple[str, Limit]]] = WeakKeyDictionary()

        if isinstance(default_limits, str) or callable(default_limits):
            default_limits = [default_limits]
        rules: list[RuleSource] = list(default_limits or ())
        if texts := [rule for rule in rules if isinstance(rule, str)]:
            rules = ["; ".join(texts), *(rule for rule in rules if not isinstance(rule, str))]
        self._defaults = tuple(
            Limit(self._spec(rule, {"name": self._unique("default")}), "", isinstance(rule, str))
            for rule in rules
        )
        self._named["default"] = list(self._defaults)

    def limit(self, rule: RuleSource, **options: Unpack[Options]) -> Callable[[F], F]:
        """Limit a function or method, sync or async. Stacked limits are all or nothing.

        The rule, `key_func`, `cost` and `exempt_when` may be functions, sync or async, of the
        request or of a plain function's arguments. A rule of None is no limit.

        algorithm: for the limits in the rule that name none.
        block: wait for a turn instead of being denied.
        timeout: the longest wait, with `block` or in a leaky bucket's queue.
        name: limits with the same name, algorithm and window share their state.
        shadow: log what would be denied, and let it through.
        failures: count only the responses that have these statuses, such as [401] or ["4xx"].
        only_failures: refund a call that succeeds. A function says which outcomes are failures.
        methods: the HTTP methods to which the limit applies.
        on_failure: "local", "allow" or "deny" while the store is out of reach, for this limit.
        show_keys: True lets the store show denied keys as they are, and False hides even addresses.
        """
        return self._decorator(self._spec(rule, options))

    async def settle(self, cost: int, name: str | None = None) -> AcquireResult | None:
        """Give the present call's true cost, so that the difference is charged or refunded.

        It is for the limits of that `name`, or else for those that were given a `cost`, or else
        for all but the default limits. It also works from inside a streamed response. The result
        has those limits as they now stand, and is None if none of them charged the call.
        """
        return await self._settle(cost, name, ASYNC)

    def settle_sync(self, cost: int, name: str | None = None) -> AcquireResult | None:
        return run_sync(self._settle(cost, name, SYNC))

    async def _settle(self, cost: int, name: str | None, runner: Runner) -> AcquireResult | None:
        call: Charges | None = self._present_call("settle")
        while call and name is not None and all(each.spec.name != name for each in call.limits):
            call = call.outer
        if call is None:
            raise ValueError(f"the present call has no limit named {name!r}")
        if name is None:
            own = [limit for limit in call.limits if limit not in self._defaults] or call.limits
            limits = [limit for limit in own if limit.spec.has_cost] or own
        else:
            limits = [limit for limit in call.limits if limit.spec.name == name]
        return await call.set_cost(limits, cost, runner)

    def succeeded(self) -> None:
        """Say that the present attempt was a success, whatever its outcome looks like."""
        self._present_attempt("succeeded").has_failed = False

    def failed(self) -> None:
        """Say that the present attempt was a failure, whatever its outcome looks like."""
        self._present_attempt("failed").has_failed = True

    def _present_call(self, purpose: str) -> Charges:
        if (call := self._find_call()) is None:
            raise SetupError(
                f"{purpose} must be called from inside a call that this limiter limits"
            )
        return call

    def _present_attempt(self, purpose: str) -> Charges:
        """The innermost call that counts failures, or else the outermost."""
        call = self._present_call(purpose)
        while call.outer and (call.awaits_response or not call.counts_failures):
            call = call.outer
        return call

    def _find_call(self) -> Charges | None:
        return self._calls.get()

    async def peek(
        self, target: object, key: Any = None, *, rule: str | None = None
    ) -> AcquireResult:
        """Report a key's allowance on a decorated function, or under a limit's `name`.

        "default" names the default limits. `rule` stands in for a rule that is a function.
        """
        return await perform(PEEK, self._items(target, key, rule))

    def peek_sync(
        self, target: object, key: Any = None, *, rule: str | None = None
    ) -> AcquireResult:
        return perform_sync(PEEK, self._items(target, key, rule))

    async def reset(self, target: object, key: Any = None, *, rule: str | None = None) -> None:
        """Give a key its whole allowance back. The arguments are those of `peek`."""
        for algorithm, state_key, _ in self._items(target, key, rule):
            await algorithm.reset(state_key)

    def reset_sync(self, target: object, key: Any = None, *, rule: str | None = None) -> None:
        for algorithm, state_key, _ in self._items(target, key, rule):
            algorithm.reset_sync(state_key)

    async def reset_all(self) -> None:
        """Make every key as new. It is an error on any store but a default or memory one."""
        self.reset_all_sync()

    def reset_all_sync(self) -> None:
        self._current_rules().clear()

    @property
    def storage(self) -> Storage:
        """That of the app which is serving this request, or else of the one last in use."""
        return self._current_rules().storage

    @abstractmethod
    def _guard(self, function: Function, limits: tuple[Limit, ...]) -> Function:
        """A function that calls `function` once the limits allow it."""

    def _spec(self, rule: RuleSource, options: Options) -> LimitSpec:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"a limit has no option {unknown[0]!r}; the options are {known}")
        spec = LimitSpec(rule, **(self._inherited | options), has_cost="cost" in options)
        spec.shadow |= self._shadow
        spec.ipv6_prefix = self._ipv6_prefix
        # A test runner may yet start, and then the first use of the rule decides.
        if self._chosen is None and "unittest" not in sys.modules:
            check_store_lasts(spec.rule, spec.kinds)
        if spec.name:
            named = self._named.setdefault(spec.name, [])
            if all(limit.spec != spec for limit in named):
                named.append(Limit(spec))
        return spec

    def _decorator(self, spec: LimitSpec) -> Callable[[F], F]:
        def decorate(target: F) -> F:
            return cast(F, self._decorate(target, spec))

        return decorate

    def _decorate(self, target: Any, spec: LimitSpec) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(self._decorate(target.__func__, spec))
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"@limiter.limit(RULE) takes a function or method, not {target!r}")
        return self._wrap(target, spec, self._name_for(target))

    def _name_for(self, function: Function) -> str:
        return name_of(function)

    def _wrap(self, function: Function, spec: LimitSpec, name: str) -> Function:
        limits: tuple[Limit, ...] = (self._limit_for(function, spec, name),)
        # Stacked decorators become one wrapper, so that they are one call to the store.
        if mark := mark_of(function, self):
            limits = tuple(dict.fromkeys(limits + mark.limits))
        inner = mark.inner if mark else function
        wrapper = self._guard(inner, limits)
        own = dict(vars(wrapper))
        functools.update_wrapper(wrapper, function)
        vars(wrapper).update(own, __wrapped__=inner)
        setattr(wrapper, MARK, Mark(wrapper, self, limits, inner))
        return wrapper

    def _limit_for(self, function: Function, spec: LimitSpec, name: str) -> Limit:
        """The same spec on the same function is the same limit, however often it is applied.

        Django's `method_decorator`, for one, applies its decorator again for every request.
        """
        with self._lock:
            try:
                declared = self._declared.setdefault([*layers(function)][-1], [])
            except TypeError:  # a callable object that cannot be hashed or weakly referenced
                declared = []
            for declared_as, limit in declared:
                if declared_as == name and limit.spec == spec:
                    return limit
            # Another limiter's decorator beneath has given the same function the same names.
            taken = {limit.name for limit in limits_on(function, None)}
            while (place := "" if spec.name else self._unique(name)) in taken:
                pass
            limit = Limit(spec, place)
            declared.append((name, limit))
            return limit

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}#{self._names[name]}"

    def _limits_of(self, target: object) -> tuple[Limit, ...]:
        return limits_on(target, self)

    def _limits_named(self, target: object) -> list[Limit]:
        declared = (limit for each in list(self._declared.values()) for _, limit in each)
        if isinstance(target, str):
            limits = self._named.get(target) or [each for each in declared if each.name == target]
        else:
            limits = list(self._limits_of(target))
        if not limits:
            raise ValueError(f"{target!r} has no limit of this limiter")
        return limits

    def _items(self, target: object, key: Any, rule: str | None) -> list[Item]:
        limits, rules = self._limits_named(target), self._current_rules()
        items: dict[object, Item] = {}
        for limit in [limit for limit in limits if not limit.spec.shadow] or limits:
            spec = limit.spec
            text = spec.rule if isinstance(spec.rule, str) else rule
            if text is None:
                raise TypeError(f"the rule of {limit.name} is a function: say which with rule=")
            if key is None and spec.key_func:
                raise TypeError(f"{limit.name} has a key_func: say which key")
            state = rules.get(limit, text), self._state_key(limit, key)
            items[state] = (*state, spec.cost if isinstance(spec.cost, int) else 1)
        return list(items.values())
