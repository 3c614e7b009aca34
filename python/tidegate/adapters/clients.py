"""Who sent a request, going by its connection and by what trusted proxies say."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from tidegate._native import Networks, address_key, find_client

PROXY_FIX = "werkzeug.proxy_fix.orig"
"""Where ProxyFix keeps what it has replaced in an environ."""

_FORWARDED_FOR = "x-forwarded-for"
_OTHER_HEADERS = ("x-real-ip", "cf-connecting-ip", "forwarded")
_LOOPBACK = Networks(["127.0.0.0/8", "::1"])
# A comma or a parameter of the Forwarded header, backwards.
_REVERSED_TOKEN = re.compile(r',|(?:"(?:"\\|[^"])*+"|[^,;"])++')


Peer: TypeAlias = tuple[str | None, object, object]
"""The address and port that the server gives, and the port or path that took the connection."""


def peer_in_scope(scope: Mapping[str, Any]) -> Peer:
    host, port = scope.get("client") or (None, None)
    path, number = scope.get("server") or (None, None)
    return host, port, number or path


def peer_in_environ(environ: Mapping[str, Any]) -> Peer:
    host, port = environ.get("REMOTE_ADDR"), environ.get("REMOTE_PORT")
    # A server that gives the client's port may be passing on those of a web server in front.
    listener = None if port else environ.get("SERVER_PORT")
    host = None if host == "0.0.0.0" else host  # how uWSGI spells a Unix socket
    return host, port, environ.get("SERVER_NAME") if listener == "0" else listener


def ranges(texts: Iterable[str]) -> Networks:
    return Networks([texts] if isinstance(texts, str) else texts)


class Clients:
    def __init__(
        self, proxies: Iterable[str] | int | None, header: str | None, ipv6_prefix: int
    ) -> None:
        self.proxies = proxies if proxies is None or isinstance(proxies, int) else ranges(proxies)
        self.ipv6_prefix = ipv6_prefix
        find_client(None, None, self.proxies, ipv6_prefix)  # a bad setting fails here
        if header is not None and not re.fullmatch("[A-Za-z0-9-]+", str(header)):
            raise ValueError(f"client_header must be a name such as 'X-Real-IP', not {header!r}")
        self.header = (header or _FORWARDED_FOR).lower()
        names = {self.header, _FORWARDED_FOR, *_OTHER_HEADERS}
        self.asgi_names = frozenset(name.encode() for name in names)
        """Those of the headers that proxies set."""
        self.wsgi_names = (PROXY_FIX, *(f"HTTP_{each.upper().replace('-', '_')}" for each in names))
        self.is_unset = proxies is None and header is None
        self._warned = False

    def key_of(self, address: object) -> str:
        return address_key(str(address), self.ipv6_prefix)

    def find(self, peer: Peer, header: Callable[[str], str | None]) -> tuple[str, str]:
        """The client's address, and its key."""
        hops = forwarded_for = header(_FORWARDED_FOR)
        host = None if forwarded_for and self._is_rewritten(peer, forwarded_for) else peer[0]
        if self.header != _FORWARDED_FOR:
            hops = header(self.header) or (None if host else forwarded_for)
            if self.header == "forwarded" and hops is not forwarded_for:
                hops = _read_forwarded(hops or "")
        client = find_client(host, hops, self.proxies, self.ipv6_prefix)
        if not self._warned and hops != client[0]:
            self._look_for_proxy(client[0], hops, header)
        return client

    def _look_for_proxy(
        self, address: str, hops: str | None, header: Callable[[str], str | None]
    ) -> None:
        if hops:
            first = find_client(None, hops.partition(",")[0], None, 64)[0]
            if self.proxies is None and first != address:
                self._warn(address, self.header, "list it in trusted_proxies")
            return
        for name in _OTHER_HEADERS:
            if (value := header(name)) and address not in value:
                self._warn(address, name, f"set client_header={name!r} and trusted_proxies")

    def _warn(self, address: str, name: str, remedy: str) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("tidegate").warning(
                "%r names another client in the %s header, which is not believed. If it is your "
                "proxy, all its clients share one allowance: %s",
                *(address, name, remedy),
            )

    def _is_rewritten(self, peer: Peer, forwarded_for: str) -> bool:
        """Whether the server has replaced a proxy's address with an entry of the header.

        Taken for the connection's address, that entry would pass for one more proxy if it is
        private, and would be the client's own invention if the server took it from the left.
        """
        host, port, _ = peer
        if not host or host not in forwarded_for:
            return False
        if port == 0:  # from which no connection comes
            return True
        entries = [entry.strip() for entry in forwarded_for.split(",")]
        last = next((entry for entry in reversed(entries) if entry not in _LOOPBACK), "")
        # A direct client may name itself last too, which changes nothing if that is what is read.
        if self.header == _FORWARDED_FOR and last in (host, f"{host}:{port}", f"[{host}]:{port}"):
            return True
        return _came_from_elsewhere(peer)


def _came_from_elsewhere(peer: Peer) -> bool:
    """A direct client can send the same header, so only the process's own sockets can tell."""
    host, port, listener = map(str, peer)
    found = False
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            # This type keeps the socket's blocking mode from being set.
            kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
            sock = socket.socket(socket.AF_INET6, kind, 0, descriptor)
            try:
                near, far = sock.getsockname(), sock.getpeername()
            finally:
                sock.detach()
            if not isinstance(far, tuple):
                found |= near == listener
            elif str(far[0]).removeprefix("::ffff:") == host.removeprefix("::ffff:"):
                return False
            else:
                found |= str(near[1]) == listener or str(far[1]) == port
    return found


def _read_forwarded(text: str) -> str:
    """As X-Forwarded-For. It is read backwards, so a client's open quote cannot hide the rest."""
    hops = ["unknown"]
    for token in _REVERSED_TOKEN.findall(text[::-1]):
        name, _, value = token[::-1].strip().partition("=")
        if name == ",":
            hops.append("unknown")
        elif name.lower() == "for":
            hops[-1] = value.strip('"')
    return ",".join(reversed(hops))
