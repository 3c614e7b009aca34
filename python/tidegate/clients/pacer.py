"""Sends a request within a provider's limits, whichever library carries it."""

import functools
import hashlib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypedDict, Unpack
from urllib.parse import parse_qs, urlsplit

from tidegate._native import PAUSE, PEEK, check_timeout
from tidegate.clients import headers, tokens
from tidegate.clients.account import Account
from tidegate.clients.call import Call
from tidegate.clients.limits import open_limits
from tidegate.core.algorithms import Rule
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import Runner
from tidegate.core.storage import Storage, as_storage
from tidegate.core.types import Duration, Key
from tidegate.limiter.default_store import CAN_SHARE, is_under_test, open_private
from tidegate.limiter.stores import check_store_lasts, choose_store

LONGEST_REFUSAL = 64 << 10

_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "openai-project")
_NO_CREDIT = re.compile(rb"insufficient_quota|billing_|credit.balance|spend.limit", re.IGNORECASE)
_MOST_ACCOUNTS = 4096


class Options(TypedDict, total=False):
    """What every transport and adapter takes beside its rule. docs/pacing.md describes them."""

    tokens: str | None
    storage: Storage | str | None
    key: Callable[[Any], Key] | None
    estimate: Callable[[Any], int] | None
    usage: tokens.Usage | None
    timeout: Duration | None
    retries: int
    max_pause: Duration
    name: str


class Sending(Protocol):
    """A library's request, and its latest response."""

    request: Any
    body: bytes | str | None
    """None if it is a stream, which can be neither read nor sent again."""

    async def send(self) -> tuple[int, Mapping[str, str]]:
        """The response's status and headers."""

    def was_unsent(self, error: BaseException) -> bool: ...

    def decoder(self) -> Callable[[bytes], bytes] | None:
        """For the chunks that the response will give, all together, if they are compressed."""

    async def preview(self) -> bytes:
        """The start of the response's body, which can still be read afterwards."""

    async def discard(self) -> None: ...


@functools.cache
def _common_store() -> Storage:
    """Keys name the account, so all of a user's programs can share one store."""
    return as_storage("shared://tidegate-clients" if CAN_SHARE else "memory://")


def _open_store(chosen: Storage | str | None) -> Storage:
    storage = None if chosen is None else as_storage(chosen)
    if is_under_test() and (not storage or storage.remote):
        return storage.with_fallback(open_private()) if storage else open_private()
    return storage or _common_store()


def _usual_key(request: Any, body: dict[str, Any]) -> str:
    url = urlsplit(str(request.url))
    secrets = [request.headers.get(name) for name in _CREDENTIALS]
    secrets += [parse_qs(url.query).get(name) for name in ("key", "api_key")]
    in_path = re.search(r"/(?:models|deployments)/([^/:]+)", url.path)
    model = body.get("model") or (in_path and in_path[1])
    return hashlib.sha256(ascii((url.hostname, url.port, secrets, model)).encode()).hexdigest()


class Pacer:
    def __init__(self, rule: str | None, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self._options, self._retries = options, options.get("retries", 5)
        if type(self._retries) is not int or self._retries < 0:
            raise ValueError(f"retries must be an int of 0 or more, not {self._retries!r}")
        timeout = options.get("timeout")
        self._timeout = None if timeout is None else check_timeout(timeout)
        self._max_pause = min(check_timeout(options.get("max_pause", 300)), 86400)
        chosen, name = choose_store(options.get("storage")), options.get("name", "provider")
        storage = _open_store(chosen)
        rules = {"requests": rule, "tokens": options.get("tokens")}
        self._limits = [
            limit
            for unit, text in rules.items()
            if text is not None
            for limit in open_limits(storage, text, unit, name)
        ]
        if not self._limits:
            raise ValueError("give a rule for requests, or tokens=, or both")
        for limit in self._limits if chosen is None else ():
            check_store_lasts(limit.text, (limit.kind,))
        self._token_limits = [limit for limit in self._limits if limit.unit == "tokens"]
        # It is never charged, only paused, since not every kind of limit can be.
        self._gate = Rule(storage, "1000000/second gcra", name=f"{name}-pause")
        self._account = functools.lru_cache(_MOST_ACCOUNTS)(lambda key: Account())

    async def send(self, sending: Sending, runner: Runner) -> Call:
        """The call must be fed the response's bytes, and finished when that is closed."""
        body = tokens.parse(sending.body)
        choose_key = self._options.get("key")
        key = choose_key(sending.request) if choose_key else _usual_key(sending.request, body)
        estimate = self._estimate(sending.request, body)
        patience, retries = self._timeout, 0 if sending.body is None else self._retries
        while True:
            began = time.monotonic()
            call = await self._admit(key, estimate, patience, runner)
            patience = _left(patience, began)
            try:
                status, fields = await sending.send()
            except BaseException as error:
                await (call.hand_back() if sending.was_unsent(error) else call.finish())
                raise
            try:
                pause = await self._take_reply(call, key, sending, status, fields, runner)
                longest = self._max_pause if patience is None else min(patience, self._max_pause)
                if pause is None or pause > longest or not retries:
                    return call
            except BaseException:
                await _drop(sending, call)
                raise
            await _drop(sending, call)
            retries -= 1

    def _estimate(self, request: Any, body: dict[str, Any]) -> int:
        if not self._token_limits:
            return 0
        limit = min(self._token_limits, key=lambda each: each.capacity(each.count))
        most = limit.capacity(limit.count)
        if given := self._options.get("estimate"):
            estimate = given(request)
        else:
            estimate = tokens.estimate(urlsplit(str(request.url)).path, body, min(1024, most // 10))
        if type(estimate) is not int or estimate < 0:
            raise ValueError(f"estimate= must give an int of 0 or more, not {estimate!r}")
        if estimate > most:
            raise ValueError(
                f"this call's estimate of {estimate:,} tokens can never fit {limit.text!r}, which "
                f"takes {most:,} at once: shorten the prompt, lower max_tokens or give estimate="
            )
        return estimate

    async def _admit(self, key: Key, estimate: int, patience: float | None, runner: Runner) -> Call:
        """A turn that was booked before a pause, or a lower limit, is handed back."""
        began, account = time.monotonic(), self._account(key)
        while True:
            while not (gate := await runner.perform(PEEK, [(self._gate, key, 1)])):
                left = _left(patience, began)
                if gate.status != 429 or (left is not None and gate.retry_after > left):
                    raise RateLimitExceeded(gate)
                await runner.sleep(gate.retry_after)
            call = Call(self._limits, account, key, estimate, runner)
            await call.admit(_left(patience, began))
            try:
                left = _left(patience, began)
                wait = max(map(account.cold_wait, self._limits))
                wait = 0 if left is not None and wait >= left else wait
                is_due = not wait and not call.is_outdated()
                if is_due and await runner.perform(PEEK, [(self._gate, key, 1)]):
                    await call.start(left)
                    return call
            except BaseException:
                await call.hand_back()
                raise
            await call.hand_back()
            await runner.sleep(wait)

    async def _take_reply(
        self,
        call: Call,
        key: Key,
        sending: Sending,
        status: int,
        fields: Mapping[str, str],
        runner: Runner,
    ) -> float | None:
        """Gives the pause after which the request may be sent again, if it was refused."""
        account, pause = self._account(key), None
        is_refused = headers.is_refusal(status, fields)
        if is_refused and not _NO_CREDIT.search(await sending.preview()):
            backoff, asked = account.note_refusal(call.sent_at), headers.retry_after(fields)
            pause = backoff if asked is None else asked
            await runner.perform(PAUSE, [(self._gate, key, 0)], min(pause, self._max_pause))
            await call.pause(min(pause, self._max_pause))
        await call.learn(headers.reports(fields))
        if status >= 300:
            await call.settle(0 if is_refused else 1, 0)
            return None if fields.get("x-should-retry") == "false" else pause
        account.note_success()
        if self._token_limits:
            kind = fields.get("content-type", "")
            call.meter = tokens.Meter(kind, self._options.get("usage"), sending.decoder())
        return None


def _left(patience: float | None, since: float) -> float | None:
    return None if patience is None else max(patience - (time.monotonic() - since), 0)


async def _drop(sending: Sending, call: Call) -> None:
    try:
        await sending.discard()
    finally:
        await call.finish()
