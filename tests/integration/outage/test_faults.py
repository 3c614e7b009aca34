"""Two machines' processes against a Redis that comes and goes, while they are killed and replaced.

TIDEGATE_TEST_SEED and TIDEGATE_TEST_SECONDS choose another run, or a longer one.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.links import Link
from support.redis_servers import Cluster, Sentinel, Server, wait_until
from tidegate import Rule, open_storage

SEED = int(os.environ.get("TIDEGATE_TEST_SEED", "1"))
SECONDS = float(os.environ.get("TIDEGATE_TEST_SECONDS", "5"))
ACQUIRE, ADJUST = 0, 3
METER, METERS = "1000000000/366d fixed_window", [f"meter {number}" for number in range(6)]
ALLOWANCE = 100
QUOTAS = [f"{ALLOWANCE}/month", f"{ALLOWANCE}/366d sliding_window", f"{ALLOWANCE}/366d"]
PROCESSES = 2  # on each machine: one in C, and one in Python


class Worker:
    """A process that makes one call at a time, and is replaced whenever it is killed."""

    def __init__(self, words, seed):
        self.words, self.chance, self.process = words, random.Random(seed), None
        self.meters, self.quotas, self.seen = Counter(), Counter(), Counter()

    def call(self, operation, rule, key, cost):
        self.process.stdin.write(f"perform\t{operation}\t{rule}\t{key}\t{cost}\n".encode())
        answer = self.read()
        assert answer["status"] == "TIDEGATE_OK", answer
        self.seen["degraded" if answer["degraded"] else "answered"] += 1
        return answer["allowed"]

    def read(self):
        for line in self.process.stdout:
            if "notice" not in (answer := json.loads(line)):
                return answer
        raise BrokenPipeError

    def step(self):
        key = self.chance.choice(METERS)
        self.meters[key] += self.call(ACQUIRE, METER, key, 1)
        if self.chance.random() < 0.3:
            self.meters[key] -= self.call(ADJUST, METER, key, -1)
        # A new customer every second, so that some allowance is always about to run out.
        quota = self.chance.choice(QUOTAS), int(time.monotonic()) - self.chance.randrange(3)
        self.quotas[quota] += self.call(ACQUIRE, *quota, 1)
        time.sleep(0.001)

    def run(self, done):
        while not done.is_set():
            self.process = subprocess.Popen(self.words, 0, None, -1, -1, subprocess.DEVNULL)
            with self.process, contextlib.suppress(BrokenPipeError):
                self.read()
                while not done.is_set():
                    self.step()
                self.process.communicate()
            assert self.process.returncode in (0, -9)


def through_links(stack, folder):
    server = stack.enter_context(Server(folder))
    links = [stack.enter_context(Link(server)) for _ in range(2)]

    def disturb(chance):
        link = chance.choice(links)
        link.delay = chance.choice([0, 0, 0.002, 0.02, 0.3])
        chance.choice([link.cut, link.stall, link.mend])()
        time.sleep(chance.uniform(0.05, 0.6))
        link.delay = min(link.delay, 0.002)
        link.mend()

    return server.url, [link.url for link in links], disturb


def stall_or_hang_up(chance, server):
    if chance.random() < 0.3:
        server.call("CLIENT", "KILL", "TYPE", "normal")
    else:
        with server.stalled():
            time.sleep(chance.uniform(0.05, 0.6))


def on_a_cluster(stack, folder):
    cluster = stack.enter_context(Cluster(folder))
    urls = [each.url_of("+cluster", each.address) for each in cluster.servers]
    return (
        urls[2],
        urls[:2],
        lambda chance: stall_or_hang_up(chance, chance.choice(cluster.servers)),
    )


def through_a_failover(stack, folder):
    group = stack.enter_context(Sentinel(folder))
    failover = [time.monotonic() + SECONDS / 3]

    def disturb(chance):
        if failover and time.monotonic() > failover[0]:
            failover.clear()
            group.fail_over()
        stall_or_hang_up(chance, group.primary)

    return group.url, [group.url, group.url.replace("127.0.0.1", "localhost")], disturb


@pytest.mark.parametrize("layout", [through_links, on_a_cluster, through_a_failover])
def test_the_bound_holds_and_redis_ends_with_what_was_admitted(build, tmp_path, query, layout):
    chance, done, in_doubt = random.Random(SEED), threading.Event(), 0
    programs = [build / "bin/redis_client"], [sys.executable, Path(__file__).with_name("worker.py")]
    with contextlib.ExitStack() as stack:
        direct, urls, disturb = layout(stack, tmp_path)
        workers = [
            Worker([*program, url + query], chance.random()) for url in urls for program in programs
        ]
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(worker.run, done) for worker in workers]
            try:
                end = time.monotonic() + SECONDS
                while time.monotonic() < end:
                    time.sleep(chance.uniform(0.1, 0.5))
                    if chance.random() < 0.3:
                        chance.choice(workers).process.kill()
                        in_doubt += 1
                    disturb(chance)
                    # Each process that it reaches may have one call whose reply is lost.
                    in_doubt += PROCESSES if layout is through_links else len(workers)
            finally:
                done.set()
        for run in runs:
            run.result()
        for url in urls:
            storage = stack.enter_context(open_storage(url + query))
            wait_until(lambda own=storage: not own.stats()["unsent"], "the journal")
        meter = Rule(f"{direct}{query}&on_failure=deny&timeout=10s", METER)
        errors = [
            meter.peek_sync(key).limits[0].used - sum(worker.meters[key] for worker in workers)
            for key in METERS
        ]

    seen = sum((worker.seen for worker in workers), Counter())
    most = max(sum((worker.quotas for worker in workers), Counter()).values())
    print(f"{dict(seen)}; {most} of {ALLOWANCE} admitted; out by {errors}; {in_doubt} in doubt")
    assert seen["degraded"] > 10 * in_doubt
    assert ALLOWANCE <= most <= ALLOWANCE + len(urls) * ALLOWANCE // 10
    assert sum(map(abs, errors)) <= in_doubt
