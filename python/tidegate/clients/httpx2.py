"""Transports for httpx2 that keep within a provider's limits."""

import httpx2

from tidegate.clients import transports

__all__ = ["AsyncPacedTransport", "PacedTransport"]


class _SyncStream(transports.SyncStream, httpx2.SyncByteStream):
    pass


class _AsyncStream(transports.AsyncStream, httpx2.AsyncByteStream):
    pass


class PacedTransport(transports.Paced, httpx2.BaseTransport):
    """For `httpx2.Client(transport=...)`. Its own `transport` does the sending."""

    _library, _stream = httpx2, _SyncStream
    _client, _plain = httpx2.Client, httpx2.HTTPTransport


class AsyncPacedTransport(transports.AsyncPaced, httpx2.AsyncBaseTransport):
    """For `httpx2.AsyncClient(transport=...)`. Its own `transport` does the sending."""

    _library, _stream = httpx2, _AsyncStream
    _client, _plain = httpx2.AsyncClient, httpx2.AsyncHTTPTransport
