"""sshd's log, whose requests are failed logins."""

import pytest

FROM = "from 203.0.113.9 port 4711"


def log(*messages, stamp="Mar  3 10:00:00", program="sshd[7]"):
    return "".join(f"{stamp} host {program}: {message}\n" for message in messages)


@pytest.mark.parametrize(
    ("messages", "failures"),
    [
        ([f"Invalid user a {FROM}"], 1),
        ([f"Failed password for root {FROM} ssh2"], 1),
        ([f"Invalid user a {FROM}", f"Failed password for invalid user a {FROM} ssh2"], 1),
        ([f"Invalid user a {FROM}"] + [f"Failed password for invalid user a {FROM} ssh2"] * 3, 3),
        ([f"message repeated 4 times: [ Failed password for root {FROM} ssh2]"], 4),
        (["Connection closed by authenticating user root 203.0.113.9 port 4711 [preauth]"], 1),
        (
            [
                f"Failed password for root {FROM} ssh2",
                "Disconnected from authenticating user root 203.0.113.9 port 4711 [preauth]",
            ],
            1,
        ),
        ([f"Invalid user x from 192.0.2.1 port 1 {FROM}"], 1),
    ],
)
def test_each_failure_counts_once_against_its_address(replay, messages, failures):
    assert [key for _, key in replay.requests(log(*messages))] == ["203.0.113.9"] * failures


def test_other_lines_are_neither_requests_nor_errors(replay):
    content = log("Server listening on :: port 22.", f"Accepted publickey for a {FROM} ssh2")
    content += log("session opened for user root", program="CRON[9]")
    content += log(f"Invalid user a {FROM}", program="sshd-session[8]")
    (report,) = replay.json(content)
    assert (report["format"], report["requests"], report["unreadable_lines"]) == ("sshd", 1, 0)


@pytest.mark.parametrize("stamp", ["Mar  3 10:00:00", "2026-03-03T11:00:00.000000+01:00"])
def test_both_of_syslog_s_times_are_read_and_the_user_can_be_the_key(replay, stamp):
    content = log(f"Invalid user an admin {FROM}", stamp=stamp)
    options = ["--format", "sshd", "--year", "2026", "--key", "user"]
    assert replay.requests(content, *options) == [("1772532000", "an admin")]


@pytest.mark.parametrize("spoil", [lambda s: s.replace(" ", "\xa0"), lambda s: f"\x1b[32m{s}"])
def test_a_line_that_was_spoiled_in_copying_is_not_passed_over(replay, spoil):
    whole = log(f"Invalid user a {FROM}")
    assert replay.json(whole + spoil(whole))[0]["unreadable_lines"] == 1
