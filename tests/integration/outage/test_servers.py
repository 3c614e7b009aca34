"""Servers that are not quite the Redis that was expected."""

import contextlib
import hashlib
import socket
import socketserver
import subprocess
import sys
import threading

import pytest
from lupa import lua54

from support.proxies import find
from support.redis_servers import HOST, ReplyError, Server, free_port, read_reply, wait_until
from tidegate import ConfigurationError, Limiter, Rule, open_storage


def test_a_password_that_changes_under_a_running_server_is_an_outage(serve, nginx, tmp_path, query):
    with Server(tmp_path, password="first") as redis:
        url = f"{redis.url}{query}&on_failure=allow"
        server = serve([{"name": "api", "limit": "1/hour"}], "--store", url)
        site = nginx("tidegate_limit 1/hour; location / { empty_gif; }", f"tidegate_store {url};")
        assert (server.allowed(2), site.statuses(2, "/")) == (1, [200, 429])
        redis.call("CONFIG", "SET", "requirepass", "second")
        redis.password = "second"
        redis.call("CLIENT", "KILL", "TYPE", "normal")
        assert (server.allowed(5), site.statuses(5, "/")) == (5, [200] * 5)
        assert server.metric("store_up") == 0
        assert "password is wrong" in server.log and "password is wrong" in site.errors
        redis.call("CONFIG", "SET", "requirepass", "first")
        wait_until(lambda: server.allowed(1) == 0, "the server to recover")


@pytest.fixture
def twemproxy(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(shards):
            servers = [stack.enter_context(Server(tmp_path)) for _ in range(shards)]
            port, settings = free_port(), tmp_path / "twemproxy.yaml"
            listed = "".join(f"    - {server.address}:1\n" for server in servers)
            settings.write_text(
                f"pool:\n  listen: {HOST}:{port}\n  redis: true\n  hash: murmur\n"
                f"  distribution: modula\n  servers:\n{listed}"
            )
            words = [find("nutcracker"), "-c", settings, "-a", HOST, "-s", str(free_port())]
            stack.callback(stack.enter_context(subprocess.Popen(words)).kill)

            def is_listening():
                with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
                    return True

            wait_until(is_listening, "twemproxy")
            return f"redis://{HOST}:{port}"

        yield start


def test_a_proxy_that_shards_is_refused_at_the_start(twemproxy, tidegate, query):
    url = twemproxy(3) + query
    message = tidegate.error("serve", "--limit", "3/day", "--listen", "0", "--store", url)
    assert "one of several servers" in message
    with pytest.raises(ConfigurationError, match="one of several servers"), open_storage(url):
        pass


def test_a_proxy_to_one_server_works_although_it_hangs_up_on_info(twemproxy, python, query):
    program = """
rule = Rule(storage, "3/day", name="api")
async def main():
    return await asyncio.gather(*(rule.acquire(key % 20) for key in range(200)))
results = asyncio.run(main())
print(sum(r.allowed for r in results), sum(r.degraded for r in results))
"""
    assert python(twemproxy(1) + query, program) == ["60", "0"]


# ---- Another Lua ----

PRELUDE = b"""
local call = ...
local function protected(...)
  local ok, reply = pcall(call, ...)
  if ok then return reply end
  return {err = tostring(reply)}
end
redis, struct = {call = call, pcall = protected}, {pack = string.pack, unpack = string.unpack}
math.frexp, math.ldexp, math.pow = nil, nil, nil
"""


def encode(reply):
    if isinstance(reply, bytes):
        return b"$%d\r\n%s\r\n" % (len(reply), reply)
    if isinstance(reply, int):
        return b":%d\r\n" % reply
    if isinstance(reply, list):
        return b"*%d\r\n" % len(reply) + b"".join(map(encode, reply))
    return b"$-1\r\n" if reply is None else encode(list(reply.values()))


class Lua54(socketserver.ThreadingTCPServer):
    """Runs scripts on Lua 5.4, as Dragonfly does, and leaves their commands to a real Redis."""

    daemon_threads = True

    def __init__(self, redis):
        super().__init__((HOST, 0), self.Handler)
        self.redis, self.scripts, self.lock, self.spoil = redis, {}, threading.Lock(), b""
        self.lua = lua54.LuaRuntime(encoding=None)
        self.lua.execute(PRELUDE, self.call)

    def call(self, *words):
        reply = self.redis.call(*(f"{w:.17g}" if isinstance(w, float) else w for w in words))
        if isinstance(reply, list):
            return self.lua.table_from([False if each is None else each for each in reply])
        return reply

    def run(self, command, *words):
        if not command.startswith(b"EVAL"):
            return encode(self.redis.call(command, *words))
        script, count, *rest = words
        if command == b"EVAL":
            self.scripts[hashlib.sha1(script).hexdigest().encode()] = script
        elif not (script := self.scripts.get(script)):
            return b"-NOSCRIPT\r\n"
        self.lua.globals()[b"KEYS"] = self.lua.table_from(rest[: int(count)])
        self.lua.globals()[b"ARGV"] = self.lua.table_from(rest[int(count) :])
        return encode(self.lua.execute(self.spoil + script))

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                while words := read_reply(self.rfile):
                    try:
                        with self.server.lock:
                            reply = self.server.run(*words)
                    except (lua54.LuaError, ReplyError) as error:
                        reply = f"-ERR Error running script: {error!r}\r\n".encode()
                    self.wfile.write(reply)


@pytest.fixture
def lua(redis):
    with Lua54(redis) as server:
        server.port, server.url_of = server.server_address[1], redis.url_of
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_scripts_run_on_lua_5_4(lua, link, storage, url, elsewhere, caplog):
    link.server = lua
    own = storage(f"{url}&timeout=5s")
    kinds = ["", "gcra burst 7", "leaky_bucket", "fixed_window", "sliding_window", "rolling_window"]
    texts = [*(f"7/366d {kind}" for kind in kinds), "7/month; 3 concurrent; ban 1h"]
    rules = [Rule(own, text, name=f"rule {at}") for at, text in enumerate(texts)]

    def charge(cost):
        degraded = set()
        for rule in rules:
            result = rule.adjust_sync("k", cost + 1)
            degraded |= {result.degraded, rule.adjust_sync("k", -1, result).degraded}
        return degraded

    assert charge(2) == {False}
    for rule in rules:
        with rule.hold_sync("k", timeout=0) if rule is not rules[2] else contextlib.nullcontext():
            assert not rule.peek_sync("k", 6).allowed
    assert [rules[0].acquire_sync("k", 7).allowed for _ in range(5)] == [False] * 5
    limiter = Limiter(storage=own)
    limiter.block_sync("198.51.100.0/24", 60)
    wait_until(lambda: [each.denials for each in limiter.limited_sync()] == [5], "the denials")
    assert len(limiter.blocks_sync()) == 1
    assert not caplog.text

    link.cut()
    assert charge(3) == {True}
    link.mend()
    wait_until(lambda: not own.stats()["unsent"], "the journal")
    witnesses = [Rule(elsewhere, text, name=f"rule {at}") for at, text in enumerate(texts)]
    assert [each.peek_sync("k").limits[0].used for each in witnesses] == [6, 6, 5, 6, 6, 6, 6]


def test_a_script_that_the_server_refuses_is_a_configuration_error(lua, tidegate, query):
    lua.spoil = b"error('no such function') "
    url = f"redis://{HOST}:{lua.port}{query}&on_failure=allow"
    assert "no such function" in tidegate.error(
        "serve", "--limit", "3/day", "--listen", "0", "--store", url
    )
    with pytest.raises(ConfigurationError, match="no such function"):
        Rule(url, "3/day").acquire_sync("k")


# ---- Names ----

SLOW_NAMES = """
import socket, subprocess, sys, threading, time, urllib.request
command, port = sys.argv[1:]
names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
is_answering = threading.Event()

def answer():
    while True:
        question, asker = names.recvfrom(512)
        is_answering.wait()
        end = question.index(0, 12) + 5
        is_for_ipv4 = question[end - 3] == 1
        record = bytes.fromhex("c00c 0001 0001 00000000 0004 7f000001") * is_for_ipv4
        head = bytes.fromhex(f"8180 0001 000{is_for_ipv4:d} 0000 0000")
        names.sendto(question[:2] + head + question[12:end] + record, asker)

def ask(path):
    began = time.monotonic()
    body = urllib.request.urlopen(f"http://127.0.0.1:8429{path}").read()
    return time.monotonic() - began, body

threading.Thread(target=answer, daemon=True).start()
subprocess.Popen(["redis-server", "--port", port, "--save", ""], stdout=subprocess.DEVNULL)
url = f"redis://cache.example:{port}?on_failure=allow"
server = subprocess.Popen([command, "serve", "--limit", "9/s", "--store", url], stderr=-1)
while b"listening" not in server.stderr.readline():
    pass
slowest = max(time.sleep(0.05) or ask(path)[0] for path in ["/check", "/healthz"] * 15)
was_up = b"store_up 1" in ask("/metrics")[1]
is_answering.set()
while b"store_up 1" not in ask("/metrics")[1]:
    time.sleep(0.05)
print(slowest < 1, was_up)
"""


def test_a_name_server_that_hangs_does_not_hold_up_the_loop(command, tmp_path):
    """It has a network of its own, and all its processes end with it."""
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    setup = 'ip link set lo up; mount --bind resolv.conf /etc/resolv.conf; exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
    words = [*unshare, "--mount-proc", "sh", "-ec", setup, "sh", sys.executable, "-c", SLOW_NAMES]
    output = subprocess.check_output([*words, command, "6379"], cwd=tmp_path, timeout=30)
    assert output.split() == [b"True", b"False"]
