"""The limiter that the framework adapters specialise."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import Any, ClassVar, TypedDict, TypeVar, Unpack
from weakref import WeakSet

from tidegate.adapters.peers import Peers
from tidegate.adapters.visit import Route, Visit, stand_in_key
from tidegate.core.addresses import Networks, address_key, find_client
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.calls import Key
from tidegate.core.storage import Storage
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.errors import RateLimitExceeded, SetupError
from tidegate.limiter.runners import Runner, run_sync
from tidegate.limiter.stores import Rules, StoreChoice
from tidegate.limiter.terms import Computed, Limit, RuleSource, Terms, check_function
from tidegate.limiter.wrapping import (
    Args,
    Function,
    Kwargs,
    attributes_of,
    being_defined,
    guard_async_generator,
    is_async,
    layers,
    limits_on,
    name_of,
    users_frame,
)

F = TypeVar("F")

_EXEMPT = "_tidegate_exempt"
_HANDLERS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")


class Settings(TypedDict, total=False):
    storage: Storage | str | None
    default_limits: RuleSource | Iterable[RuleSource]
    key_func: Computed[Key | None] | None
    algorithm: AlgorithmType | str
    trusted_proxies: Iterable[str] | int | None
    ipv6_prefix: int
    exempt_addresses: Iterable[str]
    exempt_when: Computed[bool] | None
    shadow: bool
    on_denied: Callable[[Any, RateLimitExceeded], Any] | None


class Site(Rules):
    """What a limiter keeps for one app. Each has its own default store."""

    def __init__(self, choice: StoreChoice) -> None:
        super().__init__(choice)
        # By identity, as not every endpoint can be hashed. The entry keeps the identities in use.
        self.routes: dict[tuple[int, int], tuple[Route, object, object]] = {}


class WebLimiter(BaseLimiter):
    """Limits endpoints. The default key is the client's address, and a denial is a 429.

    storage: a Storage or URL. The default is TIDEGATE_STORE, or else one that the workers share.
    default_limits: one more allowance for each client, over all the app's routes.
    key_func, algorithm: for the limits that give none.
    trusted_proxies: the ranges of the proxies before the app, or how many there are.
    ipv6_prefix: how many bits of an IPv6 address make a client.
    exempt_addresses, exempt_when: ranges, and a test of the request, to which no limit applies.
    shadow: log what would be denied, and deny nothing.
    on_denied: makes the response from the request and the RateLimitExceeded.
    """

    _dispatch: ClassVar[str] = "dispatch"
    """The method through which a class-based view takes every request."""
    _how_to_attach: ClassVar[str] = "pass the app to Limiter(app) or limiter.init_app(app)"
    _async_runner: ClassVar[Runner] = Runner()
    _sync_runner: ClassVar[Runner]
    _find_visit: Callable[[], Visit | None]

    def __init__(self, **settings: Unpack[Settings]) -> None:
        if unknown := sorted(settings.keys() - Settings.__optional_keys__):
            known = ", ".join(Settings.__annotations__)
            raise TypeError(f"a Limiter has no setting {unknown[0]!r}; the settings are {known}")
        super().__init__(
            settings.get("default_limits", ()),
            settings.get("key_func"),
            settings.get("algorithm", AlgorithmType.TOKEN_BUCKET),
            settings.get("shadow", False),
        )
        self._choice = StoreChoice(settings.get("storage"))
        self._site: Site | None = None
        self._beneath: WeakSet[object] = WeakSet()

        proxies = settings.get("trusted_proxies")
        self._proxies = proxies if proxies is None or isinstance(proxies, int) else _ranges(proxies)
        self._ipv6_prefix = settings.get("ipv6_prefix", 64)
        find_client(None, None, self._proxies, self._ipv6_prefix)  # a bad setting fails here
        self._peers = Peers()

        addresses = settings.get("exempt_addresses")
        self._exempt_addresses = _ranges(addresses) if addresses else None
        self._exempt_when = settings.get("exempt_when")
        self._exempts = bool(addresses or self._exempt_when)
        self._on_denied = settings.get("on_denied")
        check_function("exempt_when", self._exempt_when)
        check_function("on_denied", self._on_denied)

    @property
    def storage(self) -> Storage:
        """That of the app which is serving this request, or else of the one last in use."""
        return self._current_rules().storage

    def exempt(self, endpoint: F) -> F:
        """Leave an endpoint, or a class-based view, out of `default_limits`."""
        marked = getattr(endpoint, "__func__", endpoint)
        setattr(marked, _EXEMPT, (*getattr(marked, _EXEMPT, ()), self))
        return endpoint

    def client_address(self) -> str:
        """The address of the present request's client, read through any trusted proxies."""
        return self._visit().client()[0]

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        """The request, if the decorated function was given it."""
        return None

    def _last_registered(self, router: object) -> object:
        """If this is an app or router, the endpoint that it was given last."""
        return None

    def _is_async(self, function: Function) -> bool:
        return is_async(function)

    def _visit(self) -> Visit:
        visit = self._find_visit()
        if visit is None:
            raise SetupError(
                f"this limiter has seen no request here: {self._how_to_attach}. "
                "For a function that runs outside requests, use tidegate.Limiter"
            )
        return visit

    def _new_site(self) -> Site:
        self._site = Site(self._choice)
        return self._site

    def _current_rules(self) -> Rules:
        if visit := self._find_visit():
            return visit.rules
        if self._site is None and self._choice.storage is None:
            raise SetupError(f"this limiter has no store yet: {self._how_to_attach}")
        return self._site or self._new_site()

    def _state_key(self, limit: Limit, key: Key | IPv4Address | IPv6Address | None) -> Key:
        if key is None:
            return self._visit().client_key()
        if isinstance(key, IPv4Address | IPv6Address):
            address = address_key(str(key), self._ipv6_prefix)
            return stand_in_key(address) if limit.terms.key_func else address
        if isinstance(key, str) and not limit.terms.key_func:
            with suppress(ValueError):
                return address_key(key, self._ipv6_prefix)
        return key

    def _limits_of(self, target: object) -> tuple[Limit, ...]:
        names = (self._dispatch, *_HANDLERS) if isinstance(target, type) else ()
        parts = [target, *(getattr(target, name, None) for name in names)]
        return tuple(dict.fromkeys(limit for part in parts for limit in limits_on(part, self)))

    def _decorate(self, target: Any, terms: Terms) -> Any:
        if isinstance(target, type) and hasattr(target, self._dispatch):
            dispatch = self._dispatcher(target)
            setattr(target, self._dispatch, self._wrap(dispatch, terms, name_of(target)))
            return target
        wrapper = super()._decorate(target, terms)
        self._check_order(target)
        return wrapper

    def _dispatcher(self, view_class: type) -> Function:
        dispatch: Function = getattr(view_class, self._dispatch)
        return dispatch

    def _check_order(self, function: Function) -> None:
        """A route decorator registers the function that it is given, so it must come last.

        The router that it belongs to is nearly always a variable of the code that is running, or
        an attribute of one, such as `self.router`. `_route` catches the rest.
        """
        frame = users_frame()
        variables = [*frame.f_globals.values(), *frame.f_locals.values()]
        names = set(frame.f_code.co_names)
        for attributes in [*map(attributes_of, variables)]:
            variables += [attributes[name] for name in attributes.keys() & names]
        registered = {id(self._last_registered(variable)) for variable in variables}
        for layer in (*layers(function), *being_defined(function, frame)):
            if id(layer) in registered:
                raise _misplaced(layer)
            with suppress(TypeError):
                self._beneath.add(layer)

    def _is_exempt(self, endpoint: object) -> bool:
        return any(self in getattr(layer, _EXEMPT, ()) for layer in layers(endpoint))

    def _route(
        self, site: Site, endpoint: object, view_class: object = None, handler: object = None
    ) -> Route:
        """`handler` is the method of `view_class` that will take the request."""
        handler = getattr(handler, "__func__", handler)
        if known := site.routes.get((id(endpoint), id(handler))):
            return known[0]
        if inspect.isfunction(endpoint) and endpoint in self._beneath:
            raise _misplaced(endpoint)
        parts = (endpoint, view_class, getattr(view_class, self._dispatch, None), handler)
        own = tuple(dict.fromkeys(limit for part in parts for limit in limits_on(part, self)))
        defaults = () if any(map(self._is_exempt, parts)) else self._defaults
        route = Route(defaults, own, site)
        site.routes[id(endpoint), id(handler)] = route, endpoint, handler
        return route

    def _guard(self, function: Function, limits: tuple[Limit, ...], added: str = "") -> Function:
        """`added` is a keyword argument for the wrapper alone: an error to raise, or None."""
        find_visit = self._find_visit

        async def reach(
            visit: Visit, due: tuple[Limit, ...], runner: Runner, args: Args, kwargs: Kwargs
        ) -> None:
            request = self._request_among(args, kwargs)
            await visit.reach(due, runner, request, visit.is_own(due, request))

        async def admit(args: Args, kwargs: Kwargs) -> None:
            if added and (error := kwargs.pop(added, None)):
                raise error
            visit = self._visit()
            if due := visit.due(limits):
                await reach(visit, due, self._async_runner, args, kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            visit = find_visit()
            if (
                not added and visit is not None and visit.prepaid == limits
            ):  # the usual case, without a call
                visit.prepaid = ()
            else:
                await admit(args, kwargs)
            return await function(*args, **kwargs)

        # Also for a generator, which must be charged while the response can still be a 429.
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if added and (error := kwargs.pop(added, None)):
                raise error
            visit = self._visit()
            if due := visit.due(limits):
                run_sync(reach(visit, due, self._sync_runner, args, kwargs))
            return function(*args, **kwargs)

        if inspect.isasyncgenfunction(function):
            return guard_async_generator(function, admit)
        return async_wrapper if self._is_async(function) else wrapper


def handler_of(view_class: object, method: str) -> object:
    """The method of a class-based view that takes requests of this HTTP method."""
    name = method.lower()
    handler = getattr(view_class, name, None) if name in _HANDLERS else None
    return getattr(view_class, "get", None) if handler is None and name == "head" else handler


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """`isinstance`, without waking a lazy proxy."""
    return issubclass(type(value), kind)


def _misplaced(endpoint: object) -> SetupError:
    return SetupError(
        f"{name_of(endpoint)} is routed without its limit: "
        "put @limiter.limit(...) below the route decorator"
    )


def _ranges(ranges: Iterable[str]) -> Networks:
    return Networks([ranges] if isinstance(ranges, str) else ranges)
