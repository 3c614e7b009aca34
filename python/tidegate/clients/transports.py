"""The transports of httpx and httpx2, which have the same interface."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Unpack
from urllib.request import getproxies, proxy_bypass

from tidegate.clients.call import Call
from tidegate.clients.pacer import LONGEST_REFUSAL, Options, Pacer
from tidegate.core.runners import ASYNC, SYNC, run_sync


class _Sending:
    response: Any
    call: Call

    def __init__(self, library: Any, transport: Any, request: Any) -> None:
        self._library, self._transport, self.request = library, transport, request
        self.body: bytes | str | None = None
        if isinstance(request.stream, library.ByteStream):
            self.body = request.read()
        self._previewed = b""

    def _take(self, response: Any) -> tuple[int, Mapping[str, str]]:
        self.response, self._previewed = response, b""
        return response.status_code, response.headers

    def was_unsent(self, error: BaseException) -> bool:
        library = self._library
        return isinstance(
            error, library.ConnectError | library.ConnectTimeout | library.PoolTimeout
        )

    def decoder(self) -> Callable[[bytes], bytes] | None:
        return self._decode if "content-encoding" in self.response.headers else None

    def _decode(self, data: bytes) -> bytes:
        try:
            return bytes(
                self._library.Response(200, headers=self.response.headers, content=data).content
            )
        except self._library.DecodingError:
            return b""

    def answer(self) -> Any:
        """The response, with this for its stream."""
        response = self.response
        return self._library.Response(
            response.status_code,
            headers=response.headers,
            stream=self,
            extensions=response.extensions,
        )


class SyncStream(_Sending):
    def __iter__(self) -> Iterator[bytes]:
        if self._previewed:
            yield self._previewed
        for chunk in self._chunks:
            self.call.feed(chunk)
            yield chunk

    async def send(self) -> tuple[int, Mapping[str, str]]:
        response = self._transport.handle_request(self.request)
        self._chunks = iter(response.stream)
        return self._take(response)

    async def preview(self) -> bytes:
        while (
            len(self._previewed) < LONGEST_REFUSAL
            and (chunk := next(self._chunks, None)) is not None
        ):
            self._previewed += chunk
        return self._decode(self._previewed)

    async def discard(self) -> None:
        self.response.close()

    def close(self) -> None:
        try:
            self.response.close()
        finally:
            run_sync(self.call.finish())


class AsyncStream(_Sending):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._previewed:
            yield self._previewed
        async for chunk in self._chunks:
            self.call.feed(chunk)
            yield chunk

    async def send(self) -> tuple[int, Mapping[str, str]]:
        response = await self._transport.handle_async_request(self.request)
        self._chunks = aiter(response.stream)
        return self._take(response)

    async def preview(self) -> bytes:
        while (
            len(self._previewed) < LONGEST_REFUSAL
            and (chunk := await anext(self._chunks, None)) is not None
        ):
            self._previewed += chunk
        return self._decode(self._previewed)

    async def discard(self) -> None:
        await self.response.aclose()

    async def aclose(self) -> None:
        try:
            await self.response.aclose()
        finally:
            await self.call.finish()


class _Paced:
    _library: Any
    _stream: Any
    _plain: Any

    def __init__(
        self, rule: str | None = None, *, transport: Any = None, **options: Unpack[Options]
    ) -> None:
        self._pacer = Pacer(rule, **options)
        # A client that is given a transport ignores the environment's proxies.
        self._proxies = {} if transport else getproxies()
        self._transports = {None: transport or self._open(None)}

    def _open(self, proxy: str | None) -> Any:
        # A call that waited for a connection would go after its turn.
        limits = self._library.Limits(max_connections=None, max_keepalive_connections=100)
        return self._plain(
            limits=limits, proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}"
        )

    def _begin(self, request: Any) -> Any:
        proxy: Any = self._proxies.get(request.url.scheme) or self._proxies.get("all")
        proxy = None if not proxy or proxy_bypass(request.url.netloc.decode()) else proxy
        if proxy not in self._transports:
            self._transports.setdefault(proxy, self._open(proxy))
        return self._stream(self._library, self._transports[proxy], request)


class Paced(_Paced):
    def handle_request(self, request: Any) -> Any:
        sending = self._begin(request)
        sending.call = run_sync(self._pacer.send(sending, SYNC))
        return sending.answer()

    def close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()


class AsyncPaced(_Paced):
    async def handle_async_request(self, request: Any) -> Any:
        sending = self._begin(request)
        sending.call = await self._pacer.send(sending, ASYNC)
        return sending.answer()

    async def aclose(self) -> None:
        for transport in list(self._transports.values()):
            await transport.aclose()
