"""Finding a limit that stands above the route decorator, and so is not what was routed."""

import inspect
from collections.abc import Iterable
from types import CodeType, FrameType
from weakref import WeakSet

from tidegate.core.errors import SetupError
from tidegate.limiter.wrapping import layers, name_of

_LINES = "_tidegate_lines"


class Placements:
    def __init__(self) -> None:
        self._beneath: WeakSet[object] = WeakSet()
        # Where limits are written among a function's decorators. That holds even past a decorator
        # which hides what it wraps. The entry keeps the code's identity in use.
        self._written: dict[int, tuple[CodeType, set[int]]] = {}

    def note(self, function: object, wrapper: object, frame: FrameType) -> None:
        """The code in `frame` has applied a limit to `function`."""
        self._beneath.update(filter(inspect.isfunction, layers(function)))
        line = frame.f_lineno
        setattr(wrapper, _LINES, {*getattr(function, _LINES, ()), line})
        # A function's code begins at its first decorator.
        begun = [
            c for c in frame.f_code.co_consts if inspect.iscode(c) and c.co_firstlineno <= line
        ]
        if code := max(begun, key=lambda each: each.co_firstlineno, default=None):
            body = [n for *_, n in code.co_lines() if n and n > code.co_firstlineno]
            if line < min(body, default=0):
                self._written.setdefault(id(code), (code, set()))[1].add(line)

    def check(self, endpoints: Iterable[object]) -> None:
        for endpoint in filter(inspect.isfunction, endpoints):
            stack = list(layers(endpoint))
            _, lines = self._written.get(id(getattr(stack[-1], "__code__", None)), (None, set()))
            missing = lines.difference(*(getattr(layer, _LINES, ()) for layer in stack))
            if missing or endpoint in self._beneath:
                raise SetupError(
                    f"{name_of(endpoint)} is routed without its limit: "
                    "put @limiter.limit(...) below the route decorator"
                )
