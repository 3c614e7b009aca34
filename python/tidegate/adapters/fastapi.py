"""Limits for FastAPI apps."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Unpack

from fastapi import Depends, routing
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute

from tidegate.adapters import require
from tidegate.adapters.web import WebLimiter, check_route_quota
from tidegate.core.errors import RateLimitExceeded
from tidegate.limiter.charges import Charges
from tidegate.limiter.options import Limit, Options, RuleSource
from tidegate.limiter.wrapping import Function

__all__ = ["Limiter", "RateLimitExceeded"]

require("fastapi", 0, 91)

from tidegate.adapters import starlette  # noqa: E402 - FastAPI is what chooses Starlette's version


class Limiter(starlette.Limiter):
    __doc__ = WebLimiter.__doc__

    def dependency(
        self, rule: RuleSource, **options: Unpack[Options]
    ) -> Callable[[HTTPConnection], Awaitable[None]]:
        """A limit to pass to `Depends`, with the options of `limit`.

        Each route that it serves has its own state, unless it has a `name`.
        """
        spec = check_route_quota(self._spec(rule, options))

        async def charge(connection: HTTPConnection) -> None:
            await self._context().reach(self._limit_on_route(spec), self._async_runner, connection)

        return charge

    def _guard(self, function: Function, limits: tuple[Limit, ...], added: str = "") -> Function:
        late = tuple(limit for limit in limits if limit.late)
        signature = _signature(function)
        if not late:
            wrapper = super()._guard(function, limits)
            vars(wrapper)["__signature__"] = signature
            return wrapper

        # These are charged by a last dependency. It is given the request that has read the body,
        # it waits in the event loop even if the endpoint runs in a thread, and no decorator above
        # the limit can answer in its place.
        async def charge(connection: HTTPConnection) -> Exception | Charges | None:
            context = self._context()
            helper, unreached = self._helper_for(context, late, connection), context.unreached
            try:
                await context.reach(late, self._async_runner, connection, helper)
            except RateLimitExceeded:
                raise
            except Exception as error:
                # Dependencies run even for an invalid request, which deserves its 422.
                context.unreached = unreached
                return error
            context.prepaid += late
            if helper and helper.holds_permits:  # in case the function is not called after all
                context.helpers += (helper,)
            return helper

        name = f"_tidegate_{len(signature.parameters)}"
        last = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=Depends(charge))
        parameters = sorted([*signature.parameters.values(), last], key=lambda each: each.kind)
        wrapper = super()._guard(function, limits, added=name)
        vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
        return wrapper

    def _flatten(self, routes: Sequence[BaseRoute]) -> Iterable[BaseRoute]:
        # Releases without this function copy an included router's routes into the app's own list.
        if not hasattr(routing, "iter_route_contexts"):
            return routes
        # An included API route handles its own requests. Any other has a copy that does.
        return [
            context.matches.__self__ if hasattr(context, "handle") else context.original_route
            for context in routing.iter_route_contexts(routes)
        ]


def _signature(function: Function) -> inspect.Signature:
    """Older releases of FastAPI would look up quoted annotations in the wrapper's module."""
    try:
        return inspect.signature(function, eval_str=True)
    except Exception:  # such as a name that is imported only for the type checker
        return inspect.signature(function)
