"""Ways of reaching Redis, and sharing one allowance through it."""

import asyncio
import gc
import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from python.core.sharing import assert_shared
from support.redis_servers import Certificates, Server, wait_until
from tidegate import AlgorithmType, ConfigurationError, MemoryStorage, RedisStorage, Rule


@pytest.fixture
def prefix():
    return os.urandom(8).hex()


def test_unix_socket_user_and_database(tmp_path, call):
    with Server(tmp_path, "user app on >p@ss:/word ~* +@all") as server:
        login = "app:p%40ss%3A%2Fword@"
        url = f"redis+unix://{login}{server.socket_path}?db=3"
        assert_shared(call, url, f"valkey://{login}{server.address}/3")
        by_socket = RedisStorage(url)
        assert server.info().keys() & {"db0", "db3"} == {"db3"}
        assert "word" not in repr(by_socket) + repr(Rule(by_socket, "1/day"))


def test_wrong_settings_are_errors_and_not_outages(tmp_path, tls, single, call):
    elsewhere = Certificates(tmp_path, names="DNS:elsewhere.invalid")
    with Server(tmp_path, tls=elsewhere) as misnamed:
        for url, cause in [
            (tls.url.replace("sesame", "barley"), "password is wrong"),
            (tls.url.replace(":sesame@", ""), "password"),
            (tls.url.partition("?")[0], "certificate"),
            (f"{tls.url}.missing", "No such file"),
            (misnamed.url, "certificate"),
            (f"{single.url}/99", "DB index"),
        ]:
            storage = RedisStorage(url, "p")
            for target, *arguments in (storage, "initialize"), (Rule(storage, "1/s"), "acquire", 0):
                with pytest.raises(ConfigurationError, match=cause) as raised:
                    call(target, *arguments)
                assert "barley" not in str(raised.value)


def test_an_eviction_policy_draws_one_warning(tmp_path, caplog, call):
    with Server(tmp_path, "maxmemory 100mb", "maxmemory-policy allkeys-lru") as server:
        rule = Rule(RedisStorage(server.url, "p"), "1/day")
        wait_until(lambda: call(rule, "peek", "key") and "allkeys-lru" in caplog.text, "a warning")
        call(rule, "peek", "key")
    assert [(r.name, r.levelno) for r in caplog.records] == [("tidegate", logging.WARNING)]


PROCESS = """
import asyncio, sys, tidegate
rule = tidegate.Rule(sys.argv[1], sys.argv[2])
async def main():
    return await asyncio.gather(*(rule.acquire("key") for _ in range(20)))
print("ready", flush=True)
input()
results = asyncio.run(main()) + [rule.acquire_sync("key") for _ in range(20)]
assert not any(result.degraded for result in results)
print(sum(map(bool, results)))
"""


@pytest.mark.parametrize("kind", ["shared", "single", "cluster"])
@pytest.mark.parametrize("algorithm", AlgorithmType)
def test_c_and_python_processes_admit_exactly_the_limit(kind, algorithm, new_url, command):
    """Neither language makes enough calls to use up the limit alone."""
    url, rule = new_url(kind), f"90/366days {algorithm}{' burst 90' if algorithm == 'gcra' else ''}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pythons = [subprocess.Popen([sys.executable, "-c", PROCESS, url, rule], **pipes) for _ in "ab"]
    assert [python.stdout.readline() for python in pythons] == ["ready\n"] * 2
    arguments = [command, "acquire", "key", "--limit", rule, "--store", url]
    commands = [subprocess.Popen(arguments, stdout=subprocess.DEVNULL) for _ in range(20)]
    with ThreadPoolExecutor(2) as pool:
        counts = list(pool.map(lambda python: int(python.communicate("\n")[0]), pythons))
    statuses = [process.wait() for process in commands]
    assert set(statuses) <= {0, 1}
    assert sum(counts) + statuses.count(0) == 90


def test_a_forked_child_uses_its_own_connections(new_url):
    rule = Rule(new_url("tls"), "1000/366days")
    rule.acquire_sync("parent")

    def counts_down(key, first):
        return all(rule.acquire_sync(key).remaining == first - i for i in range(200))

    if (child := os.fork()) == 0:
        try:
            os._exit(0 if counts_down("child", 999) else 1)
        finally:
            os._exit(2)
    assert counts_down("parent", 998)
    assert os.waitpid(child, 0)[1] == 0
    assert rule.acquire_sync("parent").remaining == 798


def test_a_burst_of_tasks_is_no_outage(single, prefix):
    rule = Rule(RedisStorage(single.url, prefix), "5000/366days")

    async def main():
        return await asyncio.gather(*(rule.acquire("key") for _ in range(20_000)))

    results = asyncio.run(main())
    assert not any(result.degraded for result in results)
    assert sum(map(bool, results)) == 5000


@pytest.mark.parametrize("kind", ["single", "tls", "cluster"])
def test_a_crowd_of_busy_threads_is_no_outage(kind, new_url):
    rule = Rule(url := new_url(kind), "100/day")
    assert Rule(RedisStorage(url), "100/day").acquire_sync("key", 100)
    start = threading.Barrier(200)

    def ask(_):
        start.wait()
        return [(rule.acquire_sync("key"), sum(range(20_000)))[0] for _ in range(10)]

    with ThreadPoolExecutor(200) as threads:
        results = [result for each in threads.map(ask, range(200)) for result in each]
    assert {(result.allowed, result.degraded) for result in results} == {(False, False)}


def test_a_stalled_loop_is_no_outage(single, prefix):
    """The loop stalls at each step of connecting, loading the script and calling it."""
    rule = Rule(RedisStorage(single.url, prefix), "5/day")
    single.call("SCRIPT", "FLUSH")

    async def main(steps):
        task = asyncio.create_task(rule.acquire("key"))
        for _ in range(steps):
            await asyncio.sleep(0)
        time.sleep(0.3)
        return await task

    assert not any(asyncio.run(main(steps)).degraded for steps in (1, 4, 8, 12, 20))


def test_a_cancelled_call_does_not_get_the_next_one_its_reply(single, new_url):
    rule = Rule(new_url("single"), "100/366days")

    async def main():
        await rule.acquire("first", 50)
        with single.stalled():
            cancelled = asyncio.create_task(rule.acquire("first"))
            await asyncio.sleep(0.05)
            cancelled.cancel()
            following = asyncio.create_task(rule.acquire("second"))
            await asyncio.sleep(0.05)
        assert (await following).remaining == 99

    asyncio.run(main())


def test_connections_end_with_the_storage(tmp_path, call):
    with Server(tmp_path) as server:

        def disconnected():
            call(MemoryStorage(), "initialize")  # lets the loop run
            gc.collect()
            return server.info()["connected_clients"] == "1"

        storage = RedisStorage(server.url, "p")
        call(storage, "initialize")
        assert not disconnected()
        call(storage, "close")
        wait_until(disconnected, "close")
        assert not call(Rule(storage, "1/day"), "acquire", "key").degraded
        del storage
        wait_until(disconnected, "collection")
