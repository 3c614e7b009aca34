"""The examples of docs/redis.md, against the test's own server."""

import re
import shlex
import subprocess

import pytest


@pytest.fixture
def page(root):
    return (root / "docs" / "redis.md").read_text()


def test_the_session(page, command, server):
    session = re.search(r"```console\n(.*?)```", page, re.DOTALL)[1]
    steps = re.findall(
        r"^\$ (.*)\n([^$]*)", session.replace("6379", str(server.port)), re.MULTILINE
    )
    assert len(steps) == 2
    for line, expected in steps:
        words = [command if word == "tidegate" else word for word in shlex.split(line)]
        assert subprocess.check_output(words, text=True) == expected


def test_the_urls_open(page, connect):
    """A one-shot store does not connect until it is called."""
    urls = re.findall(r"^\| `(\S+://\S+)`", page, re.MULTILINE)
    assert [connect(url, "one_shot").opened.message for url in urls] == [""] * 7


def test_the_acl_is_enough(page, connect, server):
    server.call(*re.search(r"^ACL .*", page, re.MULTILINE)[0].split())
    client = connect(f"redis://app:secret@{server.address}", prefix=None)
    answers = [client.perform(operation, "5/day") for operation in ("acquire", "pause", "reset")]
    assert [(each.message, each.degraded) for each in answers] == [("", False)] * 3
    assert client.noticed == []
