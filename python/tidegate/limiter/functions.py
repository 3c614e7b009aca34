"""The limiter for plain functions and methods."""

import inspect
from collections.abc import Iterable
from typing import Any, Never

from tidegate.core.algorithms import AlgorithmType
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import ASYNC, SYNC, Runner, run_sync
from tidegate.core.storage import Storage
from tidegate.core.types import Key
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.charges import Charges, fitted
from tidegate.limiter.default_store import next_app
from tidegate.limiter.observers import OnDecision
from tidegate.limiter.stores import Rules
from tidegate.limiter.streams import guard_async_generator, guard_generator, within
from tidegate.limiter.terms import Computed, Limit, Options, RuleSource, Terms
from tidegate.limiter.wrapping import (
    Args,
    Function,
    Kwargs,
    is_async,
    limits_on,
)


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

    def _terms(self, rule: RuleSource, options: Options) -> Terms:
        for option in options.keys() & {"methods", "failures"}:
            raise TypeError(f"{option} is for endpoints: use a Limiter from tidegate.adapters")
        return super()._terms(rule, options)

    def _guard(self, function: Function, limits: tuple[Limit, ...]) -> Function:
        beneath = limits_on(function, self)
        names_beneath = {limit.policy for limit in beneath}
        forgives = any(limit.terms.only_failures for limit in limits)
        if not beneath:
            limits += self._defaults
        for limit in limits:
            limit.terms.check_functions(_required_parameters(function), exact=False)

        present, rules = self._calls, self._rules

        def begin() -> Charges:
            call = Charges()
            call.rules, call.limits, call.outer = rules, limits, present.get()
            return call

        async def fail(call: Charges, error: BaseException, runner: Runner) -> None:
            # A limit of the same stack may have denied it, with some other decorator in between.
            denied = error.result.limits if isinstance(error, RateLimitExceeded) else ()
            if any(figures.name in names_beneath for figures in denied):
                call.refund()
            await call.end_call(runner, None, error)

        async def admit(args: Args, kwargs: Kwargs, runner: Runner = ASYNC) -> Charges:
            call = begin()
            await call.charge_apart(limits, runner, args, kwargs, call)
            return call

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            call = begin()
            try:
                if rest := call.charge(limits, ASYNC, args, kwargs, call):
                    await rest
                value = await within(function(*args, **kwargs), call, present)
            except BaseException as error:
                await fail(call, error, ASYNC)
                raise
            if forgives or call.holds_permits:
                await call.end_call(ASYNC, value, None)
            return value

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = begin()
            token = present.set(call)
            try:
                if rest := call.charge(limits, SYNC, args, kwargs, call):
                    run_sync(rest)
                value = function(*args, **kwargs)
            except BaseException as error:
                run_sync(fail(call, error, SYNC))
                raise
            finally:
                present.reset(token)
            if forgives or call.holds_permits:
                run_sync(call.end_call(SYNC, value, None))
            return value

        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            if forgives:
                raise TypeError("only_failures cannot judge a generator, which has no one outcome")
            if inspect.isgeneratorfunction(function):
                return guard_generator(function, lambda a, k: run_sync(admit(a, k, SYNC)), present)
            return guard_async_generator(function, admit, present)
        return async_wrapper if is_async(function) else wrapper


def _required_parameters(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:
        return []
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p.name for p in parameters if p.default is p.empty and p.kind not in variable]
