"""One connection to a server, and the count of the time spent waiting for it."""

import errno
import os
import select
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from tidegate._native import is_quiet, read_replies

NO_ANSWER = "no answer in time"

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Load balancers and firewalls forget idle connections without a word, some after four minutes.
_LONGEST_IDLE = 180.0


def step_of(timeout: float) -> float:
    """Waits are made in steps, and a step counts for no more than its length.

    So the time for which other threads, greenlets or tasks keep this one from running, however
    long, costs the server one step.
    """
    return timeout / 25 if timeout > 0.025 else 0.001


class Progress:
    """How often a server has sent something to any of the connections that are being made."""

    count = 0


_NO_PROGRESS = Progress()


class Timer:
    """Gives the server `limit` seconds in all, and `silence` for any one wait.

    A server that is making `progress` with other handshakes is not silent.
    """

    __slots__ = ("limit", "progress", "silence", "spent")

    def __init__(self, limit: float, silence: float, progress: Progress = _NO_PROGRESS) -> None:
        self.limit, self.silence, self.spent, self.progress = limit, silence, 0.0, progress

    def wait(self, is_ready: Callable[[float], object], unit: int = 1, share: int = 1) -> None:
        """`is_ready` waits for a time, which it takes in seconds times `unit`."""
        heard_at, heard, step = self.spent, self.progress.count, step_of(self.silence)
        while self.spent < heard_at + self.silence and self.spent < self.limit / share:
            began = time.monotonic()
            ready = is_ready(step * unit)
            took = time.monotonic() - began
            self.spent += took if took < step else step
            if ready:
                return
            if heard != self.progress.count:
                heard_at, heard = self.spent, self.progress.count
        raise TimeoutError(NO_ANSWER)


class Connection:
    """Only the methods that take a timer block. Any that fails raises an OSError."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._inode = os.fstat(sock.fileno()).st_ino
        sock.setblocking(False)
        self.unsent = b""
        self._used_at = time.monotonic()
        self._unread = b""

    def _is_ours(self) -> bool:
        """A daemon may close every descriptor, and the number may then come to be another's."""
        try:
            return os.fstat(self.sock.fileno()).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self._is_ours():
            self.sock.close()
        else:
            self.sock.detach()

    __del__ = close

    def connect(self, address: Any, timer: Timer, share: int) -> None:
        code = self.sock.connect_ex(address)
        if code == errno.EINPROGRESS:
            self._wait(select.POLLOUT, timer, share)
            code = self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        if self.sock.family != socket.AF_UNIX:
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def secure(self, context: ssl.SSLContext, host: str, timer: Timer) -> None:
        self.sock = context.wrap_socket(self.sock, False, False, server_hostname=host)
        while True:
            try:
                return self.sock.do_handshake()
            except ssl.SSLWantReadError:
                self._wait(select.POLLIN, timer)
            except ssl.SSLWantWriteError:
                self._wait(select.POLLOUT, timer)

    def _wait(self, events: int, timer: Timer, share: int = 1) -> None:
        poller = select.poll()
        poller.register(self.sock, events)
        timer.wait(poller.poll, 1000, share)
        if timer.progress is not _NO_PROGRESS:
            timer.progress.count += events == select.POLLIN

    def flush(self) -> None:
        try:
            while self.unsent:
                if not (count := self.sock.send(self.unsent)):
                    return
                self.unsent, self._used_at = self.unsent[count:], time.monotonic()
        except _WOULD_BLOCK:
            pass

    def receive(self, replies: list[object]) -> None:
        """Add the replies that have arrived."""
        try:
            data = self.sock.recv(20_000)  # more than a TLS record, so none is left half read
        except _WOULD_BLOCK:
            return
        if not data:
            raise ConnectionError("it closed the connection")
        try:
            self._unread = read_replies(self._unread + data, replies)
        except (ValueError, MemoryError) as error:
            raise ConnectionError(f"the reply makes no sense: {error}") from error

    def ask(self, payload: bytes, count: int, replies: list[object], timer: Timer) -> None:
        self.unsent = payload
        while len(replies) < count:
            self.flush()
            self._wait(select.POLLIN | (select.POLLOUT if self.unsent else 0), timer)
            self.receive(replies)

    def is_sound(self) -> bool:
        """For one that owes no reply: whether it can be trusted with a command."""
        if not is_quiet(self.sock.fileno(), self._inode) and not self._has_only_tls_records():
            return False
        return not self._unread and time.monotonic() - self._used_at < _LONGEST_IDLE

    def _has_only_tls_records(self) -> bool:
        """Whether what there is to read is TLS's own, such as a session ticket."""
        unasked: list[object] = []
        if not self._is_ours():
            return False
        try:
            self.receive(unasked)
        except OSError:
            return False
        return not unasked
