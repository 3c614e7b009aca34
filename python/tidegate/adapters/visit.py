"""One request's way through its limits, whatever the framework."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from tidegate.core.abstracts import AcquireResult
from tidegate.core.addresses import find_client
from tidegate.core.algorithms import AlgorithmType, Rule
from tidegate.core.calls import Key, acquire_all_sync
from tidegate.core.errors import BackendFailure, UntrustedProxyError
from tidegate.limiter.errors import RateLimitExceeded
from tidegate.limiter.ledger import Item, Ledger
from tidegate.limiter.runners import Runner
from tidegate.limiter.stores import Rules
from tidegate.limiter.terms import Limit, Terms

if TYPE_CHECKING:
    from tidegate.adapters.web import WebLimiter

logger = logging.getLogger("tidegate")

PROBLEM_TYPE = "application/problem+json"
_MOST_REPORTED = 8  # a call takes 64 limits, and a rule may have 8

Connection: TypeAlias = tuple[str | None, object, str | None]
"""The peer's address and port, and all X-Forwarded-For headers joined by commas."""


def stand_in_key(address_key: str) -> bytes:
    """For a request whose `key_func` gives None. It is not UTF-8, so no text can claim it."""
    return b"\xff" + address_key.encode()


class Route:
    """The limits of one endpoint on one app.

    The early ones are charged as soon as the route is known. The late ones have functions of the
    request, which may need what authentication leaves there, so they wait for their decorator.
    """

    def __init__(self, defaults: tuple[Limit, ...], own: tuple[Limit, ...], rules: Rules) -> None:
        self.defaults = defaults
        self.own = own
        self.late = tuple(each for each in own if each.late)
        self.prepaid = tuple(each for each in own if each.fixed and not each.terms.per_message)
        self.early = defaults + self.prepaid

        # Most routes need one call to a local store, with no wait, in which only the key varies.
        self.prices = [price for limit in self.early if (price := _plain_price(limit, rules))]
        self.quick = 0 < len(self.prices) == len(self.early + self.late)
        self.acquire: Callable[[str], AcquireResult] = self._acquire_all
        if [cost for _, _, cost in self.prices] == [1]:
            self.acquire = self.prices[0][1].acquire_sync

    def _acquire_all(self, key: str) -> AcquireResult:
        return acquire_all_sync([(rule, key, cost) for _, rule, cost in self.prices])


def _plain_price(limit: Limit, rules: Rules) -> tuple[Limit, Rule, int] | None:
    terms = limit.terms
    if not (limit.fixed and isinstance(terms.rule, str) and isinstance(terms.cost, int)):
        return None
    rule = rules.get(limit.policy, terms.rule, terms.algorithm)
    waits = rules.storage.remote or terms.block or AlgorithmType.LEAKY_BUCKET in rule.rule
    if waits or terms.shadow or terms.only_failures or terms.methods:
        return None
    return limit, rule, terms.cost


class Visit(Ledger, ABC):
    """An adapter calls `enter` when it knows the route, and `finish` when it has a response."""

    default_timeout = 30.0
    counts_unrouted_success: ClassVar[bool] = False

    route: Route | None = None
    prepaid: tuple[Limit, ...] = ()
    unreached: tuple[Limit, ...] = ()
    per_message: tuple[Limit, ...] = ()
    quick_result: AcquireResult | None = None
    """The one decision so far, not yet in `paid`. While it is set, `finish` may be skipped."""

    _client: tuple[str, str] | None = None
    _exempt: bool | None = None
    _searched = False
    _attached = 0
    _finishing = False
    _restated = False

    limiter: WebLimiter

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def request(self) -> Any:
        """What the user's functions are given, unless the endpoint has a better one."""

    @abstractmethod
    def connection(self) -> Connection: ...

    @abstractmethod
    def find_route(self) -> Route: ...

    @abstractmethod
    def route_name(self) -> str:
        """Stands for the route in the state of limits that no decorator has named."""

    def client(self) -> tuple[str, str]:
        """The client's address, and its key."""
        if self._client is None:
            limiter = self.limiter
            peer, port, forwarded_for = self.connection()
            if forwarded_for and peer and limiter._peers.is_rewritten(peer, port, forwarded_for):
                peer = None  # a proxy that the server trusts
            self._client = find_client(peer, forwarded_for, limiter._proxies, limiter._ipv6_prefix)
        return self._client

    def client_key(self) -> str:
        return self.client()[1]

    def key(self, limit: Limit) -> Key:
        key = self.client_key()
        return stand_in_key(key) if limit.terms.key_func else key

    def who(self) -> str:
        try:
            return f"a request from {self.client()[0]!r}"
        except UntrustedProxyError:
            return f"a request through {self.connection()[0]!r}"

    async def price(
        self, limit: Limit, runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Item | None:
        if limit.terms.methods and self.method not in limit.terms.methods:
            return None
        try:
            return await super().price(limit, runner, args, kwargs)
        except (UntrustedProxyError, BackendFailure):
            raise
        except Exception:
            if not self._finishing:
                raise
            logger.debug("%s cannot be worked out for a refused request", limit.name, exc_info=True)
            return None

    async def enter(self, runner: Runner) -> None:
        """Charge the default limits and the route's early ones, in one call."""
        if self.route is not None or self._searched:
            return
        self._searched = True  # so that a search that fails is not made again
        route = self.route = self.find_route()
        self.prepaid, self.unreached = route.prepaid, route.late
        if not (route.early or route.late):
            return
        if self.limiter._exempts and await self._is_exempt(runner):
            return
        if not route.quick:
            await self.charge(route.early, runner, (self.request(),), {})
            return
        self.quick_result = result = route.acquire(self.client_key())
        if not result:
            raise self.deny(result)

    def itemise(self) -> None:
        """Enter a quick result in the ledger, now that there is more to the request."""
        result, self.quick_result = self.quick_result, None
        if result and self.route:
            key = self.client_key()
            prices = self.route.prices
            self.paid = ((result, [(limit, (rule, key, cost)) for limit, rule, cost in prices]),)

    async def undo(self, runner: Runner, keep: int = 0) -> None:
        self.itemise()
        await super().undo(runner, keep)

    async def _is_exempt(self, runner: Runner) -> bool:
        if self._exempt is None:
            addresses, test = self.limiter._exempt_addresses, self.limiter._exempt_when
            try:
                listed = addresses is not None and self.client()[0] in addresses
            except UntrustedProxyError:
                if not self.limiter._shadow:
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
        self, limits: tuple[Limit, ...], runner: Runner, request: Any, own: bool
    ) -> None:
        """Charge limits at the place where they stand.

        If they are the endpoint's `own`, a denial refunds the whole request. Otherwise they guard
        something that the endpoint has called, so the endpoint's work has begun and stays charged.
        """
        self.itemise()
        self.unreached = tuple(limit for limit in self.unreached if limit not in limits)
        if self.limiter._exempts and await self._is_exempt(runner):
            return
        self.per_message += tuple(limit for limit in limits if limit.terms.per_message)
        limits = tuple(limit for limit in limits if not limit.terms.per_message)
        if own:
            await self.charge(limits, runner, (self.request() if request is None else request,), {})
        else:
            await self.charge_apart(limits, runner, request)

    async def charge_apart(self, limits: tuple[Limit, ...], runner: Runner, request: Any) -> None:
        """For what may happen any number of times in one visit, such as a message."""
        self.waited = 0.0
        args = (self.request() if request is None else request,)
        await self.charge(limits, runner, args, {}, keep=len(self.paid))
        self.paid = self.paid[:_MOST_REPORTED]

    def attach(self, terms: Terms) -> tuple[Limit]:
        """Terms that serve many routes, such as a router's, as a limit of this one."""
        self._attached += 1
        return (Limit(terms, f"{self.route_name()}+{self._attached}"),)

    async def finish(self, status: int, runner: Runner) -> bool:
        """Settle the request. False says to send the `denial` in place of this response."""
        if self.paid and status < 400:
            self.denial = None  # the endpoint caught it and carried on
        if self.denial:
            # A handler for all exceptions has taken the denial for a fault.
            mistaken = status == 500 and not self._restated
            self._restated = True
            return not mistaken
        # A request that is refused before it meets its limits counts too, or passwords could be
        # guessed without end wherever they are checked ahead of the endpoint.
        self._finishing = True
        try:
            if status >= 400 or self.counts_unrouted_success:
                await self.enter(runner)
            if status >= 400 and self.unreached:
                await self.reach(self.unreached, runner, None, True)
        except RateLimitExceeded:
            return False
        finally:
            self._finishing = False
        await self.forgive(status, lambda status: status >= 400, runner)
        return True

    async def report(self, runner: Runner) -> AcquireResult | None:
        """The result whose headers the response carries, once the request is finished."""
        if self.denial:
            return self.denial.result
        paid = [
            (result, charges) for result, charges in self.paid if not charges[0][0].terms.shadow
        ]
        charged = [charge for _, charges in paid for charge in charges]
        if len(paid) > 1 or any(limit.terms.only_failures for limit, _ in charged):
            states = dict.fromkeys((rule, key) for _, (rule, key, _) in charged)
            return await runner.peek([(rule, key, 0) for rule, key in states][:_MOST_REPORTED])
        return paid[0][0] if paid else self.quick_result
