"""Redis goes wrong: no hang, no crash, no double charge, and recovery without help."""

import asyncio
import contextlib
import itertools
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.redis_servers import HOST, Cluster, Sentinel, Server, free_port, wait_until
from tidegate import MemoryStorage, RedisStorage, Rule, StoreUnavailable

PLENTY = 10**6
# It never refills within a test, so what is missing from it is what was charged.
COUNTER = f"{PLENTY}/366days fixed_window"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def wait_for_redis(call, rule, key="key"):
    wait_until(lambda: not call(rule, "peek", key).degraded, "Redis to answer")


class Load:
    """Two threads and a loop of eight tasks that keep calling one key."""

    def __init__(self, url, **options):
        self.rule = Rule(RedisStorage(url, **options), COUNTER)
        self.calls = self.answered = 0
        self.errors = []
        self._healthy = {}
        self._lock = threading.Lock()
        self._stop = threading.Event()
        work = [self._call_sync, self._call_sync, lambda: asyncio.run(self._call_async())]
        self._threads = [threading.Thread(target=self._run, args=(each,)) for each in work]

    def _run(self, work):
        try:
            work()
        except BaseException as error:
            self.errors.append(error)

    def _count(self, result):
        assert result.allowed
        with self._lock:
            self.calls += 1
            self.answered += not result.degraded
            self._healthy[threading.get_ident()] = not result.degraded

    def _call_sync(self):
        while not self._stop.wait(0.002):
            self._count(self.rule.acquire_sync("key"))

    async def _call_async(self):
        while not self._stop.is_set():
            for result in await asyncio.gather(*(self.rule.acquire("key") for _ in range(8))):
                self._count(result)
            await asyncio.sleep(0.005)

    def wait_for(self, *, healthy):
        """Until every thread's latest call was answered by Redis, or none's was."""
        self._healthy.clear()
        wait_until(
            lambda: self.errors or list(self._healthy.values()) == [healthy] * 3, f"{healthy=}"
        )
        assert not self.errors

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self.errors

    def charged(self):
        wait_until(lambda: not self.rule.storage.stats()["unsent"], "the backlog to be sent")
        result = wait_until(lambda: (r := self.rule.peek_sync("key")).degraded is False and r, "it")
        return PLENTY - result.remaining


def test_a_stalled_server_under_load(server):
    with Load(server.url) as load:
        load.wait_for(healthy=True)
        with server.stalled():
            load.wait_for(healthy=False)
        load.wait_for(healthy=True)
    assert load.answered <= load.charged() <= load.calls


def test_a_restarted_server_under_load(server):
    with Load(server.url) as load:
        load.wait_for(healthy=True)
        server.stop()
        load.wait_for(healthy=False)
        before = load.answered
        server.start()
        load.wait_for(healthy=True)
    assert load.answered - before <= load.charged() <= load.calls - before


def test_a_flushed_script_cache_under_load(server):
    with Load(server.url) as load:
        for _ in range(10):
            load.wait_for(healthy=True)
            server.call("SCRIPT", "FLUSH")
    assert load.answered == load.charged() == load.calls


def test_a_full_memory_under_load(server):
    with Load(server.url) as load:
        load.wait_for(healthy=True)
        server.call("CONFIG", "SET", "maxmemory", 1)
        load.wait_for(healthy=False)
        server.call("CONFIG", "SET", "maxmemory", 0)
        load.wait_for(healthy=True)
    assert load.answered < load.charged() == load.calls


@pytest.mark.parametrize("kill", [True, False])
def test_a_sentinel_failover_under_load(tmp_path, kill):
    with Sentinel(tmp_path) as group, Load(group.url) as load:
        load.wait_for(healthy=True)
        group.fail_over(kill=kill)
        direct = Rule(RedisStorage(group.primary.url), COUNTER)
        wait_until(lambda: group.primary.info()["role"] == "master", "the promotion")
        left = direct.peek_sync("key").remaining
        wait_until(lambda: direct.peek_sync("key").remaining < left - 50, "calls to follow")
        load.wait_for(healthy=True)
        assert PLENTY - direct.peek_sync("key").remaining <= load.calls + 10


def test_a_slot_migration_under_load_and_a_dead_node(tmp_path, call):
    with Cluster(tmp_path) as cluster:
        with Load(cluster.url) as load:
            load.wait_for(healthy=True)
            (key,) = [key for each in cluster.servers for key in each.call("KEYS", "*")]
            with cluster.migrating(cluster.servers[0].call("CLUSTER", "KEYSLOT", key)) as owner:
                load.wait_for(healthy=True)
            load.wait_for(healthy=True)
        assert load.answered == load.charged() == load.calls

        owner.stop()
        assert call(load.rule, "acquire", "key").degraded
        degraded = [call(load.rule, "acquire", number).degraded for number in range(300)]
        assert 50 < sum(degraded) < 150


def test_a_hung_server_is_waited_for_once(server, call, caplog):
    rule = Rule(RedisStorage(server.url, timeout=1), COUNTER)
    call(rule.storage, "initialize")
    with server.stalled():
        began = time.monotonic()
        assert call(rule, "acquire", "key").degraded
        assert 0.99 <= time.monotonic() - began < 5
        began = time.monotonic()
        assert all(call(rule, "acquire", "key").degraded for _ in range(50))
        assert time.monotonic() - began < 10
        assert rule.storage.stats()["degraded"] == 51
        assert len(caplog.records) == 1
    wait_for_redis(call, rule)
    wait_until(lambda: len(caplog.records) == 2, "the notice of recovery")
    # The one call that was sent ran once, and its late reply answered no other.
    assert call(rule, "acquire", "key").remaining == PLENTY - 52


@pytest.mark.parametrize("layout", [Server, Sentinel, Cluster])
def test_the_first_calls_after_a_quiet_spell_find_redis_back(tmp_path, layout):
    with layout(tmp_path) as group:
        servers = getattr(group, "servers", None) or [getattr(group, "primary", group)]
        for_threads, for_tasks = rules = [Rule(RedisStorage(group.url), "5/day") for _ in "ab"]
        assert for_threads.acquire_sync("key", 5) and not for_tasks.peek_sync("key").degraded
        with contextlib.ExitStack() as stack:
            for server in servers:
                stack.enter_context(server.stalled())
            assert all(rule.acquire_sync("other").degraded for rule in rules)
        time.sleep(1.2)

        async def five_at_once():
            return await asyncio.gather(*(for_tasks.acquire("key") for _ in range(5)))

        with ThreadPoolExecutor(5) as threads:
            results = [*threads.map(for_threads.acquire_sync, ["key"] * 5)]
        results += asyncio.run(five_at_once())
        assert [(result.allowed, result.degraded) for result in results] == [(False, False)] * 10


def test_a_crowd_waits_once_for_a_hung_server(server):
    rule = Rule(RedisStorage(server.url), COUNTER)
    rule.storage.initialize_sync()
    with server.stalled(), ThreadPoolExecutor(200) as threads:
        assert all(result.degraded for result in threads.map(rule.acquire_sync, ["key"] * 400))
    wait_until(lambda: not rule.peek_sync("key").degraded, "Redis to answer")
    assert 400 - 32 <= PLENTY - rule.peek_sync("key").remaining <= 400


@pytest.mark.parametrize("limit", ["1000/30d fixed_window", "1000/30d rolling_window", "1000/30d"])
def test_a_key_that_was_spent_stays_so_in_a_stall(server, call, limit):
    rule = Rule(server.url, limit)
    assert call(rule, "acquire", "key", 1000)
    with server.stalled():
        results = [call(rule, "acquire", key) for key in ("key", "other")]
    assert [(each.allowed, each.degraded) for each in results] == [(False, True), (True, True)]


def test_a_pause_by_another_host_holds_in_a_stall(server, call):
    here, there = (Rule(RedisStorage(server.url), "100/minute") for _ in "ab")
    call(there, "pause", "key", 600)
    assert not call(here, "acquire", "key")
    with server.stalled():
        assert call(here, "acquire", "key").retry_after > 500


def test_what_is_adjusted_in_a_stall_reaches_redis_with_no_further_call(server, call):
    here, there = (Rule(RedisStorage(server.url), COUNTER) for _ in "ab")
    with server.stalled():
        assert call(here, "peek", "key").degraded
        assert call(here, "adjust", "key", 900).degraded
    wait_until(lambda: there.peek_sync("key").remaining == PLENTY - 900, "the charge")


def test_a_degraded_charge_that_is_refunded_later_leaves_redis_as_it_was(server, call):
    rule = Rule(RedisStorage(server.url), COUNTER)
    call(rule, "acquire", "key", 5)
    with server.stalled():
        assert call(rule, "peek", "key").degraded
        charge = call(rule, "acquire", "key")
    wait_for_redis(call, rule)
    assert call(rule, "adjust", "key", -1, charge).remaining == PLENTY - 5


def test_prefixes_stay_apart_in_a_fallback_that_they_share(call):
    local, url = MemoryStorage(), f"redis://{HOST}:{free_port()}"
    rules = [Rule(RedisStorage(url, prefix, fallback=local), "1/day") for prefix in ("a:", "b:")]
    assert [call(rule, "acquire", "key").allowed for rule in rules * 2] == [1, 1, 0, 0]


def test_a_resolver_that_hangs_is_an_outage_unless_it_has_answered_before(
    server, monkeypatch, call
):
    url, look_up, hung = f"redis://localhost:{server.port}", socket.getaddrinfo, threading.Event()
    known = Rule(RedisStorage(url), COUNTER)
    call(known.storage, "initialize")
    call(known.storage, "close")
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *a, **k: look_up(*a, **k) if k or hung.wait() else None
    )
    assert call(Rule(RedisStorage(url), COUNTER), "acquire", "key").degraded
    assert not call(known, "acquire", "key").degraded
    hung.set()


def test_a_hung_server_does_not_block_the_loop(server):
    rule = Rule(RedisStorage(server.url, timeout=1), COUNTER)

    async def main():
        task = asyncio.create_task(rule.acquire("key"))
        await asyncio.sleep(0.05)
        assert not task.done()
        assert (await task).degraded

    with server.stalled():
        asyncio.run(main())


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("local", [True, True, False]), ("allow", [True] * 3), ("deny", [False] * 3)],
)
def test_every_call_follows_the_policy_from_start_up(policy, expected, call, caplog):
    storage = RedisStorage(f"redis://:sesame@{HOST}:{free_port()}", on_failure=policy)
    call(storage, "initialize")
    rule = Rule(storage, "2/day")
    results = [call(rule, "acquire", "key") for _ in range(3)]
    results += [call(rule, "peek", "key"), call(rule, "acquire", "key", block=True, timeout=0.1)]
    assert [result.allowed for result in results] == expected + expected[-1:] * 2
    assert all(result.degraded and result.headers for result in results)
    with pytest.raises(StoreUnavailable):
        call(rule, "reset", "key")
    assert len(caplog.records) == 1 and "sesame" not in caplog.text


def test_a_fallback_of_ones_own(call):
    local, url = MemoryStorage(), f"redis://{HOST}:{free_port()}"
    first, second = RedisStorage(url, fallback=local), RedisStorage(url).with_fallback(local)
    assert [call(Rule(s, "1/day"), "acquire", 0).allowed for s in (first, second)] == [True, False]
    assert first.with_fallback(MemoryStorage()) is first


@pytest.mark.parametrize("secure", [False, True])
def test_an_idle_connection_that_the_server_closed_is_no_outage(
    tmp_path, secure, certificates, call
):
    with Server(tmp_path, tls=certificates if secure else None) as server:
        rule = Rule(RedisStorage(server.url), COUNTER)
        for _ in range(3):
            assert not any(call(rule, "acquire", "key").degraded for _ in range(5))
            assert 1 <= server.call("CLIENT", "KILL", "TYPE", "normal") <= 3


@contextlib.contextmanager
def relay(server, alter):
    """Stands between a client and the server. `alter(command, reply)` gives what to answer."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection((HOST, server.port)) as up:
                while command := self.request.recv(1 << 16):
                    up.sendall(command)
                    if (reply := alter(command, up.recv(1 << 16))) is None:
                        return
                    self.request.sendall(reply)

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"{HOST}:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


GARBAGE = [
    None,
    b"HTTP/1.1 400 Bad Request\r\n\r\n",
    b"+OK\r\n",
    b"$-1\r\n",
    b":99999999999999999999999999\r\n",
    b"$3\r\n\xff\x00\xfe\r\n",
    b"-\xff\xfe\x00\r\n",
    b"$abc\r\n",
    b"$999999\r\nshort",
    b"*2\r\n-ERR inside\r\n*1\r\n*1\r\n*1\r\n*0\r\n",
    b"*1\r\n" * 5000,
    b"%1\r\n*0\r\n*0\r\n",
]


def test_garbage_for_a_reply_is_an_outage_and_nothing_is_sent_again(server, call):
    spoil = []

    def alter(command, reply):
        return spoil.pop() if spoil and b"EVALSHA" in command else reply

    with relay(server, alter) as address:
        direct = Rule(RedisStorage(server.url), COUNTER)
        for number, garbage in enumerate(GARBAGE):
            # What any other policy allowed would be delivered later, from the journal.
            rule = Rule(RedisStorage(f"redis://{address}", timeout=1, on_failure="deny"), COUNTER)
            call(rule.storage, "initialize")
            wait_for_redis(call, rule)
            spoil.append(garbage)
            assert call(rule, "acquire", number).degraded, garbage
            assert direct.peek_sync(number).remaining == PLENTY - 1
        wait_for_redis(call, rule)


def test_calls_that_are_refused_behind_another_reach_redis_later(server):
    is_refused = threading.Event()

    def alter(_, reply):
        if b"OOM" in reply:
            is_refused.set()
            time.sleep(0.05)
        return reply

    async def scenario(rule):
        assert not (await rule.acquire("key")).degraded
        server.call("CONFIG", "SET", "maxmemory", 1)
        first = asyncio.create_task(rule.acquire("key"))
        await asyncio.to_thread(is_refused.wait, 10)
        results = await asyncio.gather(first, *(rule.acquire("key") for _ in range(7)))
        assert all(result.allowed and result.degraded for result in results)

    with relay(server, alter) as address:
        rule = Rule(RedisStorage(f"redis://{address}", timeout=1), COUNTER)
        asyncio.run(scenario(rule))
        server.call("CONFIG", "SET", "maxmemory", 0)
        direct = Rule(RedisStorage(server.url), COUNTER)
        wait_until(lambda: direct.peek_sync("key").remaining < PLENTY - 1, "the backlog")
    assert direct.peek_sync("key").remaining == PLENTY - 9


def test_a_slow_handshake_completes_across_calls(tmp_path, call):
    def alter(command, reply):
        time.sleep(0.8 if b"AUTH" in command else 0)
        return reply

    with Server(tmp_path, password="sesame") as server, relay(server, alter) as address:
        rule = Rule(RedisStorage(f"redis://:sesame@{address}"), COUNTER)
        calls = itertools.count(1)
        wait_until(
            lambda: next(calls) and not call(rule, "acquire", "key").degraded, "a connection"
        )
        assert next(calls) > 2
