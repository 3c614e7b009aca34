"""Follows the first guide and each task's page from top to bottom, as a reader would."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support.redis_servers import wait_until
from support.transcripts import check_transcript

PORTS = {"uvicorn": "8000", "redis-server": "6380"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def running(script, port, folder, environment):
    options = {"cwd": folder, "env": environment, "start_new_session": True}
    with subprocess.Popen(["sh", "-ec", script], **options) as process:
        try:
            wait_until(lambda: is_listening(port), "the server to listen")
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", ["guide", "login", "quota", "outages"])
def test_the_page_gives_what_it_shows(page, root, command, tmp_path):
    ports = {program: free_port() for program in PORTS}
    text = (root / f"docs/{page}.md").read_text()
    for program, port in PORTS.items():
        text = text.replace(port, ports[program])
    path = f"{command.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "UVICORN_PORT": ports["uvicorn"]}
    remembered, checked = "", 0  # the variables and functions that the reader has defined
    with ExitStack() as servers:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
            if language == "python":
                (tmp_path / block.split()[1]).write_text(block)
            elif language == "console":
                check_transcript(remembered + block, tmp_path, environment)
                checked += 1
            elif server := re.search(rf"^({'|'.join(PORTS)}) ", block, re.M):
                script = remembered.replace("$ ", "") + block
                servers.enter_context(running(script, ports[server[1]], tmp_path, environment))
            else:  # the packaging tests cover the commands that install
                assert re.fullmatch(r"(export .*\n)+", block) or "pip install" in block
            definitions = re.findall(r"^(?:\$ )?(export .*\n|\w+\(\) \{.*\n)", block, re.M)
            remembered += "".join(f"$ {line}" for line in definitions)
    assert checked >= 2
