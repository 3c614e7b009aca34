"""The connections to one address."""

import errno
import functools
import socket
import ssl
import threading
import time
from contextlib import suppress
from typing import Any

from tidegate._native import Exchange
from tidegate.core.carrier.connection import Connection, Progress, Timer
from tidegate.core.carrier.settings import Access, Accesses, Address

_HANG_UPS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class _Refusal(ConnectionError):
    """The server's error reply to the login."""


class _BadFile(OSError):
    """A certificate or key that cannot be read."""


class Pool:
    """Any thread may use it. Each makes the connection that it needs, beside the others."""

    def __init__(self, address: Address, access: Access, connect_timeout: float) -> None:
        self._host, self._port, _ = address
        self._access = access
        self._connect_timeout = connect_timeout
        self.idle: list[Connection] = []
        self._found: list[Any] = []
        self._lock = threading.Lock()
        self._progress = Progress()
        self._tls_context = functools.lru_cache(1)(lambda minute: access.tls_context())

    def take(self, timeout: float, patient: bool) -> Connection:
        """A server that is silent for `timeout` has failed, unless the caller is `patient`."""
        try:
            while not (connection := self.idle.pop()).is_sound():
                pass
        except IndexError:
            pass
        else:
            return connection
        silence = self._connect_timeout if patient else min(timeout, self._connect_timeout)
        timer = Timer(self._connect_timeout, silence, self._progress)
        connection = self._connect(timer)
        if self._access.tls:
            connection.secure(self._read_certificates(), self._host, timer)
        login, replies = self._access.login(), list[object]()
        try:
            connection.ask(b"".join(map(_pack, login)), len(login), replies, timer)
        finally:
            if refusals := [reply for reply in replies if isinstance(reply, str)]:
                raise _Refusal(refusals[0])
        return connection

    def _read_certificates(self) -> ssl.SSLContext:
        """That is slow, so it is done at most once a minute, which still follows a renewal."""
        try:
            with self._lock:
                return self._tls_context(time.monotonic() // 60)
        except OSError as error:
            raise _BadFile(f"cannot use a certificate or key: {error}") from error

    def _connect(self, timer: Timer) -> Connection:
        choices = self._look_up(timer) if self._port else [(socket.AF_UNIX, self._host)]
        while True:
            family, *_, address = choices.pop(0)
            try:
                connection = Connection(socket.socket(family))
                connection.connect(address, timer, share=len(choices) + 1)
                return connection
            except OSError:
                if not choices:
                    raise

    def _look_up(self, timer: Timer) -> list[Any]:
        """The resolver takes no deadline, so it gets a thread. Its last good answer stands."""
        find = functools.partial(socket.getaddrinfo, self._host, self._port, 0, socket.SOCK_STREAM)
        with suppress(socket.gaierror):
            return find(flags=socket.AI_NUMERICHOST)
        done = threading.Event()

        def run() -> None:
            with suppress(OSError, UnicodeError):
                self._found = find()
            done.set()

        threading.Thread(target=run, name="tidegate", daemon=True).start()
        with suppress(TimeoutError):
            timer.wait(done.wait)
        if not self._found:
            raise ConnectionError("its name could not be looked up")
        return list(self._found)


class Pools(dict[Address, Pool]):
    def __init__(self, accesses: Accesses, connect_timeout: float) -> None:
        self._accesses, self._connect_timeout = accesses, connect_timeout

    def __missing__(self, address: Address) -> Pool:
        pool = Pool(address, self._accesses[address[2]], self._connect_timeout)
        return self.setdefault(address, pool)


def _pack(command: tuple[Any, ...]) -> bytes:
    words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def report(
    exchange: Exchange, replies: list[object], failure: BaseException | None, sent: bool
) -> bool:
    """Tell the exchange how its message fared. False says to close the connection."""
    if not failure:
        return exchange.reply(replies)
    if not sent:
        exchange.unsent()
    if isinstance(failure, _Refusal):
        replies = [str(failure)]
    if exchange.reply(replies):
        hung_up = isinstance(failure, _HANG_UPS) or "UNEXPECTED_EOF" in str(failure)
        mistaken = isinstance(failure, ssl.SSLError | _BadFile) and not hung_up
        cause = failure.__cause__ or failure
        is_local = isinstance(cause, RuntimeError) or getattr(cause, "errno", 0) in _SHORTAGES
        exchange.fail(mistaken and not is_local, is_local, ascii(str(failure))[1:-1])
    return False
