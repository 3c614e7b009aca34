import json
import random
import re

import pytest


def suggest(replay, content, *options):
    return replay.run(replay.write("in", content), "--suggest", *options)


def visits(clients, hours=6):
    pick = random.Random(3).randrange
    starts = [(pick(3600 * hours), client) for client in range(clients) for _ in range(pick(1, 4))]
    return "time,key\n" + "".join(
        f"{start + pick(50)},{client}\n" for start, client in starts for _ in range(pick(1, 12))
    )


def test_each_suggestion_is_a_real_replay_of_a_round_rule(replay, demo_log):
    found = json.loads(suggest(replay, demo_log, "--json").stdout)
    assert [each["level"] for each in found] == ["strict", "moderate", "loose"]
    for each in found:
        assert re.fullmatch(r"(15|\d)0*/minute; (15|\d)0*/hour", each["rule"])
        (plain,) = replay.json(demo_log, limit=each["rule"])
        assert {name: each[name] for name in plain} == plain
        assert each["hardest_hit"][0]["key"] == "203.0.113.66"
    assert found[0]["denied"] > found[1]["denied"] > found[2]["denied"]
    assert suggest(replay, demo_log).stderr == ""


@pytest.mark.parametrize("clients", [20, 60, 1000])
def test_a_few_abusive_clients_do_not_set_the_limit(replay, clients):
    abuse = "".join(f"{t / 10},bot{bot}\n" for bot in range(4) for t in range(2000 * (bot + 1)))
    calm, abused = (
        json.loads(suggest(replay, visits(clients) + more, "--json").stdout) for more in ("", abuse)
    )
    assert [each["rule"] for each in calm] == [each["rule"] for each in abused]
    assert (calm[2]["keys_denied"], abused[2]["keys_denied"]) == (0, 4)


@pytest.mark.parametrize("content", [visits(5), "time,key\n1,a\n", visits(40, hours=1)])
def test_a_log_that_is_too_short_is_said_to_be(replay, content):
    assert "too short to tell" in suggest(replay, content).stderr
