"""The manual's recipes for Celery and RQ, with real workers and real SDKs."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from python.clients.provider import Bucket
from support.redis_servers import Server, wait_until
from support.transcripts import blocks

BIN = Path(sys.executable).parent
JOBS = 8
ASK_MODEL = """
import {sdk}, httpx2, tidegate
from tidegate.clients.httpx2 import PacedTransport

transport = PacedTransport("2/second", storage="{redis}", timeout=0.1)
client = {client}(base_url="{url}", api_key="sk-1", http_client=httpx2.Client(transport=transport))


def ask_model(text):
    messages = [{{"role": "user", "content": text}}]
    return client.{calls}.create(model="m", max_tokens=10, messages=messages).usage is not None
"""


@pytest.fixture
def redis(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(
    params=[
        ("openai", "openai.OpenAI", "chat.completions"),
        ("anthropic", "anthropic.Anthropic", "messages"),
    ],
    ids=lambda each: each[0],
)
def work(request, provider, redis, tmp_path, monkeypatch):
    """Gives a function that adds to the module `recipe`, and starts two workers."""
    sdk, client, calls = request.param
    provider.limits = {"requests": Bucket(2, 1)}
    monkeypatch.syspath_prepend(tmp_path)

    def start(more, *command):
        start_of_module = ASK_MODEL.format(
            sdk=sdk, client=client, calls=calls, url=provider.url, redis=redis.url
        )
        (tmp_path / "recipe.py").write_text(start_of_module + more)
        for _ in range(2):
            worker = subprocess.Popen(
                [BIN / command[0], *command[1:]], cwd=tmp_path, start_new_session=True
            )
            stack.callback(worker.wait)
            stack.callback(os.killpg, worker.pid, signal.SIGKILL)
        stack.callback(sys.modules.pop, "recipe")
        return importlib.import_module("recipe")

    with contextlib.ExitStack() as stack:
        yield start
    assert (len(provider.served), provider.refusals) == (JOBS, 0)


def recipe(root, word):
    (found,) = [
        each for each in blocks((root / "docs/pacing.md").read_text(), "python") if word in each
    ]
    return found


def test_celery(work, redis, root):
    url = repr(redis.url)
    app = f"import celery\napp = celery.Celery('recipe', broker={url}, backend={url})\n"
    made = work(
        app + recipe(root, "@app.task"),
        "celery",
        "-A",
        "recipe",
        "worker",
        "-c2",
        "--without-mingle",
    )
    results = [made.summarise.delay("text") for _ in range(JOBS)]
    assert [result.get(90) for result in results] == [True] * JOBS
    made.app.close()


def test_rq(work, redis, root):
    queue = f"import redis, rq\nqueue = rq.Queue(connection=redis.from_url({redis.url!r}))\n"
    command = (
        "rq",
        "worker",
        "--with-scheduler",
        "--quiet",
        "-w",
        "rq.SimpleWorker",
        "-u",
        redis.url,
    )
    made = work(queue + recipe(root, "rq.Retry"), *command)
    jobs = [made.queue.enqueue(made.summarise, "text") for _ in range(JOBS)]
    wait_until(
        lambda: all(job.get_status() in ("finished", "failed") for job in jobs), "the jobs", 90
    )
    assert [job.return_value(refresh=True) for job in jobs] == [True] * JOBS
