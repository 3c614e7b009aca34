"""What Flask's and Django's requests and responses have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

from tidegate.adapters.context import RequestContext


class EnvironContext(RequestContext):
    environ: Mapping[str, Any]

    def header(self, name: str) -> str | None:
        variable = name.upper().replace("-", "_")
        value: str | None = self.environ.get(
            variable if variable.startswith("CONTENT_") else f"HTTP_{variable}"
        )
        return value

    def header_names(self) -> Iterable[str]:
        return self.environ

    def headers_to_add(self, present: Iterable[str]) -> list[tuple[str, str]]:
        """Those of the limits that a response lacks. The frameworks' own searches are slow."""
        if (result := self.report()) is None:
            return []
        taken = set(map(str.lower, present))
        return [pair for pair in result.headers.items() if pair[0].lower() not in taken]
