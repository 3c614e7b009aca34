"""The examples and the table of metrics in docs/server.md."""

import json
import os
import re
import shlex

import pytest

from support.transcripts import blocks, check_transcript


@pytest.fixture
def page(root):
    return (root / "docs/server.md").read_text()


def test_the_examples_print_what_they_show(serve, page, tmp_path):
    servers = [
        serve(None, *shlex.split(blocks(page, "sh")[0])[2:]),
        serve(blocks(page, "yaml")[0]),
    ]
    for server, session in zip(servers, blocks(page, "console"), strict=True):
        transcript = session.replace("8429", str(server.address[1]))
        check_transcript(transcript, tmp_path, {"PATH": os.environ["PATH"]})


def test_the_metrics_and_the_log_line_are_as_listed(serve, page):
    server = serve(None, "--limit", "1/day")
    assert server.allowed(2) == 1
    served = re.findall(r"# TYPE (\w+)", server.request("/metrics").body.decode())
    assert set(re.findall(r"`(tidegate_\w+)`", page)) == set(served)
    assert json.loads(blocks(page, "json")[0]).keys() == server.events[0].keys()
