"""The transports of httpx and httpx2, which have the same interface."""

import functools
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, NoReturn, Unpack
from urllib.request import getproxies

from tidegate.clients.call import Call
from tidegate.clients.pacer import LONGEST_REFUSAL, Options, Pacer
from tidegate.core.errors import BackendFailure, RateLimitExceeded
from tidegate.core.runners import ASYNC, SYNC, run_sync

_OWN_ERRORS = (RateLimitExceeded, BackendFailure, ValueError, TypeError)
# The SDKs of OpenAI, Anthropic, Groq and others come from one generator, and behave alike.
_SDK_HEADER = "x-stainless-lang"


def _fields(headers: Any) -> dict[str, str]:
    """By their names in lower case. The library's own mapping is slow to search and to list."""
    fields: dict[str, str] = {}
    for raw_name, raw_value in headers.raw:
        name, value = raw_name.lower().decode("latin-1"), raw_value.decode("latin-1")
        fields[name] = f"{fields[name]}, {value}" if name in fields else value
    return fields


def _own_timeout(request: Any, is_from_sdk: bool) -> float | None:
    """None if it is the default of httpx or of an SDK, which nobody chose with a queue in mind."""
    timeouts = request.extensions.get("timeout", {})
    defaults = (5, 60, 600) if is_from_sdk else (5,)
    pool: float | None = timeouts.get("pool")
    return None if timeouts.get("connect") == 5 and pool in defaults else pool


@functools.cache
def _raising_response(library: Any) -> Any:
    """An SDK would retry an error from its transport, and then call it a connection error.

    So it gets a response that it may not retry, which raises the error when the SDK examines it.
    """

    class RaisingResponse(library.Response):  # type: ignore[misc]
        def __init__(self, error: Exception) -> None:
            status = error.result.status if isinstance(error, RateLimitExceeded) else 400
            body = {"error": {"message": f"tidegate: {error}"}}
            super().__init__(status, headers={"x-should-retry": "false"}, json=body)
            self._error = error

        def raise_for_status(self) -> NoReturn:
            raise self._error

        text = property(raise_for_status)

    return RaisingResponse


class _Sending:
    response: Any
    call: Call
    is_final = False

    def __init__(self, library: Any, send: Callable[[Any], Any], request: Any) -> None:
        self._library, self._send, self.request = library, send, request
        self._request_fields = _fields(request.headers)
        self.timeout = _own_timeout(request, _SDK_HEADER in self._request_fields)
        self.body: bytes | str | None = None
        if isinstance(request.stream, library.ByteStream):
            self.body = request.read()
        self._previewed = b""

    def request_fields(self) -> Mapping[str, str]:
        return self._request_fields

    def _take(self, response: Any) -> tuple[int, Mapping[str, str]]:
        self.response, self._previewed = response, b""
        return response.status_code, _fields(response.headers)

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
        """The response, with this for its stream unless there is nothing to watch it for."""
        response = self.response
        if response.status_code < 300 and not self.call.needs_body:
            return response
        if self.is_final and _SDK_HEADER in self._request_fields:
            response.headers["x-should-retry"] = "false"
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
            self.call.unread_since = math.inf

    async def send(self) -> tuple[int, Mapping[str, str]]:
        response = self._send(self.request)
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
            self.call.unread_since = math.inf

    async def send(self) -> tuple[int, Mapping[str, str]]:
        response = await self._send(self.request)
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
    _client: Any
    _plain: Any
    _handle: str

    def __init__(
        self, rule: str | None = None, *, transport: Any = None, **options: Unpack[Options]
    ) -> None:
        self._pacer = Pacer(rule, **options)
        # A call that waited for a connection would go after its turn.
        limits = self._library.Limits(max_connections=None, max_keepalive_connections=100)
        # A client that is given a transport ignores the environment's proxies, so another is used.
        if transport is None and getproxies().keys() & {"http", "https", "all"}:
            self._inner = self._client(limits=limits)
            self._send = functools.partial(self._inner.send, stream=True, auth=self._library.Auth())
        else:
            self._inner = transport or self._plain(limits=limits)
            self._send = getattr(self._inner, self._handle)

    def _fail(self, request: Any, error: Exception) -> Any:
        if _SDK_HEADER not in request.headers:
            raise error
        return _raising_response(self._library)(error)


class Paced(_Paced):
    _handle = "handle_request"

    def handle_request(self, request: Any) -> Any:
        sending = self._stream(self._library, self._send, request)
        try:
            sending.call = run_sync(self._pacer.send(sending, SYNC))
        except _OWN_ERRORS as error:
            return self._fail(request, error)
        return sending.answer()

    def close(self) -> None:
        self._inner.close()


class AsyncPaced(_Paced):
    _handle = "handle_async_request"

    async def handle_async_request(self, request: Any) -> Any:
        sending = self._stream(self._library, self._send, request)
        try:
            sending.call = await self._pacer.send(sending, ASYNC)
        except _OWN_ERRORS as error:
            return self._fail(request, error)
        return sending.answer()

    async def aclose(self) -> None:
        await self._inner.aclose()
