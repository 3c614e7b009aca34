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

    def add_headers(self, response: Any) -> None:
        if (result := self.report()) is not None:
            for name, value in result.headers.items():
                response.headers.setdefault(name, value)
