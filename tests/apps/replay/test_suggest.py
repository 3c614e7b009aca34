import json
import random
import re
import subprocess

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


def site(line, abused):
    """Visitors, the site's calls to itself, and three clients that hammer `abused(n)`."""
    pick = random.Random(5).randrange

    def at(second):
        return f"14/Mar/2026:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"

    lines = [line("10.0.0.1", at(s), "POST /cron") for s in range(0, 30000, 200)]
    for visitor in range(100):
        start, client = pick(30000), f"192.0.2.{visitor}"
        lines += [line(client, at(start + n), f"GET /page{n}") for n in range(pick(2, 12))]
        lines += [line(client, at(start), abused(visitor))] * (visitor % 4 == 0)
    return "".join(lines) + "".join(
        line(f"203.0.113.{n % 3}", at(9000 + n), abused(n)) for n in range(900)
    )


@pytest.mark.parametrize(
    ("abused", "method", "path"),
    [
        (lambda n: "POST " + "/" * (1 + n % 2) + "xmlrpc.php", "POST", "/xmlrpc.php"),
        (lambda n: f"GET /users/{n}/photo?size={n}", "GET", "/users/*/photo"),
        (lambda n: f"PUT /o/{n:08x}-1c2d-4e5f-8a9b-0c1d2e3f4a5b", "PUT", "/o/*"),
    ],
)
def test_an_abused_path_gets_a_rule_in_a_policy_that_can_be_pasted(
    replay, command, line, abused, method, path
):
    log = site(line, abused)
    proposed = json.loads(suggest(replay, log, "--json").stdout)[1]
    (found,) = proposed["paths"]
    assert (found["method"], found["path"]) == (method, path)
    assert {row["key"] for row in found["hardest_hit"]} == {f"203.0.113.{n}" for n in range(3)}

    shown = suggest(replay, log).stdout
    policy = replay.write("policy.yaml", shown[shown.index("rules:\n") :])
    assert policy.read_text() == proposed["paths_policy"]
    subprocess.run([command, "check-config", policy], check=True, capture_output=True)
    (replayed,) = replay.json(log, "--config", policy)
    assert (replayed["requests"], replayed["denied"]) == (found["requests"], found["denied"])


def test_an_abused_path_is_found_among_more_paths_than_are_remembered(replay, line):
    def word(number):
        return "".join(chr(ord("g") + int(digit)) for digit in str(number))

    noise = "".join(line(f"10.1.{n % 250}.1", request=f"GET /{word(n)}") for n in range(100_000))
    log = noise + site(line, lambda n: "POST /login") + noise
    proposed = json.loads(suggest(replay, log, "--json").stdout)[1]
    assert [found["path"] for found in proposed["paths"]] == ["/login"]


def test_a_site_that_is_not_abused_gets_no_rule_for_a_path(replay, line):
    log = "".join(
        each for each in site(line, lambda n: "GET /a").splitlines(True) if "203" not in each
    )
    assert json.loads(suggest(replay, log, "--json").stdout)[1]["paths"] == []


def test_a_path_cannot_put_its_own_text_into_the_policy_or_the_page(replay, line, tmp_path):
    log = site(line, lambda n: "POST /a/%22%7D%0A%3Cimg%3E/b")
    proposed = json.loads(suggest(replay, log, "--json", "--html", "page.html").stdout)[1]
    assert [found["path"] for found in proposed["paths"]] == ["/a/*/b"]
    assert "<img" not in (tmp_path / "page.html").read_text()


def test_a_star_counts_the_words_that_its_rule_would_match(replay, line):
    log = site(line, lambda n: f"GET /users/{n}") + line(request="GET /users/me") * 9
    log += line(request="GET /users/me/photo") + line(request="POST /users/me")
    proposed = json.loads(suggest(replay, log, "--json").stdout)[1]
    (found,) = proposed["paths"]
    (replayed,) = replay.json(log, "--config", replay.write("p.yaml", proposed["paths_policy"]))
    assert (found["requests"], found["denied"]) == (replayed["requests"], replayed["denied"])
