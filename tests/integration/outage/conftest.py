"""Redis that is slow or away, met with the default timeouts.

Stores that name one address share a fallback, so each address stands for a machine.
"""

import contextlib
import subprocess
import sys
import uuid

import pytest

from apps.cli.conftest import tidegate
from apps.server.conftest import serve
from nginx.conftest import application, environment, module, nginx, prepare
from support.links import Link
from support.redis_servers import Server
from tidegate import open_storage

__all__ = ["application", "environment", "module", "nginx", "prepare", "serve", "tidegate"]


@pytest.fixture
def redis(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def link(redis):
    with Link(redis) as made:
        yield made


@pytest.fixture
def query():
    """A port may have been another test's, so the prefix keeps their fallbacks apart."""
    return f"?prefix={uuid.uuid4().hex}:"


@pytest.fixture
def url(link, query):
    """For the machine under test."""
    return link.url + query


@pytest.fixture
def storage():
    with contextlib.ExitStack() as stack:
        yield lambda url: stack.enter_context(open_storage(url))


@pytest.fixture
def elsewhere(redis, query, storage):
    """The storage of another machine, which never guesses."""
    return storage(f"{redis.url}{query}&on_failure=deny&timeout=10s")


@pytest.fixture
def python():
    """Runs a program that has `storage`, and gives the words that it printed."""

    def run(url, program, *arguments):
        start = "import asyncio, os, sys, time; from tidegate import *"
        text = f"{start}\nstorage = open_storage({url!r})\n{program}"
        words = [sys.executable, "-c", text, *map(str, arguments)]
        return subprocess.check_output(words, text=True, timeout=60).split()

    return run
