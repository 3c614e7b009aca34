"""A request's way through its limits, whatever the framework."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple

from tidegate._native import BY_ADDRESS, BY_AUTHORIZATION, Networks, Request, is_preflight
from tidegate.adapters.clients import Clients, Peer
from tidegate.core.base_algorithm import AcquireResult
from tidegate.core.errors import BackendFailure, RateLimitExceeded, UntrustedProxyError
from tidegate.core.runners import Runner
from tidegate.core.types import Charge, Key
from tidegate.limiter.charges import Charges, fitted
from tidegate.limiter.observers import Observers
from tidegate.limiter.options import Computed, Limit
from tidegate.limiter.stores import Rules

logger = logging.getLogger("tidegate")

PROBLEM_TYPE = "application/problem+json"
MOST_BODY = 4096  # bytes of a response that are read to see if it tells of a failure

# A client may invent any number of others, and what OPTIONS meets depends on its headers.
_CACHED_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_PREFLIGHT_HEADERS = (
    *("origin", "access-control-request-method"),
    *("content-length", "transfer-encoding", "cookie", "authorization"),
)


class Reply(NamedTuple):
    """A response. Its status is 0 if there is none, and a streamed body is left out."""

    status: int
    header: Callable[[str], str | None] = lambda name: None
    body: Callable[[], bytes] = bytes

    def reports_failure(self) -> bool:
        if self.header("content-encoding") or len(body := self.body()) > MOST_BODY:
            return False
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            return False
        return isinstance(fields, dict) and (
            any(fields.get(name) is False for name in ("ok", "success", "valid"))
            or bool(fields.get("error") or fields.get("errors"))
        )


def address_fallback_key(address_key: str) -> bytes:
    """For a request whose `key_func` gives None. It is not UTF-8, so no text can claim it."""
    return b"\xff" + address_key.encode()


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """The settings of a limiter that concern every request."""

    clients: Clients
    exempt_addresses: Networks | None
    deny_addresses: Networks | None
    exempt_when: Computed[bool] | None
    shadow: bool
    headers: bool
    has_exemptions: bool


class Route:
    """The limits of one endpoint.

    The early ones are charged as soon as the route is known. The late ones have functions of the
    request, which may need what authentication leaves there, so they wait for their decorator.
    """

    def __init__(
        self, defaults: tuple[Limit, ...], own: tuple[Limit, ...], exists: bool = True
    ) -> None:
        self.exists = exists
        self.defaults = defaults
        self.own = own
        self.late = tuple(each for each in own if each.late)
        self.prepaid = tuple(each for each in own if each.fixed and not each.spec.per_message)
        self.early = defaults + self.prepaid
        self.per_message = any(each.spec.per_message for each in own)


class KnownRoute(NamedTuple):
    """What an app keeps for a route. The extension reads it in this order."""

    route: Route
    early: tuple[Limit, ...]
    prepaid: tuple[Limit, ...]
    late: tuple[Limit, ...]
    charges: tuple[Charge, ...] | None
    """Those of the early limits, if every request is charged the same."""


class Attachment(NamedTuple):
    """What an app keeps for a limiter. The extension reads it in this order."""

    limiter: object
    settings: RequestSettings
    rules: Rules
    routes: dict[Hashable, dict[str, KnownRoute]]
    """By the place that `enter` was given, and the method."""
    observers: Observers
    is_asgi: bool
    proxy_headers: Collection[str | bytes]
    proxies: Networks | int | None
    ipv6_prefix: int
    denies_addresses: bool
    has_exemptions: bool
    sends_headers: bool
    middleware: Any


def attach(
    limiter: object, settings: RequestSettings, rules: Rules, asgi_middleware: object = None
) -> Attachment:
    clients = settings.clients
    return Attachment(
        limiter,
        settings,
        rules,
        rules.routes,
        rules.observers,
        is_asgi=asgi_middleware is not None,
        proxy_headers=clients.asgi_names if asgi_middleware else clients.wsgi_names,
        proxies=clients.proxies,
        ipv6_prefix=clients.ipv6_prefix,
        denies_addresses=settings.deny_addresses is not None,
        has_exemptions=settings.has_exemptions,
        sends_headers=settings.headers,
        middleware=asgi_middleware,
    )


class RequestContext(Request, Charges, ABC):
    """An adapter calls `enter` when it knows the route, and `finish` when it has a response.

    It calls `close` when the response has ended, or when there will be none. The steps that every
    request takes are in the extension's Request, to whose members the first of these give types.
    """

    settings: RequestSettings
    rules: Rules
    attachment: Attachment
    route: Route | None
    denial: RateLimitExceeded | None
    limits: tuple[Limit, ...]
    prepaid: tuple[Limit, ...]
    unreached: tuple[Limit, ...]
    helpers: tuple[Charges, ...]

    per_message: tuple[Limit, ...] = ()
    signalled_failure: bool | None = None
    """What the framework has said of a login."""
    attached = 0
    _exempt: bool | None = None
    _finishing = _restated = False

    @abstractmethod
    def request(self) -> Any:
        """What the user's functions are given, unless the endpoint has a better one."""

    @abstractmethod
    def header(self, name: str) -> str | None:
        """All the headers of a lower-case name, joined by commas."""

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def peer(self) -> Peer: ...

    @abstractmethod
    def find_route(self) -> Route: ...

    @abstractmethod
    def route_name(self) -> str:
        """Stands for the route in the state of limits that no decorator has named."""

    def client_behind_proxies(self) -> tuple[str, str]:
        """The same as `client`, for a request whose peer may not be its client."""
        return self.settings.clients.find(self.peer(), self.header)

    def default_args(self) -> Sequence[Any]:
        return (self.request(),)

    def key(self, limit: Limit, given: Any) -> tuple[Key, int]:
        if given is None:
            address = self.client()[1]
            return address_fallback_key(address) if limit.spec.key_func else address, BY_ADDRESS
        if type(given) is not str and isinstance(given, IPv4Address | IPv6Address):
            return address_fallback_key(self.settings.clients.key_of(given)), BY_ADDRESS
        if isinstance(given, str) and (" " in given or "\t" in given):
            return fitted(given), BY_AUTHORIZATION * (given == self.header("authorization"))
        is_address = limit.spec.pays_for_work and given in (self.known_client or self.peer()[:1])
        return fitted(given), BY_ADDRESS * is_address

    def who(self) -> str:
        try:
            return f"a request from {self.client()[0]!r}"
        except UntrustedProxyError:
            return f"a request through {self.peer()[0]!r}"

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        return RateLimitExceeded(result)

    def deny(self, result: AcquireResult) -> RateLimitExceeded:
        self.denial = self.exceeded(result)
        return self.denial

    def adopt(self, error: BaseException) -> RateLimitExceeded | None:
        """The denial that an exception stands for: this request's own, or one raised by hand."""
        if error is not self.denial and isinstance(error, RateLimitExceeded) and error.is_clients:
            return self.deny(error.result)
        return self.denial if error is self.denial else None

    def excuses(self, limit: Limit, error: Exception) -> bool:
        """A request that never reached a limit may lack what its functions need."""
        if super().excuses(limit, error):
            return True
        if isinstance(error, UntrustedProxyError | BackendFailure):
            return False
        if is_excused := self._finishing or self.as_preflight:
            logger.debug("%s cannot be worked out for this request", limit.name, exc_info=True)
        return is_excused

    def is_preflight(self) -> bool:
        return self.method == "OPTIONS" and is_preflight(
            self.method,
            [(name, ascii(self.header(name) or "")[1:-1]) for name in _PREFLIGHT_HEADERS],
        )

    async def _check_address_and_enter(self, runner: Runner, place: Hashable) -> None:
        await self._check_address(runner)
        if rest := self.enter_route(runner, place):
            await rest

    def _learn_route(self, place: Hashable) -> KnownRoute:
        route, is_usual = self.find_route(), self.method in _CACHED_METHODS
        is_constant = is_usual and not self.settings.has_exemptions
        charges = self.rules.constant_charges(route.early) if is_constant else None
        known = KnownRoute(route, route.early, route.prepaid, route.late, charges)
        if place is not None and is_usual:
            self.rules.routes.setdefault(place, {})[self.method] = known
        return known

    def _charge_unless_excused(
        self, route: Route, runner: Runner
    ) -> Coroutine[Any, Any, None] | None:
        """Charge the early limits to a request that may be a preflight, or exempt."""
        if self.is_preflight():
            self.prepaid, self.unreached = (), route.prepaid + route.late
            return self._charge_as_preflight(route.defaults, runner)
        return self._charge_unless_exempt(route.early, runner) if route.early else None

    async def _charge_unless_exempt(self, limits: tuple[Limit, ...], runner: Runner) -> None:
        if not await self._is_exempt(runner) and (
            rest := self.charge(limits, runner, (), {}, self)
        ):
            await rest

    async def _check_address(self, runner: Runner) -> None:
        """A client whose address is not known meets no block. Its limits will say what is wrong."""
        try:
            address, listed = self.client()[0], self.settings.deny_addresses
        except (UntrustedProxyError, ValueError):
            return
        self.check_address(self.rules.storage, address, listed is not None and address in listed)
        await self.take_steps(runner)
        if self.is_denied:
            raise self.deny(self.result())

    async def _charge_as_preflight(self, limits: tuple[Limit, ...], runner: Runner) -> None:
        """On an allowance of its own, so that a page's requests do not cost double."""
        self.as_preflight = True
        try:
            if limits and not await self._is_exempt(runner):
                await self.price_and_decide(limits, runner, (), {}, self)
        finally:
            self.as_preflight = False

    async def _is_exempt(self, runner: Runner) -> bool:
        if self._exempt is None:
            addresses, test = self.settings.exempt_addresses, self.settings.exempt_when
            try:
                listed = addresses is not None and self.client()[0] in addresses
            except UntrustedProxyError:
                if not self.settings.shadow:
                    raise
                listed = False
            self._exempt = listed or bool(test and await runner.call(test, (self.request(),), {}))
        return self._exempt

    def due(self, limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
        """Those of a decorator's limits that were not charged ahead of this call."""
        prepaid = self.prepaid
        self.prepaid = _without(prepaid, limits)
        return _without(limits, prepaid)

    def is_own(self, limits: tuple[Limit, ...], request: Any) -> bool:
        """Whether a decorator stands on the endpoint. `request` is among its arguments, or None."""
        return self.route is not None and limits[0] in self.route.own

    def begin_helper(self, outer: Charges | None) -> Charges:
        """For a call that may happen any number of times in one request, or a message."""
        helper = Charges()
        helper.timeout, helper.outer = self.timeout, outer
        helper.awaits_response = not self.has_responded
        return helper

    async def reach(
        self,
        limits: tuple[Limit, ...],
        runner: Runner,
        request: Any,
        helper: Charges | None = None,
        messages: tuple[Limit, ...] = (),
    ) -> None:
        """Charge limits at the place where they stand.

        If they are the endpoint's own, a denial refunds the whole request. Otherwise they guard a
        helper, so the endpoint's work has begun and stays charged. Those among them that are
        for a WebSocket's `messages` are only noted.
        """
        self.unreached = () if limits == self.unreached else _without(self.unreached, limits)
        if messages:
            limits = _without(limits, messages)
        target = helper or self
        target.limits += limits
        if self.settings.has_exemptions and await self._is_exempt(runner):
            return
        if messages:
            self.per_message += messages
        if not limits:
            return
        args = () if request is None else (request,)
        await target.finish_charging(self.charge(limits, runner, args, None, target), runner)
        if helper and helper.awaits_response and helper.counts_failures:
            self.helpers += (helper,)
        elif helper:
            self.helper_result = _tighter(helper.summary(), self.helper_result)

    def counts_unrouted(self, reply: Reply) -> bool:
        return reply.status >= 400

    def is_before_endpoint(self, status: int) -> bool:
        """Whether the request was refused, or abandoned, before any work was done for it."""
        if self.has_run or 200 <= status < 300 or status == 101:
            return status == 401  # an endpoint that checks the key itself has done no more
        if not (self.route and self.route.exists) or (self.route.own and not self.has_reached):
            return True
        # No decorator can see past the checks that stand beneath it, so their statuses must tell.
        return status in (401, 403, 405, 422)

    async def finish(self, reply: Reply, runner: Runner) -> bool:
        """Settle the request. False says to send the `denial` in place of this response."""
        if self.denial and self.charges and not self.is_denied and reply.status < 400:
            self.denial = None  # the endpoint caught it and carried on
        if self.denial:
            self.denial.__traceback__ = None  # whose frames lead back here, in a cycle
            await self._respond(Reply(0), runner)  # a helper's denial says nothing of the attempt
            # A handler for all exceptions has taken the denial for a fault.
            mistaken = reply.status == 500 and not self._restated
            self._restated = True
            return not mistaken
        try:
            if self.unreached or not self.has_entered:
                await self._charge_unreached(reply, runner)
        except RateLimitExceeded:
            return False
        finally:
            await self._respond(reply, runner)
        return True

    async def _charge_unreached(self, reply: Reply, runner: Runner) -> None:
        """Or passwords could be guessed without end wherever they are checked ahead of a limit."""
        self.note_status(self.rules.storage, reply.status, self.is_before_endpoint(reply.status))
        self._finishing = True
        try:
            if (
                not self.has_entered
                and self.counts_unrouted(reply)
                and (rest := self.enter(runner, None))
            ):
                await rest
            if self.unreached and self.is_preflight():
                await self._charge_as_preflight(self.unreached, runner)
            elif self.unreached and reply.status >= 400:
                await self.reach(self.unreached, runner, None)
        finally:
            self._finishing = False

    async def _respond(self, reply: Reply, runner: Runner) -> None:
        self.has_responded = True
        for call in (self, *self.helpers):
            if not call.needs_response:
                continue
            facts: tuple[int | str | None, ...] = ()
            if call.counts_failures:
                verdict = call.has_failed if self.has_failed is None else self.has_failed
                verdict = self.signalled_failure if verdict is None else verdict
                await call.take_verdicts(verdict, (reply.status,) if reply.status else (), runner)
            if call.counts_failures and call.reads_response:
                facts = (
                    *(
                        reply.reports_failure(),
                        reply.header("content-type"),
                        reply.header("location"),
                    ),
                    *(self.method, self.header("content-type"), self.path()),
                )
            call.respond(
                reply.status, call is self and self.is_before_endpoint(reply.status), *facts
            )
            if facts and 300 <= reply.status < 400:
                _warn_of_redirect(call)
            await call.take_steps(runner)
            if call is not self:
                self.helper_result = _tighter(call.summary(), self.helper_result)

    async def close(self, status: int, runner: Runner) -> None:
        """`status` is what the server will answer, if the request has had no response."""
        try:
            if self.needs_response or self.helpers:
                await self._respond(Reply(status), runner)
        finally:
            for call in (self, *self.helpers):
                if call.holds_permits:
                    await call.release(runner)

    def _tightest_result(self) -> AcquireResult | None:
        return _tighter(self.summary(), self.helper_result)


def _without(limits: tuple[Limit, ...], others: tuple[Limit, ...]) -> tuple[Limit, ...]:
    if not others or limits == others:
        return () if others else limits
    return tuple(limit for limit in limits if limit not in others)


def _tighter(one: AcquireResult | None, other: AcquireResult | None) -> AcquireResult | None:
    return other if one is None or (other is not None and other.remaining < one.remaining) else one


def _warn_of_redirect(call: Charges) -> None:
    for number, (*_, limit) in enumerate(call.charges):
        if limit.spec.only_failures and not limit.has_warned and not call.outcome(number)[1]:
            limit.has_warned = True
            logger.warning(
                "%s cannot tell whether a form that was answered by a redirect has succeeded, so "
                "it stays charged: call limiter.succeeded() or limiter.failed() in the view, or "
                "list the statuses that are failures, as in failures=[401]",
                limit.name,
            )


class EnvironContext(RequestContext):
    """What Flask's and Django's requests have in common."""

    def header(self, name: str) -> str | None:
        variable = name.upper().replace("-", "_")
        value: str | None = self.source.get(
            variable if variable.startswith("CONTENT_") else f"HTTP_{variable}"
        )
        return value
