import os

from tidegate import RedisStorage, Rule


def assert_shared(call, *urls_or_clients):
    """Both reach the same state, and neither by `on_failure`."""
    prefix = os.urandom(8).hex()
    rules = [Rule(RedisStorage(each, prefix), "1/day") for each in urls_or_clients]
    results = [call(rule, "acquire", "key") for rule in rules]
    assert [(r.allowed, r.degraded) for r in results] == [(True, False), (False, False)]
