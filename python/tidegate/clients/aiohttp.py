"""A middleware for aiohttp's client that keeps within a provider's limits."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Unpack

import aiohttp

from tidegate.clients.call import Call
from tidegate.clients.pacer import LONGEST_REFUSAL, Options, Pacer, lowered
from tidegate.core.runners import ASYNC

__all__ = ["PacedMiddleware"]


class _Sending:
    response: aiohttp.ClientResponse
    previewed: bytes
    timeout: float | None = None  # aiohttp keeps its own, by cancelling the wait
    is_final = False

    def __init__(
        self, request: Any, body: bytes | None, handler: aiohttp.ClientHandlerType
    ) -> None:
        self.request, self._handler = request, handler
        self.body: bytes | str | None = body

    def request_fields(self) -> Mapping[str, str]:
        return lowered(self.request.headers)

    async def send(self) -> tuple[int, Mapping[str, str]]:
        self.response, self.previewed = await self._handler(self.request), b""
        return self.response.status, lowered(self.response.headers)

    def was_unsent(self, error: BaseException) -> bool:
        return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)

    def decoder(self) -> None:
        """aiohttp gives chunks that are already decoded."""

    async def preview(self) -> bytes:
        content = self.response.content
        while len(self.previewed) < LONGEST_REFUSAL and (chunk := await content.readany()):
            self.previewed += chunk
        return self.previewed

    async def discard(self) -> None:
        self.response.release()


class _Content:
    """Stands for the response's StreamReader, and finishes the call when that ends."""

    def __init__(self, reader: aiohttp.StreamReader, previewed: bytes, call: Call) -> None:
        self._reader, self._previewed, self._call = reader, previewed, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def _take_previewed(self, most: int = -1) -> bytes:
        taken = self._previewed if most < 0 else self._previewed[:most]
        self._previewed = self._previewed[len(taken) :]
        return taken

    async def _pass_on(self, chunk: bytes) -> bytes:
        self._call.feed(chunk)
        if self._reader.at_eof():
            await self._call.finish()
        return chunk

    def at_eof(self) -> bool:
        return not self._previewed and self._reader.at_eof()

    def read_nowait(self, n: int = -1) -> bytes:
        self._call.feed(chunk := self._take_previewed(n) or self._reader.read_nowait(n))
        return chunk

    async def read(self, n: int = -1) -> bytes:
        start = self._take_previewed(n)
        return (
            start if start and n >= 0 else start + await self._pass_on(await self._reader.read(n))
        )

    async def readany(self) -> bytes:
        return self._take_previewed() or await self._pass_on(await self._reader.readany())

    async def readexactly(self, n: int) -> bytes:
        start = self._take_previewed(n)
        return start + await self._pass_on(await self._reader.readexactly(n - len(start)))

    async def readchunk(self) -> tuple[bytes, bool]:
        if self._previewed:
            return self._take_previewed(), False
        chunk, is_end = await self._reader.readchunk()
        return await self._pass_on(chunk), is_end

    async def readuntil(self, separator: bytes = b"\n", **options: Any) -> bytes:
        if (at := self._previewed.find(separator)) >= 0:
            return self._take_previewed(at + len(separator))
        start = self._take_previewed()
        return start + await self._pass_on(await self._reader.readuntil(separator, **options))

    async def readline(self, *, max_line_length: int | None = None) -> bytes:
        return await self.readuntil(
            b"\n", **({"max_size": max_line_length} if max_line_length else {})
        )

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _each(self.readline, b"")

    def iter_any(self) -> AsyncIterator[bytes]:
        return _each(self.readany, b"")

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        return _each(lambda: self.read(n), b"")

    def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        return _each(self.readchunk, (b"", False))


async def _each(read: Callable[[], Awaitable[Any]], end: object) -> AsyncIterator[Any]:
    while (value := await read()) != end:
        yield value


class PacedMiddleware:
    """For `aiohttp.ClientSession(middlewares=[...])`."""

    def __init__(self, rule: str | None = None, **options: Unpack[Options]) -> None:
        self._pacer = Pacer(rule, **options)

    async def __call__(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        payload = request.body
        body = await payload.as_bytes() if isinstance(payload, aiohttp.BytesPayload) else None
        sending = _Sending(request, body if payload else b"", handler)
        call = await self._pacer.send(sending, ASYNC)
        response: Any = sending.response
        response.content = _Content(response.content, sending.previewed, call)
        # The connection is let go when the whole body has come, or the response is closed.
        if response.connection:
            loop = asyncio.get_running_loop()
            response.connection.add_callback(
                lambda: asyncio.run_coroutine_threadsafe(call.release(), loop)
            )
        else:
            await call.release()
        return sending.response
