"""Transports for httpx that keep within a provider's limits."""

import httpx

from tidegate.clients import transports

__all__ = ["AsyncPacedTransport", "PacedTransport"]


class _SyncStream(transports.SyncStream, httpx.SyncByteStream):
    pass


class _AsyncStream(transports.AsyncStream, httpx.AsyncByteStream):
    pass


class PacedTransport(transports.Paced, httpx.BaseTransport):
    """For `httpx.Client(transport=...)`. Its own `transport` does the sending."""

    _library, _stream = httpx, _SyncStream
    _client, _plain = httpx.Client, httpx.HTTPTransport


class AsyncPacedTransport(transports.AsyncPaced, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient(transport=...)`. Its own `transport` does the sending."""

    _library, _stream = httpx, _AsyncStream
    _client, _plain = httpx.AsyncClient, httpx.AsyncHTTPTransport
