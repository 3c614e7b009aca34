"""What the calls take."""

from datetime import timedelta
from typing import Any, TypeAlias
from uuid import UUID

Key: TypeAlias = str | bytes | int | UUID
Duration: TypeAlias = float | timedelta
Item: TypeAlias = tuple[Any, Key, int]
"""An algorithm, a key and a cost."""
