"""Undoing a server's own reading of X-Forwarded-For, so that the header is read only once."""

from __future__ import annotations

import gc
import sys

from tidegate.core.addresses import Networks

_LOOPBACK = Networks(["127.0.0.0/8", "::1"])


class Peers:
    """uvicorn and others replace a proxy's address with an entry of the header it sent.

    Taken for the connection's address, that entry would pass for one more proxy if it is private,
    and would be the client's own invention if the server took it from the left.
    """

    def __init__(self) -> None:
        self._reads_from_left: bool | None = None

    def is_rewritten(self, host: str, port: object, forwarded_for: str) -> bool:
        if forwarded_for == host:  # one proxy, as is usual
            return True
        entries = [entry.strip() for entry in forwarded_for.split(",")]
        spellings = (host, f"[{host}]", f"{host}:{port}", f"[{host}]:{port}")
        # A direct client may name itself last too, which changes nothing: it is read first.
        if next((entry for entry in reversed(entries) if entry not in _LOOPBACK), "") in spellings:
            return True
        # No connection comes from port 0.
        if port in (0, "0") and any(entry in spellings for entry in entries):
            return True
        # A direct client can send this very header, so only the server's settings can tell.
        return host in entries[0] and self._uvicorn_reads_from_left()

    def _uvicorn_reads_from_left(self) -> bool:
        """Whether it runs with --forwarded-allow-ips='*'. ASGI gives an app no way to ask."""
        if self._reads_from_left is None:
            module = sys.modules.get("uvicorn.middleware.proxy_headers")
            self._reads_from_left = module is not None and any(
                type(each) is module.ProxyHeadersMiddleware
                and getattr(each.trusted_hosts, "always_trust", False)
                for each in gc.get_referrers(module.ProxyHeadersMiddleware)
            )
        return self._reads_from_left
