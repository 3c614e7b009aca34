"""Wrapping a function so that it stays the kind it was, and finding limits through wrappers."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tidegate.limiter.options import Limit

Function: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]

MARK = "_tidegate_mark"


class Mark(NamedTuple):
    """Left on a wrapper. It names the wrapper, as `functools.wraps` copies it to others."""

    wrapper: Function
    limiter: object
    limits: tuple[Limit, ...]
    inner: Function


def mark_of(function: object, limiter: object) -> Mark | None:
    """A `limiter` of None stands for any."""
    mark = getattr(function, MARK, None)
    if isinstance(mark, Mark) and mark.wrapper is function and limiter in (None, mark.limiter):
        return mark
    return None


def layers(function: Any) -> Iterator[Any]:
    """The function, and each one beneath it."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        yield function
        if inspect.ismethod(function):
            function = function.__func__
        elif isinstance(function, functools.partial):
            function = function.func
        else:
            function = getattr(function, "__wrapped__", None)


def limits_on(function: object, limiter: object) -> tuple[Limit, ...]:
    marks = (mark_of(layer, limiter) for layer in layers(function))
    return tuple(limit for mark in marks if mark for limit in mark.limits)


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def name_of(thing: Any) -> str:
    """Such as "shop.views.login": the same in every process that runs the same code."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    if not hasattr(thing, "__qualname__"):
        thing = type(thing)
    path = thing.__qualname__.replace("<locals>.", "")
    if path.rpartition(".")[2] != thing.__name__:
        path = thing.__name__  # a generated function or class that was renamed
    module = "__main__" if thing.__module__ == "__mp_main__" else thing.__module__
    return f"{module}.{path}"
