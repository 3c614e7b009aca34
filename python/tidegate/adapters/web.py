"""The limiter that the framework adapters specialise."""

import inspect
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from ipaddress import IPv4Address, IPv6Address
from typing import Any, ClassVar, TypedDict, TypeVar, Unpack

from tidegate.adapters.clients import Clients, ranges
from tidegate.adapters.context import RequestContext, RequestSettings, Route, address_fallback_key
from tidegate.adapters.placement import Placements
from tidegate.core.algorithms import AlgorithmType
from tidegate.core.errors import RateLimitExceeded, SetupError
from tidegate.core.runners import ASYNC, Runner
from tidegate.core.storage import Storage
from tidegate.core.types import Item, Key
from tidegate.limiter.base import BaseLimiter
from tidegate.limiter.charges import Charges, fitted
from tidegate.limiter.default_store import caller, is_under_test, next_app
from tidegate.limiter.guards import Guard, guard_async_generator, guard_coroutine, guard_function
from tidegate.limiter.observers import OnDecision
from tidegate.limiter.options import (
    Computed,
    Limit,
    LimitSpec,
    Options,
    RuleSource,
    check_flag,
    check_function,
    check_takes,
    unnamed_quota,
)
from tidegate.limiter.stores import Rules
from tidegate.limiter.wrapping import Args, Function, Kwargs, is_async, layers, limits_on, name_of

F = TypeVar("F")

_EXEMPT = "_tidegate_exempt"
_HANDLERS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")


class Settings(TypedDict, total=False):
    storage: Storage | str | None
    default_limits: RuleSource | Iterable[RuleSource]
    key_func: Computed[Key | None] | None
    algorithm: AlgorithmType | str
    trusted_proxies: Iterable[str] | int | None
    client_header: str | None
    ipv6_prefix: int
    exempt_addresses: Iterable[str]
    deny_addresses: Iterable[str]
    exempt_when: Computed[bool] | None
    shadow: bool
    show_keys: bool | None
    on_decision: OnDecision | None
    headers: bool
    on_denied: Callable[[Any, RateLimitExceeded], Any] | None


class WebLimiter(BaseLimiter):
    """Limits endpoints. The default key is the client's address, and a denial is a 429.

    storage: a Storage or URL. The default is TIDEGATE_STORE, or else one that the workers share.
    default_limits: one more allowance for each client, over all the app's routes.
    key_func, algorithm, show_keys: for the limits that give none.
    trusted_proxies: the ranges of the proxies before the app, or how many there are.
    client_header: where they give the client, if not in X-Forwarded-For.
    ipv6_prefix: how many bits of an IPv6 address make a client.
    exempt_addresses, exempt_when: ranges, and a test of the request, to which no limit applies.
    deny_addresses: ranges that get 403 on every route, as those that `block` is given do.
    shadow: log what the limits would deny, and let it through.
    on_decision: is told each limit's name, the key, the outcome and the result.
    headers: False sends the rate limit headers only with a denial.
    on_denied: makes the response from the request and the RateLimitExceeded.
    """

    _dispatch: ClassVar[str] = "dispatch"
    """The method through which a class-based view takes every request."""
    _how_to_attach: ClassVar[str] = "pass the app to Limiter(app) or limiter.init_app(app)"
    _async_runner: ClassVar[Runner] = ASYNC
    _sync_runner: ClassVar[Runner]
    _find_context: Callable[[], RequestContext | None]

    def __init__(self, **settings: Unpack[Settings]) -> None:
        if unknown := sorted(settings.keys() - Settings.__optional_keys__):
            known = ", ".join(Settings.__annotations__)
            raise TypeError(f"a Limiter has no setting {unknown[0]!r}; the settings are {known}")
        self._ipv6_prefix = settings.get("ipv6_prefix", 64)
        super().__init__(
            settings.get("storage"),
            settings.get("default_limits", ()),
            settings.get("key_func"),
            settings.get("algorithm", AlgorithmType.TOKEN_BUCKET),
            settings.get("shadow", False),
            settings.get("show_keys"),
            settings.get("on_decision"),
        )
        self._contexts: ContextVar[RequestContext | None] = ContextVar("tidegate", default=None)
        self._find_context = self._contexts.get
        self._rules: Rules | None = None
        self._placements = Placements()
        # By identity, as not every endpoint can be hashed. The entry keeps the identities in use.
        self._routes: dict[tuple[int, ...], tuple[Route, object]] = {}
        self._attached: dict[tuple[int, str, int], tuple[Limit]] = {}

        addresses, proxies = settings.get("exempt_addresses"), settings.get("trusted_proxies")
        self._settings = RequestSettings(
            Clients(proxies, settings.get("client_header"), self._ipv6_prefix),
            ranges(addresses) if addresses else None,
            ranges(denied) if (denied := settings.get("deny_addresses")) else None,
            settings.get("exempt_when"),
            self._shadow,
            settings.get("headers", True),
            bool(addresses or settings.get("exempt_when")),
        )
        self._on_denied = settings.get("on_denied")
        check_flag("headers", self._settings.headers)
        for name, *parameters in (
            ("key_func", "request"),
            ("exempt_when", "request"),
            ("on_denied", "request", "denial"),
        ):
            check_function(name, settings.get(name))
            check_takes(name, settings.get(name), parameters)

    def exempt(self, endpoint: F) -> F:
        """Leave an endpoint, or a class-based view, out of `default_limits`."""
        marked = getattr(endpoint, "__func__", endpoint)
        setattr(marked, _EXEMPT, (*getattr(marked, _EXEMPT, ()), self))
        return endpoint

    def client_address(self) -> str:
        """The address of the present request's client, read through any trusted proxies."""
        return self._context().client()[0]

    def _request_among(self, args: Args, kwargs: Kwargs) -> Any:
        """The request, if the decorated function was given it."""
        return None

    def _last_registered(self, router: object) -> object:
        """If this is an app or router, the endpoint that it was given last."""
        return None

    def _spec(self, rule: RuleSource, options: Options) -> LimitSpec:
        spec = super()._spec(rule, options)
        spec.check_functions(["request"], exact=True)
        return spec

    def _is_async(self, function: Function) -> bool:
        return is_async(function)

    def _context(self) -> RequestContext:
        context = self._find_context()
        if context is None:
            raise SetupError(
                f"this limiter has seen no request here: {self._how_to_attach}. "
                "For a function that runs outside requests, use tidegate.Limiter"
            )
        return context

    def _attach(self) -> Rules:
        """Each app has its own default store."""
        self._rules = Rules(self._chosen, next_app(), self._observers)
        return self._rules

    def _current_rules(self) -> Rules:
        if context := self._find_context():
            return context.rules
        if self._rules is None and self._chosen is None:
            raise SetupError(
                "the default store belongs to an app, and this process has made none with this "
                f"limiter: import or create the app first, and there {self._how_to_attach}"
            )
        return self._rules or self._attach()

    def _items(self, target: object, key: Any, rule: str | None) -> list[Item]:
        items, rules = super()._items(target, key, rule), self._current_rules()
        unused = rules.chosen is None and not (self._find_context() or is_under_test())
        if unused and not rules.storage.stats()["entries"]:
            logging.getLogger("tidegate").warning(
                "the store of %s is empty: if that app is running, it is as another user or in "
                "another directory",
                rules.app.source,
            )
        return items

    def _state_key(self, limit: Limit, key: Key | IPv4Address | IPv6Address | None) -> Key:
        if key is None:
            if (context := self._find_context()) is None:
                raise TypeError("there is no request here to take the address from: say which key")
            return context.client()[1]
        if isinstance(key, IPv4Address | IPv6Address):
            address = self._settings.clients.key_of(key)
            return address_fallback_key(address) if limit.spec.key_func else address
        if isinstance(key, str) and not limit.spec.key_func:
            with suppress(ValueError):
                return self._settings.clients.key_of(key)
        return fitted(key)

    def _blocked_key(self, limit: Limit, key: Any) -> Key:
        if limit.spec.key_func:
            return self._state_key(limit, key)
        address, slash, _ = str(key).partition("/")
        found = self._settings.clients.key_of(address)
        if slash and found != str(key):
            raise ValueError("a limit counts one client at a time: block a range with no name")
        return found

    def _limits_of(self, target: object) -> tuple[Limit, ...]:
        names = (self._dispatch, *_HANDLERS) if isinstance(target, type) else ()
        parts = [target, *(getattr(target, name, None) for name in names)]
        return tuple(
            dict.fromkeys(limit for part in parts for limit in self._limits_on(part, target))
        )

    def _decorate(self, target: Any, spec: LimitSpec) -> Any:
        if isinstance(target, type) and hasattr(target, self._dispatch):
            dispatch = self._dispatcher(target)
            setattr(target, self._dispatch, self._wrap(dispatch, spec, name_of(target)))
            return target
        wrapper = super()._decorate(target, spec)
        self._check_order(target, wrapper)
        return wrapper

    def _dispatcher(self, view_class: type) -> Function:
        dispatch: Function = getattr(view_class, self._dispatch)
        return dispatch

    def _check_order(self, function: Function, wrapper: Function) -> None:
        """A route decorator registers the function that it is given, so it must come last.

        Each app's routes are checked when it starts. This is sooner, and needs no attached app.
        """
        frame = caller()
        self._placements.note(function, wrapper, frame)
        routers = [*frame.f_globals.values(), *frame.f_locals.values()]
        self._placements.check(map(self._last_registered, routers))

    def _is_exempt(self, endpoint: object) -> bool:
        return any(self in getattr(layer, _EXEMPT, ()) for layer in layers(endpoint))

    def _route(self, endpoint: object, view_class: object = None, handler: object = None) -> Route:
        """`handler` is the method of `view_class` that will take the request."""
        handler = getattr(handler, "__func__", handler)
        if known := self._routes.get((id(endpoint), id(handler))):
            return known[0]
        self._placements.check([endpoint])
        parts = (endpoint, view_class, getattr(view_class, self._dispatch, None), handler)
        own = dict.fromkeys(each for part in parts for each in self._limits_on(part, view_class))
        defaults = () if any(map(self._is_exempt, parts)) else self._defaults
        route = Route(defaults, tuple(own), exists=endpoint is not None)
        self._routes[id(endpoint), id(handler)] = route, parts
        return route

    def _limits_on(self, part: object, view_class: object) -> tuple[Limit, ...]:
        return limits_on(part, self)

    def _limit_on_route(self, spec: LimitSpec) -> tuple[Limit]:
        """A spec that serves many routes, such as a router's, as a limit of the present one."""
        context = self._context()
        context.attached += 1
        place = id(spec), context.route_name(), context.attached
        if place not in self._attached:
            self._attached[place] = (Limit(spec, f"{place[1]}+{place[2]}"),)
        return self._attached[place]

    def _find_call(self) -> Charges | None:
        return self._calls.get() or self._find_context()

    def _helper_for(
        self, context: RequestContext, limits: tuple[Limit, ...], request: Any
    ) -> Charges | None:
        """None for limits that stand on the endpoint, and so are the request's own."""
        if limits[0] not in context.limits and context.is_own(limits, request):
            return None
        return context.begin_helper(self._find_call())

    def _guard(self, function: Function, limits: tuple[Limit, ...], added: str = "") -> Function:
        """`added` is a keyword argument for the wrapper alone: an error, a helper, or None."""
        present = self._calls
        hides_checks = any(hasattr(function, name) for name in ("__wrapped__", "view_class"))
        is_bare = not hides_checks and getattr(function, "__name__", "") != self._dispatch
        messages = tuple(limit for limit in limits if limit.spec.per_message)

        async def reach(
            args: Args, kwargs: Kwargs, runner: Runner, helper: Charges | None
        ) -> Charges | None:
            context = self._context()
            if due := context.due(limits) if context.prepaid else limits:
                request = self._request_among(args, kwargs)
                helper = helper or self._helper_for(context, due, request)
                await context.reach(due, runner, request, helper, messages)
            if not helper:
                context.has_reached, context.has_run = True, is_bare
            return helper

        def admit(args: Args, kwargs: Kwargs, runner: Runner) -> object:
            helper = kwargs.pop(added, None) if added else None
            if isinstance(helper, Exception):
                raise helper
            return reach(args, kwargs, runner, helper)

        def guard(runner: Runner, follows_streams: bool = False) -> Guard:
            made = Guard(admit, present, runner, follows_streams)
            made.find_request, made.added = self._find_context, added or None
            made.limits, made.is_bare = limits, is_bare
            return made

        if inspect.isasyncgenfunction(function):
            return guard_async_generator(function, guard(self._async_runner))
        if self._is_async(function):
            return guard_coroutine(function, guard(self._async_runner))
        # Also for a generator, which must be charged while the response can still be a 429.
        return guard_function(function, guard(self._sync_runner, follows_streams=True))


def check_route_quota(spec: LimitSpec) -> LimitSpec:
    """For a spec that serves many routes, under each of which it has another name."""
    if not spec.name and "calendar" in spec.kinds:
        raise unnamed_quota(spec.rule, "the name in a route's RateLimit header keeps its usage")
    return spec


def handler_of(view_class: object, method: str) -> object:
    """The method of a class-based view that takes requests of this HTTP method."""
    name = method.lower()
    handler = getattr(view_class, name, None) if name in _HANDLERS else None
    return getattr(view_class, "get", None) if handler is None and name == "head" else handler


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """`isinstance`, without waking a lazy proxy."""
    return issubclass(type(value), kind)
