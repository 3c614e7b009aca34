"""What Flask's and Django's requests and responses have in common."""

from collections.abc import Mapping
from typing import Any

from tidegate.adapters.context import RequestContext


class EnvironContext(RequestContext):
    __slots__ = ("environ", "limiter")

    environ: Mapping[str, Any]

    def header(self, name: str) -> str | None:
        variable = name.upper().replace("-", "_")
        value: str | None = self.environ.get(
            variable if variable.startswith("CONTENT_") else f"HTTP_{variable}"
        )
        return value

    def direct_peer(self) -> str | None:
        environ = self.environ
        host: str | None = environ.get("REMOTE_ADDR")
        for name in self.settings.clients.wsgi_names:
            if name in environ:
                return None
        return None if host == "0.0.0.0" else host  # how uWSGI spells a Unix socket
