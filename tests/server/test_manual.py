"""The examples and the table of metrics in docs/server.md."""

import json
import os
import re
import shlex
import subprocess

import pytest


@pytest.fixture
def page(root):
    return (root / "docs/server.md").read_text()


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_examples_print_what_they_show(serve, page):
    servers = [
        serve(None, *shlex.split(blocks(page, "sh")[0])[2:]),
        serve(blocks(page, "yaml")[0]),
    ]
    for server, session in zip(servers, blocks(page, "console"), strict=True):
        line, shown = session.split("\n", 1)
        arguments = shlex.split(line.replace("8429", str(server.address[1])))[1:]
        printed = subprocess.check_output(arguments, text=True, env={"PATH": os.environ["PATH"]})
        assert re.fullmatch(re.escape(shown).replace(re.escape("..."), ".*"), printed)


def test_the_metrics_and_the_log_line_are_as_listed(serve, page):
    server = serve(None, "--limit", "1/day")
    assert server.allowed(2) == 1
    served = re.findall(r"# TYPE (\w+)", server.request("/metrics").body.decode())
    assert set(re.findall(r"`(tidegate_\w+)`", page)) == set(served)
    assert json.loads(blocks(page, "json")[0]).keys() == server.events[0].keys()
