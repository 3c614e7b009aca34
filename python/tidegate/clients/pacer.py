"""Sends a request within a provider's limits, whichever library carries it."""

import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypedDict, Unpack

from tidegate._native import PAUSE, PEEK, check_timeout
from tidegate.clients import _priority, headers, refusals, tokens
from tidegate.clients.abandoned import collector
from tidegate.clients.account import Account, Allowance, route_of
from tidegate.clients.call import NOTHING, Call
from tidegate.clients.headers import Report
from tidegate.clients.limits import open_limits
from tidegate.clients.providers import Target, find_target, usual_key
from tidegate.core.algorithms import Rule
from tidegate.core.errors import RateLimitExceeded
from tidegate.core.runners import Runner
from tidegate.core.storage import Storage, as_storage
from tidegate.core.types import Duration, Key
from tidegate.limiter.default_store import CAN_SHARE, is_under_test, open_private
from tidegate.limiter.stores import check_store_lasts, choose_store

LONGEST_REFUSAL = 64 << 10

_MOST_ACCOUNTS = 4096


class Options(TypedDict, total=False):
    """What every transport and adapter takes beside its rule. docs/pacing.md describes them."""

    tokens: str | None
    input_tokens: str | None
    output_tokens: str | None
    storage: Storage | str | None
    key: Callable[[Any], Key] | None
    estimate: Callable[[Any], tokens.Count] | None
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
    timeout: float | None
    """The request's own, if its user has set one."""
    is_final: bool
    """Set if the response is a refusal that no wait will cure."""

    def request_fields(self) -> Mapping[str, str]:
        """The request's headers, by their names in lower case."""

    async def send(self) -> tuple[int, Mapping[str, str]]:
        """The response's status, and its headers by their names in lower case."""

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


class _Request(NamedTuple):
    sending: Sending
    target: Target
    key: Key
    account: Account
    costs: Mapping[str, int]
    runner: Runner
    is_single_use: bool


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
        rules: dict[str, Any] = {"requests": rule} | {
            unit: options.get(unit) for unit in tokens.UNITS
        }
        self._limits = [
            limit
            for unit, text in rules.items()
            if text is not None
            for limit in open_limits(storage, text, unit, name)
        ]
        if not self._limits:
            raise ValueError("give a rule for requests, or for tokens, or both")
        for limit in self._limits if chosen is None else ():
            check_store_lasts(limit.text, (limit.kind,))
        self._has_cap = any(limit.is_cap for limit in self._limits)
        self._counts_tokens = any(limit.unit != "requests" for limit in self._limits)
        replies = [each for each in self._limits if each.unit in ("tokens", "output_tokens")]
        self._usual_reply = min([1024, *(each.capacity(each.count) // 10 for each in replies)])
        # It is never charged, only paused, since not every kind of limit can be.
        self._gate = Rule(storage, "1000000/second gcra", name=f"{name}-pause")
        self._account = functools.lru_cache(_MOST_ACCOUNTS)(lambda key: Account())

    async def send(self, sending: Sending, runner: Runner) -> Call:
        """The call must be fed the response's bytes, and finished when that is closed."""
        request = self._describe(sending, runner)
        patience = self._timeout
        if sending.timeout is not None and patience != math.inf:
            patience = sending.timeout if patience is None else min(patience, sending.timeout)
        retries = 0 if request.is_single_use else self._retries
        while True:
            began = time.monotonic()
            call = await self._admit(request, patience)
            patience = _left(patience, began)
            try:
                status, fields = await sending.send()
            except BaseException as error:
                await (call.hand_back() if sending.was_unsent(error) else call.finish())
                raise
            try:
                pause = await self._take_reply(request, call, status, fields)
                longest = self._max_pause if patience is None else min(patience, self._max_pause)
                if pause is None or pause > longest or not retries:
                    if self._has_cap:
                        collector().watch(call)
                    return call
            except BaseException:
                await _drop(sending, call)
                raise
            await _drop(sending, call)
            retries -= 1

    def _describe(self, sending: Sending, runner: Runner) -> _Request:
        request, options = sending.request, self._options
        fields = sending.request_fields()
        target = find_target(str(request.url), fields.get("user-agent", ""))
        choose_key = options.get("key")
        is_read = sending.body and (self._counts_tokens or not choose_key)
        body = tokens.parse(sending.body) if is_read else {}
        key = choose_key(request) if choose_key else usual_key(target, fields, body)
        costs = {"requests": 1}
        if self._counts_tokens:
            costs |= tokens.estimate(target, body, self._usual_reply)
            if estimate := options.get("estimate"):
                costs |= tokens.by_unit(estimate(request), "estimate")
        # A signature with a nonce is good for one sending.
        is_spent = sending.body is None or "oauth_nonce=" in fields.get("authorization", "")
        return _Request(sending, target, key, self._account(key), costs, runner, is_spent)

    async def _admit(self, request: _Request, patience: float | None) -> Call:
        """A turn that was booked before a pause, or a lower limit, is handed back."""
        began, account, runner = time.monotonic(), request.account, request.runner
        while True:
            while denial := await self._hindrance(request):
                left = _left(patience, began)
                if denial.result.status != 429 or (left is not None and denial.retry_after > left):
                    raise denial
                await runner.sleep(denial.retry_after)
            call = Call(self._limits, account, request.key, request.costs, runner)
            if not (is_prompt := call.admit_at_once(_left(patience, began), _priority.get())):
                waiters = collector().waiters if self._has_cap else set()
                waiters.add(call)
                try:
                    await call.wait_for_turn()
                finally:
                    waiters.discard(call)
            try:
                left = _left(patience, began)
                wait = max(map(account.cold_wait, self._limits)) if account.has_waited else 0
                wait = 0 if left is not None and wait >= left else wait
                is_current = is_prompt or not (call.is_outdated() or await self._hindrance(request))
                if not wait and is_current:
                    for allowance in _allowances(request):
                        allowance.take()
                    await call.start(left)
                    return call
            except BaseException:
                await call.hand_back()
                raise
            await call.hand_back()
            await runner.sleep(wait)

    async def _hindrance(self, request: _Request) -> RateLimitExceeded | None:
        """A pause, or an allowance that the provider says is spent."""
        if not (gate := await request.runner.perform(PEEK, [(self._gate, request.key, 1)])):
            return RateLimitExceeded(gate)
        if (allowances := _allowances(request)) and (wait := max(map(Allowance.wait, allowances))):
            message = f"the provider says that no calls are left: retry after {wait:g} s"
            return RateLimitExceeded(message, wait)
        return None

    async def _pause(self, request: _Request, seconds: float) -> None:
        items = [(self._gate, request.key, 0)]
        await request.runner.perform(PAUSE, items, min(seconds, self._max_pause))

    async def _take_reply(
        self, request: _Request, call: Call, status: int, fields: Mapping[str, str]
    ) -> float | None:
        """Gives the pause after which the request may be sent again, if it was refused."""
        sending, target, account = request.sending, request.target, request.account
        reports = headers.reports(fields, target.provider.request_window)
        refusal = pause = None
        if status in refusals.STATUSES:
            body = (await sending.preview()).decode(errors="replace")
            refusal = refusals.read(status, fields, body, reports, request.costs)
        scope = headers.scope(fields, target.path)
        is_for_scope = bool(scope and refusal and refusal.is_for_scope)
        if refusal and not refusal.is_final:
            backoff = 1.0 if is_for_scope else account.note_refusal(call.sent_at)
            pause = backoff if refusal.wait is None else refusal.wait
            if is_for_scope:
                reports = [Report("requests", 0, reports[0].limit if reports else None, pause)]
            else:
                await self._pause(request, pause)
                await call.pause(min(pause, self._max_pause))
        if scope:
            allowance = account.allowance_named(
                scope, route_of(sending.request.method, target.path)
            )
            for report in reports[:1]:
                allowance.learn(report, call.sent_at, self._max_pause)
        for report in await call.learn([] if scope else reports, self._max_pause):
            if not report.remaining and not refusal:  # a limit that the user has no rule for
                await self._pause(
                    request, min(report.window or 0, 60) if report.reset is None else report.reset
                )

        call.refunds = target.provider.refunds
        if status == 304:
            await call.settle_if_free()
        elif status >= 300:
            sending.is_final = bool(refusal and refusal.is_final)
            await call.settle(NOTHING if refusal else tokens.NO_TOKENS)
        else:
            account.note_success()
            if self._counts_tokens:
                kind = fields.get("content-type", "")
                call.meter = tokens.Meter(kind, self._options.get("usage"), sending.decoder())
        return None if fields.get("x-should-retry") == "false" else pause


def lowered(fields: Mapping[str, str]) -> dict[str, str]:
    """The libraries' own mappings are slow to search, and above all for what they lack."""
    return {name.lower(): value for name, value in fields.items()}


def _allowances(request: _Request) -> list[Allowance]:
    return request.account.allowances(request.sending.request.method, request.target.path)


def _left(patience: float | None, since: float) -> float | None:
    return None if patience is None else max(patience - (time.monotonic() - since), 0)


async def _drop(sending: Sending, call: Call) -> None:
    try:
        await sending.discard()
    finally:
        await call.finish()
