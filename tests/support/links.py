"""A network between a client and a server, which can be slow, stall, be cut or alter replies."""

import contextlib
import queue
import socket
import threading
import time

from support.redis_servers import HOST


class Link:
    """`delay` is the round trip that it adds. While it is cut, it hangs up on every connection."""

    def __init__(self, server, delay=0.0):
        self.server, self.delay = server, delay
        self.is_cut = False
        self.cut_after = None
        """How many more bytes may go to the server before it is cut."""
        self.tamper = lambda reply: reply
        """Gets each piece of a reply, and gives bytes, an iterator of them, or None to hang up."""
        self.requests = 0
        """How many pieces have gone to the server."""
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = set()
        self._listener = socket.create_server((HOST, 0), backlog=512)
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.url = server.url_of("", self.address)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        self._flowing.set()

    def cut(self):
        self.is_cut, self.cut_after = True, None
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def stall(self):
        self._flowing.clear()

    def mend(self):
        self.is_cut = False
        self._flowing.set()

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with (
            near,
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self.server.port)) as far,
        ):
            self._sockets |= {near, far}
            if not self.is_cut:
                back = threading.Thread(target=self._carry, args=[far, near, False], daemon=True)
                back.start()
                self._carry(near, far, True)
                back.join()
            self._sockets -= {near, far}

    def _carry(self, source, target, is_outward):
        """Pieces are delayed side by side, as on a wire, and what was sent arrives in the end."""
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pieces = queue.SimpleQueue()

        def deliver():
            with contextlib.suppress(OSError):
                for due, piece in iter(pieces.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    self._flowing.wait()
                    self.requests += is_outward
                    parts = piece if is_outward else self.tamper(piece)
                    if parts is None:
                        break
                    for part in [parts] if isinstance(parts, bytes) else parts:
                        target.sendall(part)
                    if is_outward and self.cut_after is not None:
                        self.cut_after -= len(piece)
                        if self.cut_after <= 0:
                            self.cut()
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_WR)

        deliverer = threading.Thread(target=deliver, daemon=True)
        deliverer.start()
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                pieces.put((time.monotonic() + self.delay / 2, piece))
        pieces.put(None)
        deliverer.join()
