"""One request's way through its limits, whatever the framework."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple

from tidegate._native import ACQUIRE, PEEK, SCREEN, denied_by_list, perform
from tidegate.adapters.clients import Clients, Peer
from tidegate.adapters.outcome import Reply, is_form, shows_form_again
from tidegate.core.abstracts import AcquireResult
from tidegate.core.addresses import Networks
from tidegate.core.errors import BackendFailure, RateLimitExceeded, UntrustedProxyError
from tidegate.core.runners import Runner
from tidegate.core.types import Item, Key
from tidegate.limiter.ledger import Ledger
from tidegate.limiter.tab import Payment, Tab
from tidegate.limiter.terms import Computed, Limit, Terms

logger = logging.getLogger("tidegate")

PROBLEM_TYPE = "application/problem+json"
_MOST_REPORTED = 8  # a call takes 64 limits, and a rule may have 8


def stand_in_key(address_key: str) -> bytes:
    """For a request whose `key_func` gives None. It is not UTF-8, so no text can claim it."""
    return b"\xff" + address_key.encode()


class Manner(NamedTuple):
    """The settings of a limiter that concern every request."""

    clients: Clients
    exempt_addresses: Networks | None
    deny_addresses: Networks | None
    exempt_when: Computed[bool] | None
    shadow: bool
    headers: bool


class Route:
    """The limits of one endpoint.

    The early ones are charged as soon as the route is known. The late ones have functions of the
    request, which may need what authentication leaves there, so they wait for their decorator.
    """

    def __init__(self, defaults: tuple[Limit, ...], own: tuple[Limit, ...]) -> None:
        self.defaults = defaults
        self.own = own
        self.late = tuple(each for each in own if each.late)
        self.prepaid = tuple(each for each in own if each.fixed and not each.terms.per_message)
        self.early = defaults + self.prepaid
        self.plain = bool(self.early) and all(each.plain for each in self.early)
        self.has_cap = any("concurrent" in each.terms.kinds for each in self.early)
        self.per_message = any(each.terms.per_message for each in own)


class Visit(Ledger, ABC):
    """An adapter calls `enter` when it knows the route, and `finish` when it has a response.

    It calls `release` when the response has ended.
    """

    default_timeout = 30.0

    route: Route | None = None
    prepaid: tuple[Limit, ...] = ()
    unreached: tuple[Limit, ...] = ()
    per_message: tuple[Limit, ...] = ()
    succeeded: bool | None = None
    """What the view has said of itself, or its framework of it."""

    _client: tuple[str, str] | None = None
    _exempt: bool | None = None
    _searched = False
    _attached = 0
    _finishing = False
    _restated = False

    manner: Manner
    method: str

    @abstractmethod
    def request(self) -> Any:
        """What the user's functions are given, unless the endpoint has a better one."""

    @abstractmethod
    def header(self, name: str) -> str | None:
        """All the headers of a lower-case name, joined by commas."""

    @abstractmethod
    def header_names(self) -> Iterable[str | bytes]:
        """As the server spells them."""

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def peer(self) -> Peer: ...

    @abstractmethod
    def find_route(self) -> Route: ...

    @abstractmethod
    def route_name(self) -> str:
        """Stands for the route in the state of limits that no decorator has named."""

    def client(self) -> tuple[str, str]:
        """The client's address, and its key."""
        if self._client is None:
            self._client = self.manner.clients.find(self.peer(), self.header, self.header_names())
        return self._client

    def key(self, limit: Limit, given: Any) -> Key:
        if given is None:
            return stand_in_key(self.client()[1]) if limit.terms.key_func else self.client()[1]
        if isinstance(given, IPv4Address | IPv6Address):
            return stand_in_key(self.manner.clients.key_of(given))
        return super().key(limit, given)

    def who(self) -> str:
        try:
            return f"a request from {self.client()[0]!r}"
        except UntrustedProxyError:
            return f"a request through {self.peer()[0]!r}"

    def exceeded(self, result: AcquireResult) -> RateLimitExceeded:
        return RateLimitExceeded(result)

    def adopt(self, error: BaseException) -> RateLimitExceeded | None:
        """The denial that an exception stands for: this visit's own, or one raised by hand."""
        if error is not self.denial and isinstance(error, RateLimitExceeded) and error.is_clients:
            return self.deny(error.result)
        return self.denial if error is self.denial else None

    def is_preflight(self) -> bool:
        """Whether a browser asks on its own if a page may send the real request."""
        header = self.header
        return (
            self.method == "OPTIONS"
            and bool(header("origin") and header("access-control-request-method"))
            and header("content-length") in (None, "", "0")
            and not (header("transfer-encoding") or header("cookie") or header("authorization"))
        )

    async def price(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Item | None:
        if limit.terms.methods and self.method not in limit.terms.methods:
            return None
        try:
            if not self.as_preflight:
                return await super().price(limit, runner, args, kwargs)
            rule = await self.rule_for(limit, runner, args, kwargs)
            return None if rule is None else (rule, b"\xfe" + self.client()[1].encode(), 1)
        except (UntrustedProxyError, BackendFailure):
            raise
        except Exception:
            if not (self._finishing or self.as_preflight):
                raise
            logger.debug("%s cannot be worked out for this request", limit.name, exc_info=True)
            return None

    async def enter(self, runner: Runner) -> None:
        """Charge the default limits and the route's early ones, in one call."""
        if self._searched:
            return
        self._searched = True  # so that a search that fails is not made again
        manner, rules = self.manner, self.rules
        storage = rules.storage
        if manner.deny_addresses or storage._may_block():
            await self._screen(runner)
        route = self.route = self.find_route()
        self.limits += route.early
        if self.method == "OPTIONS" and self.is_preflight():
            self.unreached = route.prepaid + route.late
            await self.charge_as_preflight(route.defaults, runner)
            return
        self.prepaid, self.unreached = route.prepaid, route.late
        if not route.early:
            return
        if (manner.exempt_addresses or manner.exempt_when) and await self._is_exempt(runner):
            return
        if not route.plain:
            await self.charge(route.early, runner, (self.request(),), {})
            return
        # Most are, so that only the key is left to work out.
        charges: dict[Limit, Any] = {}
        key = self.client()[1]
        for limit in route.early:
            charges[limit] = rules.fixed(limit), key, limit.terms.cost
        if route.has_cap or storage.remote or rules.observers.any:
            await self.take(charges, ACQUIRE, self.default_timeout, runner, self)
            return
        payment = Payment(charges)
        result: Any = perform(ACQUIRE, payment._items, self.default_timeout, None)
        payment.result = result
        if not result.allowed:
            raise self.deny(result)
        self.paid += (payment,)
        if result.delay:
            self.waited += result.delay
            await runner.sleep(result.delay)

    async def _screen(self, runner: Runner) -> None:
        """A client whose address is not known meets no block. Its limits will say what is wrong."""
        try:
            address, listed = self.client()[0], self.manner.deny_addresses
            if listed and address in listed:
                raise self.deny(denied_by_list())
            result = await runner.finish(self.rules.storage._ask(SCREEN, address))
        except (UntrustedProxyError, ValueError):
            return
        if result.blocked:
            raise self.deny(result)

    async def charge_as_preflight(self, limits: tuple[Limit, ...], runner: Runner) -> None:
        """On an allowance of its own, so that a page's requests do not cost double."""
        self.as_preflight = True
        try:
            if limits and not await self._is_exempt(runner):
                await self.charge(limits, runner, (self.request(),), {})
        finally:
            self.as_preflight = False

    async def _is_exempt(self, runner: Runner) -> bool:
        if self._exempt is None:
            addresses, test = self.manner.exempt_addresses, self.manner.exempt_when
            try:
                listed = addresses is not None and self.client()[0] in addresses
            except UntrustedProxyError:
                if not self.manner.shadow:
                    raise
                listed = False
            self._exempt = listed or bool(test and await runner.call(test, (self.request(),), {}))
        return self._exempt

    def due(self, limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
        """Those of a decorator's limits that were not charged ahead of this call."""
        prepaid = self.prepaid
        self.prepaid = tuple(limit for limit in prepaid if limit not in limits)
        return tuple(limit for limit in limits if limit not in prepaid)

    def is_own(self, limits: tuple[Limit, ...], request: Any) -> bool:
        """Whether a decorator stands on the endpoint. `request` is among its arguments, or None."""
        return self.route is not None and limits[0] in self.route.own

    async def reach(
        self, limits: tuple[Limit, ...], runner: Runner, request: Any, tab: Tab | None = None
    ) -> None:
        """Charge limits at the place where they stand.

        If they are the endpoint's own, a denial refunds the whole request. Otherwise they guard a
        call with a `tab` of its own, so the endpoint's work has begun and stays charged.
        """
        self.unreached = tuple(limit for limit in self.unreached if limit not in limits)
        messages = tuple(limit for limit in limits if limit.terms.per_message)
        limits = tuple(limit for limit in limits if not limit.terms.per_message)
        (tab or self).limits += limits
        if await self._is_exempt(runner):
            return
        self.per_message += messages
        if tab:
            await self.charge_apart(limits, runner, request, tab)
        else:
            await self.charge(limits, runner, (self.request() if request is None else request,), {})

    async def charge_apart(
        self, limits: tuple[Limit, ...], runner: Runner, request: Any, tab: Tab
    ) -> None:
        """For what may happen any number of times in one visit, such as a message."""
        before, args = len(tab.paid), (self.request() if request is None else request,)
        try:
            await self.charge(limits, runner, args, {}, tab)
        except BaseException:
            tab.abandon()
            raise
        if len(self.paid) < _MOST_REPORTED:
            self.paid += tab.paid[before:]

    def attach(self, terms: Terms) -> tuple[Limit]:
        """Terms that serve many routes, such as a router's, as a limit of this one."""
        self._attached += 1
        return (Limit(terms, f"{self.route_name()}+{self._attached}"),)

    def counts_unrouted(self, reply: Reply) -> bool:
        return reply.status >= 400

    def has_failed(self, reply: Reply) -> bool:
        if self.succeeded is not None:
            return not self.succeeded
        posted = self.method == "POST" and is_form(self.header("content-type"))
        return reply.status >= 400 or (posted and shows_form_again(reply, self.path()))

    async def finish(self, reply: Reply, runner: Runner) -> bool:
        """Settle the request. False says to send the `denial` in place of this response."""
        if self.denial and self.paid and reply.status < 400:
            self.denial = None  # the endpoint caught it and carried on
        if self.denial:
            # A handler for all exceptions has taken the denial for a fault.
            mistaken = reply.status == 500 and not self._restated
            self._restated = True
            return not mistaken
        # A request that is refused before it meets its limits counts too, or passwords could be
        # guessed without end wherever they are checked ahead of the endpoint.
        self._finishing = True
        try:
            if not self._searched and self.counts_unrouted(reply):
                await self.enter(runner)
            if self.unreached and self.is_preflight():
                await self.charge_as_preflight(self.unreached, runner)
            elif self.unreached and reply.status >= 400:
                await self.reach(self.unreached, runner, None)
        except RateLimitExceeded:
            return False
        finally:
            self._finishing = False
        if self.forgives:
            await self.forgive(reply.status, self.has_failed(reply), runner)
        return True

    def known_report(self) -> AcquireResult | None:
        """What `report` gives, where that needs nothing of the store."""
        if self.denial:
            return self.denial.result
        if len(self.paid) == 1 and self.manner.headers and not (self.forgives or self.observes):
            return self.paid[0].result
        return None

    async def report(self, runner: Runner) -> AcquireResult | None:
        """The result whose headers the response carries, once the request is finished."""
        if (known := self.known_report()) is not None or not self.manner.headers:
            return known
        items = {
            (rule, key, 0): None
            for payment in self.paid
            for limit, (rule, key, _) in payment.charges.items()
            if not limit.terms.shadow
        }
        return await runner.perform(PEEK, [*items][:_MOST_REPORTED]) if items else None
