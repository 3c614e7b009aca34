"""What is decided while Redis is away holds for the whole machine, and reaches Redis in the end."""

import asyncio
import contextlib
import threading
import time

import pytest

from support.redis_servers import wait_until
from tidegate import Limiter, RateLimitExceeded, Rule

BAN = "1/hour; ban 1h up to 1d"
JOB = "r = Rule(storage, '3/day', name='jobs').acquire_sync('k'); print(r.allowed, r.degraded)"


def used(storage, text, key="k", **options):
    return Rule(storage, text, **options).peek_sync(key).limits[0].used


def deliver(storage):
    """Any call has a process look after the journal."""
    Rule(storage, "1/day").peek_sync("")
    wait_until(lambda: not storage.stats()["unsent"], "the journal")


def test_a_worker_with_no_descriptor_left_adds_a_tenth_at_most(python, url, elsewhere):
    program = """
import resource
rule = Rule(storage, "100/month")
(first, to_first), (second, to_second) = os.pipe(), os.pipe()
if is_starved := os.fork() == 0:
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
else:
    os.write(to_first, b".")
results = []
for _ in range(500):
    os.read(second if is_starved else first, 1)
    results.append(rule.acquire_sync("k"))
    os.write(to_first if is_starved else to_second, b".")
if not is_starved:
    os.wait()
print(sum(r.allowed for r in results), sum(r.degraded for r in results), flush=True)
"""
    starved, degraded, healthy, never = map(int, python(url, program))
    assert (degraded, never) == (500, 0)
    assert starved + healthy == used(elsewhere, "100/month") == 100


def test_a_redis_that_flaps_adds_a_tenth_at_most(link, storage, url):
    rules, done = [Rule(storage(url), "100/month") for _ in range(2)], threading.Event()

    def flap():
        while not done.wait(0.25):
            link.mend() if link.is_cut else link.cut()

    flapper = threading.Thread(target=flap)
    flapper.start()
    try:
        results = [time.sleep(0.01) or rules[i % 2].acquire_sync("k") for i in range(400)]
    finally:
        done.set()
        flapper.join()
    assert sum(result.degraded for result in results) > 50
    assert 90 <= sum(result.allowed for result in results) <= 110


def test_a_spent_key_stays_spent_for_processes_that_start_later(python, tidegate, link, url):
    assert [python(url, JOB)[0] for _ in range(4)] == ["True"] * 3 + ["False"]
    link.cut()
    assert python(url, JOB) == ["False", "True"]
    assert (
        python(
            url, f"for _ in 'abc':\n    if not os.fork():\n        {JOB}; sys.exit()\n    os.wait()"
        )
        == ["False", "True"] * 3
    )
    result = tidegate.json("acquire", "k", "--limit", "3/day", "--name", "jobs", "--store", url)
    assert (result["allowed"], result["degraded"]) == (False, True)


def test_commands_share_a_limit_whatever_their_state_directories(
    tidegate, link, url, elsewhere, tmp_path, monkeypatch
):
    link.cut()
    acquire, statuses = ["acquire", "k", "--limit", "3/day", "--store", url], []
    for number in range(5):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / str(number)))
        statuses.append(tidegate(*acquire).returncode)
    assert statuses == [0, 0, 0, 1, 1]
    link.mend()
    assert tidegate("peek", "another", *acquire[2:]).returncode == 0
    assert used(elsewhere, "3/day") == 3


@pytest.mark.parametrize("ending", ["reload", "restart", "kill"])
def test_nginx_hands_its_journal_on(nginx, link, url, elsewhere, ending):
    setup = (
        f'location /login {{ tidegate_limit "{BAN}" name=login; empty_gif; }}'
        "location /api { tidegate_limit 1000/month name=plan; empty_gif; }",
        f"tidegate_store {url};",
    )
    site = nginx(*setup)
    link.cut()
    assert site.statuses(2, "/login") + site.statuses(30, "/api") == [200, 429] + [200] * 30
    if ending == "reload":
        site.reload(*setup)
    elif ending == "restart":
        site.stop()
        site.start()
    else:
        site.kill_workers()
    link.mend()
    wait_until(lambda: used(elsewhere, "1000/month", "127.0.0.1", name="plan") == 30, "the charges")
    wait_until(lambda: Rule(elsewhere, BAN, name="login").peek_sync("127.0.0.1").banned, "the ban")


def test_a_second_drop_loses_none_of_it(link, storage, url, elsewhere):
    rule, keys = Rule(storage(url), "9/366d fixed_window"), range(10_000)
    link.cut()
    assert all(rule.acquire_sync(key).degraded for key in keys)

    async def peek_throughout():
        for _ in range(3):
            link.cut_after = 300_000
            link.mend()
            while not link.is_cut:
                await asyncio.gather(*(rule.peek(key) for key in keys[::200]))

    asyncio.run(peek_throughout())
    assert 0 < rule.storage.stats()["unsent"] < 10_000
    link.mend()
    deliver(rule.storage)
    witness = Rule(elsewhere, "9/366d fixed_window")

    async def read():
        return await asyncio.gather(*map(witness.peek, keys))

    assert {result.remaining for result in asyncio.run(read())} == {8}


def test_a_flood_of_short_windows_leaves_room_for_a_ban_and_a_quota(
    link, storage, url, elsewhere, caplog
):
    own = storage(url)
    link.cut()
    short, login = Rule(own, "1/hour"), Rule(own, BAN)
    assert all(short.acquire_sync(key).allowed for key in range(160_000))
    assert own.stats()["unsent"] == 150_000
    assert caplog.text.count("three quarters full") == 1
    assert [login.acquire_sync("k").banned for _ in range(2)] == [False, True]
    assert Rule(own, "100/month").acquire_sync("k", 7).allowed
    link.mend()
    deliver(own)
    assert Rule(elsewhere, BAN).peek_sync("k").banned
    assert used(elsewhere, "100/month") == 7


def test_redis_learns_of_a_permit_as_soon_as_it_is_back(link, storage, url, elsewhere):
    rule = Rule(storage(url), "1 concurrent")
    link.cut()
    with rule.hold_sync("k") as held:
        assert held.result.degraded
        link.mend()
        time.sleep(1)
        assert used(elsewhere, "1 concurrent") == 1
    assert used(elsewhere, "1 concurrent") == 0


def test_redis_learns_of_a_permit_that_the_server_gave_its_caller(serve, link, url, elsewhere):
    server = serve([{"name": "cap", "limit": "1 concurrent", "match": "never"}], "--store", url)
    link.cut()
    permit = server.call("acquire", key="1.2.3.4").json["permit"]
    link.mend()
    time.sleep(1)
    assert used(elsewhere, "1 concurrent", "1.2.3.4", name="cap") == 1
    assert server.call("release", key="1.2.3.4", permit=permit).status == 200
    assert used(elsewhere, "1 concurrent", "1.2.3.4", name="cap") == 0


def test_a_ban_keeps_its_level(link, storage, url, elsewhere):
    text = "1/hour; ban 1s up to 1h"
    rule = Rule(storage(url), text)
    link.cut()
    assert [rule.acquire_sync("k").banned for _ in range(2)] == [False, True]
    time.sleep(1.1)
    link.mend()
    deliver(rule.storage)
    assert Rule(elsewhere, text).acquire_sync("k").limits[1].retry_after == 2


def test_run_refunds_a_command_that_fails_in_an_outage(tidegate, link, url, elsewhere):
    rule = ["--limit", "1/month", "--store", url]
    job = tidegate.start(
        "run", "k", *rule, "--refund-on-failure", "--", "sh", "-c", "echo; sleep 1; false"
    )
    job.stdout.readline()
    link.cut()
    assert job.wait(30) == 1
    assert used(elsewhere, "1/month") == 1
    link.mend()
    assert tidegate("acquire", "k", *rule).returncode == 0


@pytest.mark.parametrize("change", ["flush", "replace"])
def test_a_redis_that_starts_afresh_inherits_nothing(python, redis, link, url, elsewhere, change):
    follow = "; time.sleep(0.6)"
    python(url, JOB + follow)
    link.cut()
    assert [python(url, JOB)[0] for _ in range(3)] == ["True", "True", "False"]
    if change == "flush":
        redis.call("FLUSHALL")
    else:
        redis.stop()
        redis.start()
    link.mend()
    python(url, JOB.replace("'k'", "'another'") + follow)
    assert used(elsewhere, "3/day", name="jobs") == 0
    link.cut()
    assert python(url, JOB) == ["True", "True"]


# ---- A rule's own on_failure ----


def test_a_rule_outranks_its_store_and_the_strictest_decides(link, storage, url):
    limiter = Limiter(storage=storage(f"{url}&on_failure=allow"))
    link.cut()

    def admitted(*policies):
        function = lambda: 1  # noqa: E731
        for policy in policies:
            name = f"{policy} of {policies}"
            function = limiter.limit("2/hour", name=name, on_failure=policy)(function)
        count = 0
        for _ in range(5):
            with contextlib.suppress(RateLimitExceeded):
                count += function()
        return count

    cases = [(None,), ("local",), ("deny",), ("allow", "local"), ("local", "deny")]
    assert [admitted(*case) for case in cases] == [5, 2, 0, 2, 0]
    with pytest.raises(ValueError, match="local, allow or deny"):
        limiter.limit("2/hour", on_failure="open")
    with pytest.raises(ValueError, match="local, allow or deny"):
        Rule(limiter.storage, "2/hour", on_failure="open")


def test_a_policy_file_and_nginx_take_it(serve, nginx, prepare, tidegate, link, url):
    rules = [
        {"name": name, "match": {"path": f"/{name}"}, "limit": "1/hour", "on_failure": name}
        for name in ("allow", "local", "deny")
    ]
    server = serve(rules, "--store", url)
    line = "location /{0} {{ tidegate_limit 1/hour on_failure={0}; empty_gif; }}"
    site = nginx("".join(line.format(rule["name"]) for rule in rules), f"tidegate_store {url};")
    link.cut()
    for path, statuses in ("/allow", [200, 200]), ("/local", [200, 429]), ("/deny", [503, 503]):
        assert [server.check(path).status for _ in statuses] == site.statuses(2, path) == statuses
    assert "on_failure must be" in prepare(line.format("open")).test().stderr
    server.write([rules[0] | {"on_failure": "open"}])
    assert "on_failure must be" in tidegate.error("check-config", server.file)
