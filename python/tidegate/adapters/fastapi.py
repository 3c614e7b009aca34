"""Limits for FastAPI apps."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Unpack, get_args, get_origin

from fastapi import Depends, routing
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute

from tidegate.adapters import require
from tidegate.adapters.web import WebLimiter, check_route_quota
from tidegate.core.errors import RateLimitExceeded
from tidegate.limiter.charges import Charges
from tidegate.limiter.options import Limit, Options, RuleSource
from tidegate.limiter.wrapping import Function, is_async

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
        last = self._last_parameter(function, signature, late) if late else None
        wrapper = super()._guard(function, limits, added=last.name if last else "")
        if last:
            parameters = sorted([*signature.parameters.values(), last], key=lambda each: each.kind)
            signature = signature.replace(parameters=parameters)
        vars(wrapper)["__signature__"] = signature
        return wrapper

    def _last_parameter(
        self, function: Function, signature: inspect.Signature, late: tuple[Limit, ...]
    ) -> inspect.Parameter | None:
        """Functions of the request need the one that has read the body, which FastAPI must give."""
        last = partial(
            inspect.Parameter,
            f"_tidegate_{len(signature.parameters)}",
            inspect.Parameter.KEYWORD_ONLY,
        )
        kinds = [_plain(each.annotation) for each in signature.parameters.values()]
        if not is_async(function) or any(isinstance(kind, str) for kind in kinds):
            return last(default=Depends(self._dependency_for(late)))
        # FastAPI gives it to only one parameter of each kind.
        has_own = any(isinstance(kind, type) and issubclass(kind, HTTPConnection) for kind in kinds)
        return None if has_own else last(annotation=HTTPConnection)

    def _dependency_for(self, late: tuple[Limit, ...]) -> Function:
        """It runs in the event loop and before the response, even if the endpoint does not.

        FastAPI takes longer over a dependency than a limit does, so a coroutine goes without.
        """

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

        return charge

    def _flatten(self, routes: Sequence[BaseRoute]) -> Iterable[BaseRoute]:
        # Releases without this function copy an included router's routes into the app's own list.
        if not hasattr(routing, "iter_route_contexts"):
            return routes
        # An included API route handles its own requests. Any other has a copy that does.
        return [
            context.matches.__self__ if hasattr(context, "handle") else context.original_route
            for context in routing.iter_route_contexts(routes)
        ]


def _plain(annotation: object) -> object:
    annotation = getattr(annotation, "__value__", annotation)  # of a `type` statement
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _signature(function: Function) -> inspect.Signature:
    """Older releases of FastAPI would look up quoted annotations in the wrapper's module."""
    try:
        return inspect.signature(function, eval_str=True)
    except Exception:  # such as a name that is imported only for the type checker
        return inspect.signature(function)
