"""The limiter for plain functions and methods."""

import inspect
from collections.abc import Awaitable, Iterable
from functools import partial
from typing import Never

from tidegate._native import BY_ADDRESS
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.runners import ASYNC, SYNC, Runner
from tidegate.core.storage import Storage
from tidegate.core.types import Charge, Key
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.charges import Charges, fitted
from tidegate.limiter.default_store import next_app
from tidegate.limiter.guards import (
    Guard,
    Present,
    guard_async_generator,
    guard_coroutine,
    guard_function,
    guard_generator,
)
from tidegate.limiter.observers import OnDecision
from tidegate.limiter.options import Computed, Limit, LimitSpec, Options, RuleSource
from tidegate.limiter.stores import Rules
from tidegate.limiter.wrapping import Args, Function, Kwargs, is_async, limits_on


class Limiter(BaseLimiter):
    """Limits calls. A denied call raises RateLimitExceeded and does not run.

    All calls of a function share one key unless `key_func` derives one from the arguments.
    `default_limits` is one more allowance, which all the decorated functions share. With no
    `storage`, state is shared by this user's processes that run the same code in the same place.
    """

    def __init__(
        self,
        *app: Never,
        storage: Storage | str | None = None,
        default_limits: RuleSource | Iterable[RuleSource] = (),
        key_func: Computed[Key | None] | None = None,
        algorithm: AlgorithmType | str = AlgorithmType.TOKEN_BUCKET,
        shadow: bool = False,
        show_keys: bool | None = None,
        on_decision: OnDecision | None = None,
    ) -> None:
        if app:
            raise TypeError(
                "tidegate.Limiter is for plain functions, and takes only keywords: for an app, "
                "import Limiter from tidegate.adapters.fastapi, .starlette, .flask or .django"
            )
        super().__init__(
            storage, default_limits, key_func, algorithm, shadow, show_keys, on_decision
        )
        self._rules = Rules(self._chosen, next_app(), self._observers)

    def _current_rules(self) -> Rules:
        return self._rules

    def _state_key(self, limit: Limit, key: Key | None) -> Key:
        return "" if key is None else fitted(key)

    def _spec(self, rule: RuleSource, options: Options) -> LimitSpec:
        for option in options.keys() & {"methods", "failures"}:
            raise TypeError(f"{option} is for endpoints: use a Limiter from tidegate.adapters")
        return super()._spec(rule, options)

    def _guard(self, function: Function, limits: tuple[Limit, ...]) -> Function:
        beneath = limits_on(function, self)
        names_beneath = frozenset(limit.state_name for limit in beneath)
        if not beneath:
            limits += self._defaults
        for limit in limits:
            limit.spec.check_functions(_required_parameters(function), exact=False)
        # What is the same for every call stands on a class, so that a call sets nothing.
        shared = {"rules": self._rules, "limits": limits, "names_beneath": names_beneath}
        guard = partial(_make_guard, type("Call", (Charges,), shared), self._calls)

        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            if any(limit.spec.only_failures for limit in limits):
                raise TypeError("only_failures cannot judge a generator, which has no one outcome")
            if inspect.isgeneratorfunction(function):
                return guard_generator(function, guard(SYNC, follows_streams=True))
            return guard_async_generator(function, guard(ASYNC))
        if is_async(function):
            return guard_coroutine(function, guard(ASYNC))
        return guard_function(function, guard(SYNC))


def _make_guard(
    kind: type[Charges], present: Present, runner: Runner, follows_streams: bool = False
) -> Guard:
    """Limits that differ from call to call only in one key leave their charges with the guard."""
    rules, limits = kind.rules, kind.limits
    key_func = next(filter(None, (limit.spec.key_func for limit in limits)), None)
    blocks = any(limit.spec.block for limit in limits)
    is_regular = all(
        limit.varies_only_in_key and limit.spec.key_func in (None, key_func) for limit in limits
    )

    def new_call() -> Charges:
        call = kind()
        call.outer = present.get()
        return call

    def admit(args: Args, kwargs: Kwargs, runner: Runner) -> object:
        if is_regular and not rules.observers.any:
            flags = 0 if key_func else BY_ADDRESS
            guard.charges = tuple(
                rules.charge_for(limit, None if limit.spec.key_func else "", flags)
                for limit in limits
            )
            rules.observers.bypassing.add(guard)
            return guard.admit(args, kwargs)
        call = new_call()
        rest = call.charge(limits, runner, args, kwargs, call)
        return call if rest is None else call.finish_charging(rest, runner)

    def finish(call: Charges, runner: Runner) -> Awaitable[Charges]:
        if call.is_denied:  # by a local store, which has no steps left to take
            raise call.deny(call.result())
        call.may_wait = blocks
        return call.finish_charging(call.decide_last(len(limits), runner, call), runner)

    async def admit_by_key(charges: tuple[Charge, ...], given: object, runner: Runner) -> Charges:
        key, call = await runner.call(lambda: given, (), {}), new_call()
        call.add(charges, "" if key is None else fitted(key))
        call.loop = runner.loop() if blocks else None
        return await finish(call, runner) if call.advance() else call

    guard = Guard(admit, present, runner, follows_streams)
    guard.kind, guard.key_func, guard.get_loop = kind, key_func, runner.loop if blocks else None
    guard.finish, guard.admit_by_key = finish, admit_by_key
    return guard


def _required_parameters(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:
        return []
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p.name for p in parameters if p.default is p.empty and p.kind not in variable]
