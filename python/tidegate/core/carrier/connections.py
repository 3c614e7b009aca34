"""Making redis-py connections that never retry, and telling an exchange why one failed."""

from __future__ import annotations

import select
import socket
import ssl
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import redis.connection
from redis.exceptions import AuthenticationError, ResponseError

from tidegate._native import Exchange
from tidegate.core.carrier.settings import Address, Settings

NO_ANSWER = "no answer in time"
NO_CONNECTION = "no connection in time"


@cache
def _plain_parser(module: ModuleType) -> type:
    """redis-py's parser, but leaving each error as the server wrote it, code and all."""
    return type("Parser", (module.DefaultParser,), {"parse_error": staticmethod(ResponseError)})


@cache
def _tls_connection(module: ModuleType) -> type:
    """redis-py's connection, secured by its attribute `tls_context`."""
    base = module.Connection

    def connect(self: Any) -> ssl.SSLSocket:
        context: ssl.SSLContext = self.tls_context
        return context.wrap_socket(base._connect(self), server_hostname=self.host)

    def arguments(self: Any) -> dict[str, Any]:
        return {**base._connection_arguments(self), "ssl": self.tls_context}

    hook = (
        {"_connect": connect}
        if module is redis.connection
        else {"_connection_arguments": arguments}
    )
    return type("TlsConnection", (base,), hook)


def new_connection(
    module: ModuleType, settings: Settings, address: Address, socket_timeout: float | None
) -> Any:
    """`module` is redis.connection or redis.asyncio.connection. With TLS, this reads files."""
    host, port, _ = address
    access = settings.access(address)
    arguments = {
        **access.arguments,
        "protocol": 2,
        "parser_class": _plain_parser(module),
        "socket_connect_timeout": settings.connect_timeout,
        "socket_timeout": socket_timeout,
    }
    if port == 0:
        return module.UnixDomainSocketConnection(path=host, **arguments)
    arguments.update(host=host, port=port, socket_keepalive=True)
    if access.tls_context:
        connection = _tls_connection(module)(**arguments)
        connection.tls_context = access.tls_context()
        return connection
    if not access.tls:
        return module.Connection(**arguments)
    connection = module.SSLConnection(**arguments)
    if module is not redis.connection:
        connection.ssl_context.get()  # otherwise the files are read on the event loop
    return connection


def watch(sock: socket.socket) -> Callable[[], object]:
    """A function that is true if the socket is readable, which when idle means closed."""
    poller = select.poll()
    poller.register(sock.fileno(), select.POLLIN)
    return partial(poller.poll, 0)


def report_failure(exchange: Exchange, error: BaseException, tls: bool) -> None:
    if isinstance(error, ResponseError):  # AUTH or SELECT was refused
        exchange.reply(str(error))
        return
    mistake = _find_mistake(error, tls)
    reason = str(mistake or error) or type(error).__name__
    exchange.fail(mistake is not None, reason.encode("ascii", "replace").decode())


def _find_mistake(error: BaseException | None, tls: bool) -> BaseException | None:
    """The error, or one of its causes, that shows the settings to be wrong."""
    if error is None or isinstance(error, AuthenticationError):
        return error
    if isinstance(error, ssl.SSLError):
        hung_up = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
        return None if isinstance(error, hung_up) or "UNEXPECTED_EOF" in str(error) else error
    if tls and isinstance(error, FileNotFoundError | IsADirectoryError):
        return error  # a certificate's file
    return _find_mistake(error.__cause__ or error.__context__, tls)
