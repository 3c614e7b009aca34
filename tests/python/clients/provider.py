"""A stand-in for a provider of language models. Its arithmetic is its own."""

import collections
import contextlib
import gzip
import json
import math
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Bucket:
    def __init__(self, limit, window):
        self.limit, self.rate, self.level, self.at = limit, limit / window, limit, time.monotonic()

    def remaining(self, now):
        self.level, self.at = min(self.limit, self.level + self.rate * (now - self.at)), now
        return self.level

    def wait(self, now, units):
        return max(0, units - self.remaining(now)) / self.rate

    def take(self, now, units):
        self.level = self.remaining(now) - units


class Rolling:
    def __init__(self, limit, window):
        self.limit, self.window, self.taken = limit, window, collections.deque()

    def remaining(self, now):
        while self.taken and self.taken[0][0] + self.window <= now:
            self.taken.popleft()
        return self.limit - sum(units for _, units in self.taken)

    def wait(self, now, units):
        missing, wait = units - self.remaining(now), 0
        for at, freed in self.taken:
            if missing > 0:
                missing, wait = missing - freed, at + self.window - now
        return wait

    def take(self, now, units):
        self.taken.append((now, units))


class Provider(ThreadingHTTPServer):
    """A call uses a token for each four letters of its prompt, and `reply_tokens`.

    `script` holds the (status, headers, body) of replies to give ahead of the usual ones. Or
    `respond` is a function of a request's handler and JSON that gives every reply.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.gate = threading.Lock(), threading.Event()
        self.gate.set()
        self.limits, self.script, self.arrivals, self.served = {}, [], [], []
        self.cap, self.latency, self.reply_tokens = math.inf, 0, 10
        self.running = self.refusals = 0
        self.compresses, self.respond = False, None

    def handle_error(self, *_):
        pass

    def admit(self, tokens, is_anthropic):
        with self.lock:
            now, costs = time.monotonic(), {"requests": 1, "tokens": tokens}
            wait = max([each.wait(now, costs[unit]) for unit, each in self.limits.items()] + [0])
            headers = {}
            if wait or self.running >= self.cap:
                self.refusals += 1
                headers["retry-after"] = max(1, math.ceil(wait))
            else:
                self.running += 1
                self.served.append((now, tokens))
            for unit, limit in self.limits.items():
                if "retry-after" not in headers:
                    limit.take(now, costs[unit])
                full = limit.wait(now, limit.limit)
                date = (datetime.now(UTC) + timedelta(seconds=full)).isoformat()
                name = (
                    f"anthropic-ratelimit-{unit}-{{}}"
                    if is_anthropic
                    else f"x-ratelimit-{{}}-{unit}"
                )
                headers[name.format("limit")] = limit.limit
                headers[name.format("remaining")] = int(limit.remaining(now))
                headers[name.format("reset")] = date if is_anthropic else f"{full:.3f}s"
            return headers


def events_of(path, prompt, reply):
    """The whole reply, and the events of the same as a stream."""
    if path.endswith("/messages"):
        usage = {"input_tokens": prompt, "cache_read_input_tokens": 5000, "output_tokens": reply}
        whole = {"type": "message", "role": "assistant", "content": [], "usage": usage}
        start = {
            "type": "message_start",
            "message": whole | {"usage": usage | {"output_tokens": 1}},
        }
        end = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": reply}}
        return whole, [start, end, {"type": "message_stop"}]
    whole = {"choices": [], "usage": {"prompt_tokens": prompt, "total_tokens": prompt + reply}}
    if path.endswith("/responses"):
        return whole, [
            {"type": "response.created"},
            {"type": "response.completed", "response": whole},
        ]
    return whole, [{"choices": [], "usage": None}, whole]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        if "Transfer-Encoding" in self.headers:
            asked = list(iter(self.rfile.readline, b"0\r\n")), self.rfile.readline()
        else:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        server.arrivals.append(time.monotonic())
        if server.respond:
            status, headers, body = server.respond(self, asked)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            return self.answer(status, {"content-type": "application/json"} | headers, [body])
        with contextlib.suppress(IndexError):
            status, headers, body = server.script.pop(0)
            return self.answer(status, headers, [body])
        prompt = len(asked["messages"][0]["content"]) // 4
        headers = server.admit(prompt + server.reply_tokens, self.path.endswith("/messages"))
        if "retry-after" in headers:
            return self.answer(429, headers, [b'{"error": {"type": "rate_limit_error"}}'])
        time.sleep(server.latency)
        with server.lock:
            server.running -= 1
        whole, events = events_of(self.path, prompt, server.reply_tokens)
        parts = [
            f"event: {e.get('type', '')}\r\ndata: {json.dumps(e)}\r\n\r\n".encode() for e in events
        ]
        kind = "text/event-stream" if asked.get("stream") else "application/json"
        parts = parts if asked.get("stream") else [json.dumps(whole).encode()]
        return self.answer(200, headers | {"content-type": kind}, parts)

    do_GET = do_POST

    def answer(self, status, headers, parts):
        if self.server.compresses:
            headers, parts = (
                headers | {"content-encoding": "gzip"},
                [gzip.compress(b"".join(parts))],
            )
        self.send_response(status)
        for name, value in (
            headers | {"transfer-encoding": "chunked"} if status != 304 else headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        for part in [] if status == 304 else [*parts, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            self.server.gate.wait(30)

    def log_message(self, *_):
        pass
