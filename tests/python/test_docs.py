"""The manual's Python examples run, and print what they say."""

import contextlib
import io
import json
import math
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def python_blocks(path):
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    assert blocks
    return blocks


def test_the_guide(root):
    for block in python_blocks(root / "docs/python.md"):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block, {})
        assert output.getvalue().splitlines() == re.findall(r"print\(.*\)  # (.*)", block)


def test_the_pacing_page_quotes_its_example(root):
    (block,) = python_blocks(root / "docs/pacing.md")
    assert block in (root / "examples/python/pace_provider.py").read_text()


class Provider(ThreadingHTTPServer):
    """Refills its allowances of requests and tokens continuously, by its own arithmetic."""

    def __init__(self, requests, tokens):
        super().__init__(("127.0.0.1", 0), Completion)
        self.rates = self.levels = (requests, tokens)
        self.updated = time.monotonic()
        self.closed_until = 0
        self.close_for = 0
        self.refusals = 0
        self.lock = threading.Lock()

    def wait_for(self, tokens):
        """Charges a call and returns 0, or returns the seconds to wait."""
        with self.lock:
            now = time.monotonic()
            if self.close_for:
                self.closed_until, self.close_for = now + self.close_for, 0
            pairs = zip(self.rates, self.levels, strict=True)
            calls, room = (min(rate, level + rate * (now - self.updated)) for rate, level in pairs)
            if now < self.closed_until or calls < 1 or room < tokens:
                self.refusals += 1
                return max(1, math.ceil(self.closed_until - now))
            self.levels, self.updated = (calls - 1, room - tokens), now
            return 0


class Completion(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tokens = min(int(request["prompt"]), request["max_tokens"])
        wait = self.server.wait_for(tokens)
        self.send_response(429 if wait else 200)
        self.send_header("Retry-After", str(wait))
        self.end_headers()
        self.wfile.write(json.dumps({"text": request["prompt"], "tokens": tokens}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with Provider(requests=40, tokens=6000) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def pace(root, provider, new_url):
    command = [sys.executable, root / "examples/python/pace_provider.py", "--window=1"]
    command += [f"http://127.0.0.1:{provider.server_port}", f"--store={new_url('shared')}"]

    def run(prompts, requests=40, tokens=6000):
        limits = [f"--requests={requests}", f"--tokens={tokens}"]
        lines = "\n".join(map(str, prompts))
        replies = subprocess.check_output(command + limits, input=lines, text=True, env={})
        assert sorted(map(int, replies.split())) == sorted(prompts)

    return run


@pytest.mark.parametrize("prompts", [[1, 9] * 25, [200, 300] * 15], ids=["requests", "tokens"])
def test_two_paced_processes_draw_no_429(pace, provider, prompts):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(pace, [prompts] * 2))
    assert provider.refusals == 0


def test_the_provider_refuses_a_client_that_is_not_paced(pace, provider):
    provider.rates = provider.levels = (4, 6000)
    pace([1] * 12, requests=1000)
    assert provider.refusals > 0


def test_the_example_obeys_a_429(pace, provider):
    provider.close_for = 1
    pace([1] * 20)
    assert 1 <= provider.refusals <= 4  # no more than the calls that were in flight
