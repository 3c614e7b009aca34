from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Final, Literal, Protocol, Self, TypeAlias, TypeVar, final, type_check_only

from tidegate.core.types import Duration, Item, Key

_T = TypeVar("_T")

VERSION: Final[str]
MAX_KEY: Final[int]
SHORT_KEY: Final[int]

ACQUIRE: Final[int]
PEEK: Final[int]
RESET: Final[int]
ADJUST: Final[int]
PAUSE: Final[int]
LOWER: Final[int]
BOOK: Final[int]

ONLY_FAILURES: Final[int]
IS_ESTIMATE: Final[int]
WAITS: Final[int]
BY_ADDRESS: Final[int]
BY_AUTHORIZATION: Final[int]
IS_PREFLIGHT: Final[int]

BLOCK: Final[int]
UNBLOCK: Final[int]
LIST_DENIALS: Final[int]
LIST_BLOCKS: Final[int]
OVERRIDE: Final[int]
REMOVE_OVERRIDE: Final[int]
LIST_OVERRIDES: Final[int]

@final
class LimitFigures(tuple[Any, ...]):
    """One limit's own share of a result."""

    @property
    def name(self) -> str | None: ...
    @property
    def limit(self) -> int: ...
    @property
    def window(self) -> float: ...
    @property
    def denied(self) -> bool: ...
    @property
    def remaining(self) -> int: ...
    @property
    def retry_after(self) -> float: ...
    @property
    def reset_after(self) -> float: ...
    @property
    def used(self) -> int: ...
    @property
    def period_end(self) -> float | None: ...

@final
class AcquireResult:
    """A decision. It is true when allowed. Durations are seconds, and instants Unix seconds."""

    def __new__(
        cls,
        allowed: bool,
        remaining: int,
        limit: int,
        retry_after: float = 0.0,
        reset_after: float = 0.0,
        delay: float = 0.0,
        degraded: bool = False,
    ) -> Self: ...
    def __bool__(self) -> bool: ...
    @property
    def allowed(self) -> bool: ...
    @property
    def remaining(self) -> int: ...
    @property
    def limit(self) -> int: ...
    @property
    def retry_after(self) -> float: ...
    @property
    def reset_after(self) -> float: ...
    @property
    def reset_at(self) -> float: ...
    @property
    def delay(self) -> float: ...
    @property
    def degraded(self) -> bool: ...
    @property
    def banned(self) -> bool: ...
    @property
    def blocked(self) -> bool: ...
    @property
    def overridden(self) -> bool: ...
    @property
    def status(self) -> int: ...
    @property
    def charged_at(self) -> float: ...
    @property
    def limits(self) -> tuple[LimitFigures, ...]: ...
    @property
    def headers(self) -> dict[str, str]: ...
    @property
    def asgi_headers(self) -> list[tuple[bytes, bytes]]: ...
    @property
    def problem(self) -> bytes: ...

class Store:
    def __init__(
        self,
        url: str | tuple[str, str | None, int],
        clock: Callable[[], float] | None,
        max_memory: int | None,
        fallback: Store | None,
        isolated: bool,
    ) -> None:
        """In place of a URL, it takes the members of a tidegate_app."""
    @property
    def url(self) -> str: ...
    @property
    def _endpoint(self) -> dict[str, Any]: ...
    @property
    def _poll_interval(self) -> float: ...
    def stats(self) -> dict[str, int]: ...
    def _clear(self) -> None: ...
    def _ask(
        self,
        kind: int,
        target: str | tuple[Item] | list[Any],
        duration: Duration | None = None,
        label: str | None = None,
        rule: str | None = None,
        /,
    ) -> AcquireResult | Exchange:
        """`target`: an address, a list to fill, or an item whose cost says if it has a digest."""
    def _advertise(self, user: bytes, /) -> None: ...
    def _needs_polling(self, is_ending: bool, /) -> bool: ...
    def _open_probe(self) -> Exchange | None: ...
    def _count_decision(self, rule: str, outcome: int, degraded: bool, /) -> None: ...
    def _count_result(self, result: AcquireResult, seconds: float | None, /) -> None: ...
    def _format_metrics(self, storages: tuple[Store, ...], /) -> str: ...

class Limiter:
    def _acquire_if_free(self, key: Key, cost: int, /) -> AcquireResult | None: ...
    def _swap(self, other: Limiter, /) -> None:
        """Each takes the other's rule and store."""
    def __init__(
        self,
        store: Store,
        rule: str | tuple[int, Duration, int | None],
        algorithm: str,
        name: str | None,
        generic: bool = False,
        description: tuple[str, str, int, int, bool, str | None] = ...,
    ) -> None: ...
    @property
    def rule(self) -> str: ...
    @property
    def _kinds(self) -> tuple[str, ...]: ...
    @property
    def _first_limit(self) -> tuple[int, float, int]: ...
    def acquire_sync(
        self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
    ) -> AcquireResult: ...
    def hold(
        self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
    ) -> AbstractAsyncContextManager[Any]: ...
    def hold_sync(
        self, key: Key, cost: int = 1, block: bool = False, timeout: Duration | None = None
    ) -> AbstractContextManager[Any]: ...

@type_check_only
class _RemoteStore(Protocol):
    def _carry(self, exchange: Exchange, /) -> Coroutine[Any, Any, AcquireResult]: ...
    def _carry_sync(self, exchange: Exchange, /) -> AcquireResult: ...

_Parts: TypeAlias = tuple[int, int, int, int]

@final
class Exchange:
    """A call on Redis, as messages to send. See tidegate/exchange.h."""

    @property
    def storage(self) -> _RemoteStore: ...
    def next(
        self, spent: float, /
    ) -> tuple[tuple[str, int, bool], bytes, int, float, float, bool, _Parts] | None:
        """A tidegate_message: address, bytes, replies, delay, timeout, patient, and its parts."""
    def reply(self, replies: list[object], /) -> bool: ...
    def fail(self, misconfigured: bool, is_local: bool, reason: str, /) -> None: ...
    def unsent(self) -> None: ...
    def finish(self) -> AcquireResult:
        """The result of an admission's step goes to that admission instead."""
    def close(self) -> None: ...

class Admission:
    """See tidegate/admission.h, where a set of charges has a bit for each."""

    timeout: float
    """The longest wait under charges that have none of their own, or 0 for no limit."""
    delay: float
    """No step is taken until this has been slept and set to 0."""
    wake: Callable[[], object] | None
    loop: object
    outer: Any

    @property
    def store(self) -> Any: ...
    @property
    def charges(self) -> tuple[Any, ...]: ...
    @property
    def is_denied(self) -> bool: ...
    @property
    def holds_permits(self) -> bool: ...
    @property
    def needs_response(self) -> bool: ...
    @property
    def counts_failures(self) -> bool: ...
    @property
    def reads_response(self) -> bool:
        """Some charge counts failures, and needs more than a status to tell them."""
    def add(
        self, charges: tuple[Any, ...], default_key: Key | None = None, options: bytes = ..., /
    ) -> None:
        """With `options`, the charges are items, which are checked and all have those."""
    def charge(
        self,
        limits: tuple[Any, ...],
        runner: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        target: Admission,
        /,
    ) -> Coroutine[Any, Any, None] | None:
        """Add the limits to `target`, which is this or a call within it, and decide them.

        What is left to do is returned. It ends once the call may start, or raises the denial. This
        is for a subclass with `rules`, `default_key`, `price_and_decide` and `decide_last`.
        """
    def check_address(self, store: Store, address: str, is_listed: bool, /) -> None: ...
    def advance(self) -> bool:
        """Take a local store's steps. True if others may be left, or if it is denied."""
    def next(self) -> Exchange | float | None:
        """An exchange to carry, the seconds to sleep unless woken, or None."""
    def cancel(self) -> None: ...
    def refund(self) -> None: ...
    def leave(self, error_type: object, /) -> bool | None:
        """End the work, which has raised that or nothing, and advance."""
    def end_at_once(self) -> bool:
        """End work that has returned. False if it counts failures, or has steps left."""
    def abandon(self) -> None: ...
    def settle(self, charges: int, cost: int, /) -> None: ...
    def judge(self, charges: int, has_failed: bool, /) -> None: ...
    def note_status(self, store: Store, status: int, is_before_endpoint: bool, /) -> None: ...
    def respond(self, *response: int | str | None) -> None:
        """Takes the members of a tidegate_response, in order."""
    def summary(self, charges: int = 0, /) -> AcquireResult | None: ...
    def outcome(
        self, number: int, /
    ) -> tuple[Literal["allowed", "denied", "shadow_denied", "uncharged"], bool, str | None]:
        """A charge's outcome, whether it has a verdict, and why it could not be made."""

class Request(Admission):
    """A web request. A subclass is called for the steps that few requests take.

    Its methods for that are `client_behind_proxies()`, `_check_address_and_enter(runner, place)`,
    `_learn_route(place)`, `_charge_unless_excused(route, runner)` and `_tightest_result()`.
    """

    limiter: Any
    settings: Any
    rules: Any
    """These three are those of the attachment."""
    attachment: Any
    source: Any
    """The ASGI scope, or the WSGI environ."""
    method: str
    route: Any
    limits: tuple[Any, ...]
    prepaid: tuple[Any, ...]
    """Limits that were charged ahead of their decorator."""
    unreached: tuple[Any, ...]
    """Limits of the route that have not been charged."""
    helpers: tuple[Any, ...]
    """Calls within the request that its response is to judge, or its end to release."""
    denial: Any
    known_client: tuple[str, str] | None
    helper_result: AcquireResult | None
    """The tightest of those of the calls within the request."""
    has_entered: bool
    has_reached: bool
    """Whether a decorator on the endpoint has let the request through."""
    has_run: bool
    """Whether that decorator stood on the endpoint itself, with no check beneath it."""
    has_responded: bool

    def __new__(cls, attachment: tuple[Any, ...], source: Any, method: str, /) -> Self: ...
    def client(self) -> tuple[str, str]:
        """The client's address, and its key."""
    def default_key(self) -> Key: ...
    def enter(self, runner: Any, place: Hashable, /) -> Coroutine[Any, Any, None] | None:
        """Meet any block, then charge the default limits and the route's early ones in one call.

        `place` and the method decide the route, unless it is None. Whatever is left to do is
        returned, as from `charge`.
        """
    def enter_route(self, runner: Any, place: Hashable, /) -> Coroutine[Any, Any, None] | None:
        """The part of `enter` that follows the blocks."""
    def finish_at_once(self) -> bool:
        """False if the response may change anything, and so must be given to `finish`."""
    def missing_headers(self, present: Iterable[Any], /) -> list[Any]:
        """Those of the limits that a finished response lacks. `present` has names, or pairs."""
    @property
    def must_close(self) -> bool: ...

class AsgiRequest(Request):
    """A request in ASGI middleware. Its subclass is called for the messages that are not usual.

    Its coroutines for that are `_send_first(message)`, for one that comes before the response has
    begun, and `_send_after_steps(message)`, for the last one while a permit is on its way back.
    """

    next_receive: Callable[[], Awaitable[Any]]
    next_send: Callable[[Any], Awaitable[None]]
    gate: Any
    begun: bool
    @property
    def http(self) -> bool: ...
    def send(self, message: Any, /) -> Awaitable[None]:
        """What the app is given to send with."""
    def add_headers(self, start: Any, /) -> None: ...
    def forward(self, message: Any, /) -> Awaitable[None]:
        """Pass on a message of a response that has begun. Permits go back before the last."""
    def leave_scope(self) -> bool:
        """Gives `must_close`."""

def begin_asgi_request(
    kind: type[_T], attachment: tuple[Any, ...], scope: Any, receive: object, send: object, /
) -> _T | None:
    """List a new request in the scope. None for a lifespan, or if its limiter has one there."""

def pass_gate(gate: Any, scope: Any, receive: object, send: object, /) -> Awaitable[None]:
    """Take a request through a route's gate, and give what handles it.

    If `gate.direct` is a runner and a handler, and only one limiter has seen the request, this
    calls the request's `enter`. One that has then paid all its limits goes straight to the handler.
    Any other goes to `gate.admit`, with whatever `enter` left to await.
    """

class Guard:
    """Admits a decorated function's calls, and runs each as the present one."""

    get_present: Callable[[], Any]
    set_present: Callable[[Any], Any]
    reset_present: Callable[[Any], None]
    runner: Any
    admit_any: Callable[..., Any]
    """Is given (args, kwargs, runner) unless there are `charges`."""
    end: Callable[[Any, Any, BaseException | None], Any]
    """Is given (call, value, error) if there is more to do, and gives the value to return."""
    follows_streams: bool
    """Every call is given to `end`."""

    charges: tuple[Any, ...] | None
    """Those of every call. A key of None is what `key_func` gives."""
    kind: type[Admission]
    key_func: Callable[..., Any] | None
    get_loop: Callable[[], object] | None
    """If a charge may wait, this gives the admission its `loop`."""
    admit_by_key: Callable[..., Any]
    """Is given (charges, value, runner) if `key_func` gives no int or short str."""
    finish: Callable[..., Any]
    """Is given (call, runner) if steps are left to take, or a denial to raise."""

    find_request: Callable[[], Request | None] | None
    """For an endpoint. A request that has paid its `limits` ahead goes straight through."""
    limits: tuple[Any, ...]
    is_bare: bool
    """What such a request takes for `has_run`."""
    added: str | None
    """A keyword argument that must then be None, and is taken away."""

    def admit(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        """Its admission, or None if it is part of a longer call, or a coroutine for either."""
    def run(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], /
    ) -> Any:
        """Admit a sync call, make it and end it."""

class Hold:
    """If entering or leaving has steps left, a subclass is called to take them.

    Its methods for that are `_finish_entering(block)` and `_finish_leaving()`. One that may wait is
    also asked for `_get_loop()`.
    """

    _admission: Any
    _result: AcquireResult | None
    def _enter(self) -> Any: ...
    def _exit(self, *exception: object) -> None: ...
    def _aenter(self) -> Coroutine[Any, Any, Any]: ...
    def _aexit(self, *exception: object) -> Coroutine[Any, Any, None]: ...

@final
class Ready:
    """An awaitable that already has its value."""

def set_subclasses(async_hold: type, sync_hold: type, admission: type, /) -> None: ...
def make_hold(
    is_sync: bool, items: tuple[Item, ...], block: bool, timeout: Duration | None, /
) -> Any: ...

@final
class Networks:
    """IP addresses and CIDR ranges."""

    def __new__(cls, ranges: Iterable[str], /) -> Self: ...
    def __contains__(self, address: str, /) -> bool: ...

def address_key(address: str, ipv6_prefix: int = 64) -> str: ...
def find_client(
    peer: str | None,
    forwarded_for: str | None,
    trusted_proxies: Networks | int | None,
    ipv6_prefix: int,
    /,
) -> tuple[str, str]: ...
def is_preflight(method: str, headers: list[tuple[str, str]], /) -> bool: ...
def charge_options(
    flags: int, timeout: Duration | None, failures: str | None = None, priority: int = 0, /
) -> bytes: ...
def run_sync(work: Coroutine[Any, Any, _T], /) -> _T:
    """Run to its end a coroutine that awaits only a SyncRunner."""

def set_spare_zone_directory(path: bytes, /) -> None: ...
def check_rule(rule: str, algorithm: str, /) -> str: ...
def kinds_in_rule(rule: str, algorithm: str, /) -> tuple[str, ...]:
    """Each limit's algorithm, or "calendar", "concurrent" or "ban"."""

def perform(
    operation: int,
    items: Sequence[Item],
    argument: Duration | AcquireResult | None,
    /,
) -> AcquireResult | Exchange: ...
def check_timeout(timeout: Duration, /) -> float: ...
def join_messages(messages: list[tuple[bytes, _Parts]], /) -> bytes:
    """One command for up to 64 messages that have keys, and the same slot."""

def is_quiet(descriptor: int, inode: int, /) -> bool:
    """Whether the descriptor is still that socket, and has nothing to be read."""

def read_replies(data: bytes, replies: list[object], /) -> bytes:
    """Add the whole replies to the list, and return what is left. An error reply becomes a str."""
