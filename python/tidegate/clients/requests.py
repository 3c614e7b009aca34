"""An adapter for requests that keeps within a provider's limits."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Unpack

import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3.exceptions import MaxRetryError, NewConnectionError

from tidegate.clients.call import Call
from tidegate.clients.pacer import LONGEST_REFUSAL, Options, Pacer, lowered
from tidegate.core.runners import SYNC, run_sync

__all__ = ["PacedAdapter"]


class _Sending:
    response: requests.Response
    previewed: bytes
    is_final = False

    def __init__(
        self, request: requests.PreparedRequest, send: Callable[[], Any], timeout: object
    ) -> None:
        parts = timeout if isinstance(timeout, tuple) else (timeout,)  # to connect, and to read
        self.timeout = max(parts) if all(isinstance(each, int | float) for each in parts) else None
        self.request: Any = request
        self._send = send
        body = request.body or b""
        self.body = body if isinstance(body, bytes | str) else None

    def request_fields(self) -> Mapping[str, str]:
        return lowered(self.request.headers)

    async def send(self) -> tuple[int, Mapping[str, str]]:
        self.response, self.previewed = self._send(), b""
        return self.response.status_code, lowered(self.response.headers)

    def was_unsent(self, error: BaseException) -> bool:
        cause = error.args[0] if error.args else None
        is_refused = isinstance(cause, MaxRetryError) and isinstance(
            cause.reason, NewConnectionError
        )
        return is_refused or isinstance(error, requests.ConnectTimeout)

    def decoder(self) -> None:
        """requests asks urllib3 for chunks that are already decoded."""

    async def preview(self) -> bytes:
        self.previewed = bytes(self.response.raw.read(LONGEST_REFUSAL, decode_content=True))
        return self.previewed

    async def discard(self) -> None:
        self.response.close()


class _Raw:
    """Stands for urllib3's response, and finishes the call when that ends."""

    def __init__(self, raw: Any, previewed: bytes, call: Call) -> None:
        vars(self).update(_raw=raw, _previewed=bytearray(previewed), _call=call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._raw, name, value)

    def __iter__(self) -> Iterator[bytes]:
        yield from self._raw
        self.close()

    def stream(
        self, amt: int | None = 1 << 16, decode_content: bool | None = None
    ) -> Iterator[bytes]:
        try:
            while self._previewed:
                yield self.read(amt)
            for chunk in self._raw.stream(amt, decode_content):
                self._call.feed(chunk)
                yield chunk
        except Exception:
            self.close()
            raise
        run_sync(self._call.finish())

    def read(self, amt: int | None = None, *args: Any, **kwargs: Any) -> bytes:
        chunk = bytes(self._previewed[:amt])
        del self._previewed[:amt]
        if not chunk:
            chunk = self._raw.read(amt, *args, **kwargs)
            self._call.feed(chunk)
        if amt is None or (amt and not chunk):
            run_sync(self._call.finish())
        return chunk

    def close(self) -> None:
        self._raw.close()
        run_sync(self._call.finish())

    def release_conn(self) -> None:
        self._raw.release_conn()
        run_sync(self._call.finish())


class PacedAdapter(BaseAdapter):
    """For `session.mount(prefix, ...)`. Its own `adapter` does the sending."""

    def __init__(
        self,
        rule: str | None = None,
        *,
        adapter: BaseAdapter | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        self._pacer, self._adapter = Pacer(rule, **options), adapter or HTTPAdapter()

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        sending = _Sending(
            request, partial(self._adapter.send, request, *args, **kwargs), kwargs.get("timeout")
        )
        call = run_sync(self._pacer.send(sending, SYNC))
        response: Any = sending.response
        response.raw, response.connection = _Raw(response.raw, sending.previewed, call), self
        return sending.response

    def close(self) -> None:
        self._adapter.close()
