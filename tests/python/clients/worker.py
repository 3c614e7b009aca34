"""Calls through a real SDK from several tasks or threads, once its standard input is closed."""

import asyncio
import faulthandler
import importlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tidegate.clients.httpx2 import AsyncPacedTransport, PacedTransport


def main(sdk, url, is_async, seconds, tokens_each, rule, options):
    library = importlib.import_module(sdk)
    name = ("Async" if is_async else "") + {"openai": "OpenAI", "anthropic": "Anthropic"}[sdk]
    if is_async:
        http = httpx2.AsyncClient(transport=AsyncPacedTransport(rule, **options))
    else:
        http = httpx2.Client(transport=PacedTransport(rule, **options))
    client = getattr(library, name)(base_url=url, api_key="k", http_client=http, max_retries=0)
    calls = client.messages if sdk == "anthropic" else client.chat.completions
    message = {"role": "user", "content": "word" * (tokens_each - 10)}
    asked = {"model": "m", "max_tokens": 10, "messages": [message]}

    def work(stream):
        while time.monotonic() < end:
            reply = calls.create(**asked, stream=stream)
            assert list(reply) if stream else reply.usage

    async def work_async(stream):
        while time.monotonic() < end:
            reply = await calls.create(**asked, stream=stream)
            assert [event async for event in reply] if stream else reply.usage

    async def gather():
        await asyncio.gather(*map(work_async, streams))

    print(flush=True)
    sys.stdin.read()
    faulthandler.dump_traceback_later(seconds + 45, exit=True)  # so that a hang says where it is
    end, streams = time.monotonic() + seconds, [False, True, False]
    if is_async:
        asyncio.run(gather())
    else:
        with ThreadPoolExecutor(len(streams)) as pool:
            list(pool.map(work, streams))


main(*json.loads(sys.argv[1]))
