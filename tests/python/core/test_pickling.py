"""Handing algorithms and storages to other processes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import pytest

from support import redis_servers
from tidegate import GCRAAlgorithm, MemoryStorage, RedisStorage, Rule, SharedStorage


@pytest.fixture(params=["file", "redis"])
def lasting(request, tmp_path):
    if request.param == "file":
        yield SharedStorage(tmp_path / "store")
    else:
        with redis_servers.Server(tmp_path, password="secret") as server:
            yield RedisStorage(server.url, prefix="mine:")


def test_a_pool_shares_one_allowance(lasting):
    rule = Rule(lasting, "7/day", name="jobs")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(methodcaller("acquire_sync", "k"), [rule] * 10))
    assert (sum(map(bool, results)), rule.peek_sync("k").remaining) == (7, 0)


def test_a_copy_has_the_same_type_and_numbers(lasting):
    algorithm = GCRAAlgorithm(lasting, 5, 60, burst=2, name="n")
    copy = pickle.loads(pickle.dumps(algorithm))
    assert (repr(copy), type(copy.storage), copy.burst) == (repr(algorithm), type(lasting), 2)


def test_what_belongs_to_one_process_is_refused(tmp_path):
    for storage in MemoryStorage(), SharedStorage(tmp_path / "store", clock=lambda: 1.0):
        with pytest.raises(TypeError, match="belongs to this process"):
            pickle.dumps(Rule(storage, "1/day"))
