"""What the calls take."""

from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

Key: TypeAlias = str | bytes | int | UUID
Duration: TypeAlias = float | timedelta
Item: TypeAlias = tuple[Any, Key, int]
"""An algorithm, a key and a cost."""
Charge: TypeAlias = tuple[Any, Key | None, int, bytes, Any]
"""An item whose key may be None for the default, its `charge_options`, and its limit, if any."""


OnFailure: TypeAlias = Literal["local", "allow", "deny"]


class Description(NamedTuple):
    """The rest of tidegate_limiter_options, which mostly describes a named rule to operators."""

    title: str = ""
    key_kind: str = ""
    showing: int = 0
    ipv6_prefix: int = 0
    shadow: bool = False
    on_failure: OnFailure | None = None


def showing(show_keys: bool | None) -> int:
    if not isinstance(show_keys, bool | None):
        raise TypeError(f"show_keys must be True, False or None, not {show_keys!r}")
    return {None: 0, True: 1, False: 2}[show_keys]
