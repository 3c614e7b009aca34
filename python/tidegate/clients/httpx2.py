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

    _library, _stream, _plain = httpx2, _SyncStream, httpx2.HTTPTransport


class AsyncPacedTransport(transports.AsyncPaced, httpx2.AsyncBaseTransport):
    """For `httpx2.AsyncClient(transport=...)`. Its own `transport` does the sending."""

    _library, _stream, _plain = httpx2, _AsyncStream, httpx2.AsyncHTTPTransport
