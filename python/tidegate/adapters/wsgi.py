"""What Flask's and Django's requests and responses have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tidegate.adapters.visit import Connection, Visit
from tidegate.limiter.runners import Runner


def connection_in(environ: Mapping[str, Any]) -> Connection:
    peer = environ.get("REMOTE_ADDR")
    return (
        None if peer == "0.0.0.0" else peer,  # how uWSGI spells a Unix socket
        environ.get("REMOTE_PORT"),
        environ.get("HTTP_X_FORWARDED_FOR"),
    )


async def add_headers(visit: Visit, response: Any, runner: Runner) -> None:
    result = await visit.report(runner)
    if result is not None:
        for name, value in result.headers.items():
            response.headers.setdefault(name, value)
