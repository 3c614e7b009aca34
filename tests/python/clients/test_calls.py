import asyncio
import contextlib
import email.utils
import functools
import importlib
import itertools
import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import aiohttp
import httpx2
import openai
import pytest
import requests

from support.redis_servers import Server, free_port, wait_until
from support.transcripts import blocks
from tidegate import MemoryStorage, RateLimitExceeded
from tidegate.clients.aiohttp import PacedMiddleware
from tidegate.clients.httpx2 import AsyncPacedTransport, PacedTransport
from tidegate.clients.requests import PacedAdapter

ASKED = {"model": "m", "max_tokens": 500, "messages": [{"content": "word" * 90}]}
REFUSAL = b'{"error": {"type": "rate_limit_error"}}'


class AiohttpClient:
    def __init__(self, middleware):
        self.middleware = middleware

    async def post(self, url, **options):
        async with (
            aiohttp.ClientSession(middlewares=[self.middleware]) as session,
            session.post(url, **options) as reply,
        ):
            return SimpleNamespace(status_code=reply.status, content=await reply.read())


@pytest.fixture(
    params=["httpx2", "httpx2 async", "httpx", "httpx async", "requests", "aiohttp async"]
)
def connect(request, provider):
    """Gives a function that posts through a paced client of each library."""
    name, _, is_async = request.param.partition(" ")
    library = importlib.import_module(name)
    paced = importlib.import_module(f"tidegate.clients.{name}")

    def make(*rule, **options):
        if name == "requests":
            client = stack.enter_context(requests.Session())
            client.mount("http://", paced.PacedAdapter(*rule, **options))
        elif name == "aiohttp":
            client = AiohttpClient(paced.PacedMiddleware(*rule, **options))
        elif is_async:
            client = library.AsyncClient(transport=paced.AsyncPacedTransport(*rule, **options))
            stack.callback(lambda: runner.run(client.aclose()))
        else:
            client = stack.enter_context(
                library.Client(transport=paced.PacedTransport(*rule, **options))
            )

        def post(path="/", url=provider.url, headers=None, **more):
            reply = client.post(url + path, json=ASKED | more, headers=headers)
            return runner.run(reply) if is_async else reply

        return post

    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def paced(provider):
    def make(*rule, **options):
        client = httpx2.Client(transport=PacedTransport(*rule, **options), base_url=provider.url)
        return lambda **more: client.post("/", json=ASKED | more)

    return make


def calls_that_fit(post, **more):
    for count in range(200):
        try:
            assert post(**more).status_code == 200
        except RateLimitExceeded:
            return count
    raise AssertionError("nothing was limited")


def test_calls_count_by_host_credential_and_model(connect):
    post = connect("2/hour; 1 concurrent", timeout=0)
    assert calls_that_fit(post) == calls_that_fit(post, model="other") == 2
    assert calls_that_fit(post, headers={"X-Api-Key": "other"}) == 2
    post = connect("2/hour", timeout=0, key=lambda request: request.method)
    assert (calls_that_fit(post), calls_that_fit(post, model="other")) == (2, 0)


@pytest.mark.parametrize("compresses", [False, True])
def test_tokens_are_settled_and_the_reply_is_unchanged(connect, provider, compresses):
    provider.compresses = compresses
    for path in ["/chat/completions", "/responses", "/messages"]:
        for stream in [False, True]:
            post = connect(tokens="1000/day rolling_window", timeout=0)
            plain = requests.post(provider.url + path, json=ASKED | {"stream": stream})
            assert post(path, stream=stream).content == plain.content
            # Each is estimated at just over 600, and uses 100.
            assert calls_that_fit(post, path=path, stream=stream) == 3


def test_functions_of_ones_own(connect):
    options = {
        "estimate": lambda _: 400,
        "usage": lambda reply: reply["usage"]["prompt_tokens"] * 2,
    }
    assert calls_that_fit(connect(tokens="1000/day", timeout=0, **options)) == 4


def test_an_estimate_past_the_limit_waits_for_the_whole_allowance(connect, provider):
    post = connect("9/second", tokens="600/hour", timeout=0)
    assert post().status_code == 200
    with pytest.raises(RateLimitExceeded) as denial:
        post()
    assert denial.value.retry_after == pytest.approx(100 * 6, abs=10)  # for the 100 that were used


def test_input_and_output_are_counted_apart(connect):
    # Each call is estimated at some 100 and 500, and uses 90 and 10.
    assert calls_that_fit(connect(input_tokens="1000/day", timeout=0)) == 10
    assert calls_that_fit(connect(output_tokens="600/day", timeout=0)) == 11
    options = {"estimate": lambda _: (1, 50), "usage": lambda _: (1, 20), "timeout": 0}
    assert calls_that_fit(connect(input_tokens="9/day", output_tokens="100/day", **options)) == 3


def test_every_way_to_read_an_aiohttp_response(provider):
    body = b"one\ntwo\nthree\n"
    ways = [
        lambda content: content,
        lambda content: content.iter_any(),
        lambda content: content.iter_chunked(3),
        lambda content: (chunk async for chunk, _ in content.iter_chunks()),
    ]

    async def main():
        middleware = PacedMiddleware("1 concurrent", retries=0, timeout=5)
        async with aiohttp.ClientSession(provider.url, middlewares=[middleware]) as session:
            for status, way in itertools.product([200, 429], ways):
                provider.script = [(status, {"retry-after": 0}, body)] * 2
                reply = await session.get("/")
                assert (
                    await reply.content.readexactly(2)
                    + b"".join([each async for each in way(reply.content)])
                    == body
                )
                async with session.get("/"):
                    pass

    asyncio.run(main())


def test_a_refusal_is_sent_again_and_costs_nothing(connect, provider):
    provider.script = [(429, {"retry-after-ms": 150}, REFUSAL), (403, {"retry-after": 0}, b"x")]
    post = connect("3/366d sliding_window; 1 concurrent", tokens="900/day", timeout=5)
    assert calls_that_fit(post) == 3
    assert provider.arrivals[1] - provider.arrivals[0] >= 0.15


@pytest.mark.parametrize(
    ("headers", "body", "sendings"),
    [
        ({"retry-after": 0}, REFUSAL, 3),
        ({}, b'{"error": {"code": "insufficient_quota"}}', 1),
        ({"retry-after": 86400}, REFUSAL, 1),
    ],
)
def test_a_refusal_that_stands_is_returned_whole(connect, provider, headers, body, sendings):
    provider.script, provider.compresses = [(429, headers, body)] * 9, True
    reply = connect("9/hour", retries=2)()
    assert (reply.status_code, reply.content, len(provider.arrivals)) == (429, body, sendings)


def test_a_call_that_never_left_is_handed_back(connect):
    post = connect("1/hour; 1 concurrent", timeout=0, key=lambda _: "one")
    with pytest.raises(Exception, match=r"(?i)connect"):
        post(url=f"http://127.0.0.1:{free_port()}")
    assert calls_that_fit(post) == 1


def test_a_body_that_is_a_stream_is_not_sent_again(provider):
    provider.script = [(429, {"retry-after": 0}, REFUSAL)]
    client = httpx2.Client(transport=PacedTransport("9/second"))
    assert client.post(provider.url, content=iter([b"a"])).status_code == 429


def test_a_stream_is_not_buffered_and_holds_its_permit(provider):
    options = {"tokens": "1400/day", "timeout": 0, "storage": MemoryStorage()}
    session, client = (
        requests.Session(),
        httpx2.Client(transport=PacedTransport("1 concurrent", **options)),
    )
    session.mount("http://", PacedAdapter("1 concurrent", **options))
    provider.gate.clear()
    url, asked = provider.url + "/messages", ASKED | {"stream": True}
    with client.stream("POST", url, json=asked) as reply:
        chunks = reply.iter_bytes()
        assert b"message_start" in next(chunks)
        with pytest.raises(RateLimitExceeded):
            session.post(url, json=asked)
    with session.post(url, json=asked, stream=True) as reply:
        assert b"message_start" in next(reply.iter_content(None))
        with pytest.raises(RateLimitExceeded):
            client.post(url, json=asked | {"max_tokens": 1})
    with pytest.raises(RateLimitExceeded) as denial:  # both estimates stand
        client.post(url, json=asked)
    assert denial.value.retry_after > 3600


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_cancelling_hands_everything_back(provider, tmp_path, store):
    async def main(url):
        transport = AsyncPacedTransport("1/2s; 1 concurrent", storage=url)
        async with httpx2.AsyncClient(transport=transport, base_url=provider.url) as client:
            await client.post("/", json=ASKED)
            for _ in range(5):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(client.post("/", json=ASKED), 0.02)
            await asyncio.sleep(0.2)
            await client.post("/", json=ASKED)

    with Server(tmp_path) as redis:
        asyncio.run(main(redis.url if store == "redis" else "memory://"))
    first, second = provider.arrivals
    assert second - first < 3.9


@pytest.mark.parametrize(
    "rule",
    ["99/second", "99/minute sliding_window", "99/hour rolling_window", "99/month", "9 concurrent"],
)
def test_a_429_pauses_everyone_on_the_store(paced, provider, tmp_path, rule):
    provider.script = [(429, {"retry-after": "200"}, REFUSAL)]
    options = {"tokens": "9000/minute", "storage": f"shared://{tmp_path}/store", "timeout": 1}
    assert paced(rule, **options)().status_code == 429
    with pytest.raises(RateLimitExceeded) as denial:
        paced(rule, **options)()
    assert 190 < denial.value.retry_after <= 200


def test_a_turn_that_was_booked_before_a_429_waits_too(paced, provider):
    provider.script = [(429, {"retry-after": 1}, REFUSAL)]
    provider.gate.clear()
    post = paced("1/400ms gcra", retries=0)
    with ThreadPoolExecutor() as pool:
        pool.submit(post)
        wait_until(lambda: provider.arrivals, "the first call")
        pool.submit(post)
        time.sleep(0.05)
        provider.gate.set()
    assert provider.arrivals[1] - provider.arrivals[0] >= 1


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda now: {"retry-after": email.utils.formatdate(now + 100, usegmt=True)}, 90, 100),
        (lambda now: {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(now + 100)}, 90, 100),
        (lambda _: {"retry-after": "9999999"}, 290, 300),
        (lambda _: {"retry-after": "nan"}, 0, 1),
    ],
)
def test_how_long_a_pause_is(paced, provider, headers, least, most):
    provider.script = [(429, headers(time.time()), REFUSAL)]
    post = paced("9/second", timeout=0)
    post()
    with pytest.raises(RateLimitExceeded) as denial:
        post()
    assert least < denial.value.retry_after <= most


def test_an_sdks_own_retries_charge_nothing_more(provider):
    provider.script = [(429, {"retry-after-ms": 1}, REFUSAL)] * 3 + [
        (500, {"retry-after-ms": 1}, b"{}")
    ]
    transport = PacedTransport("4/hour", tokens="900/day", retries=1, timeout=1)
    client = openai.OpenAI(
        base_url=provider.url, api_key="k", http_client=httpx2.Client(transport=transport)
    )
    for _ in range(3):
        assert client.chat.completions.create(**ASKED).usage.total_tokens == 100
    with pytest.raises(RateLimitExceeded):
        client.chat.completions.create(**ASKED)


def said(remaining, limit=None, reset=None, unit="requests"):
    given = {"remaining": remaining, "limit": limit, "reset": reset}
    return {f"x-ratelimit-{name}-{unit}": n for name, n in given.items() if n is not None}


@pytest.mark.parametrize(
    ("headers", "left"),
    [
        (said(3, 20, "51m0s"), 3),
        (said(3, 10, "42m"), 3),
        ({"ratelimit": '"a";r=3;t=9', "ratelimit-policy": '"a";q=20;w=3600'}, 3),
        ({"ratelimit": '"a";r=3;t=9', "ratelimit-policy": '"a";q=20;w=60'}, 19),
        (said(90, 100, "6m0s"), 19),
        (said(3, 20, "51m", "tokens"), 19),
        (said(3, 10, "42s"), 19),
        (said(3, 20, "20h"), 19),
        (said(3, 20, "2020-01-01T00:00:00Z"), 19),
        (said(3, 20, "51m") | {"age": 30}, 19),
        (said(-1, 20, "51m"), 19),
        (said(3, 2, "51m"), 19),
        (said(0, 0, "soon"), 19),
        (said("3.0", "20.0", "51m"), 3),
        (said("3, 3", "20, 20;w=3600", "51m"), 3),
        ({"X-Rate-Limit-Remaining": 3, "X-Rate-Limit-Limit": 20}, 3),
        ({"x-ratelimit-remaining-req-hour": 3}, 3),
        ({"x-ratelimit-requests-remaining-minute": 3}, 19),
        ({"ratelimit": "limit=20, remaining=3, reset=3000"}, 3),
        ({"ratelimit": '"a";a=3;w=9', "ratelimit-policy": '"a";q=20;w=3600'}, 3),
        ({"anthropic-ratelimit-unified-remaining": 3}, 19),
    ],
)
def test_which_headers_are_believed(paced, provider, headers, left):
    provider.script = [(200, headers, b"{}")]
    assert calls_that_fit(paced("20/hour", timeout=0)) == 1 + left


def test_ten_replies_lower_it_once(paced, provider):
    post = paced("20/hour rolling_window", timeout=0)
    provider.admit = lambda *_: provider.gate.wait(30) and said(5, 20, "45m")
    provider.gate.clear()
    with ThreadPoolExecutor(10) as pool:
        for _ in range(10):
            pool.submit(post)
        wait_until(lambda: len(provider.arrivals) == 10, "the calls")
        provider.gate.set()
    del provider.admit
    assert calls_that_fit(post) == 5


def test_a_refund_does_not_undo_a_header(paced, provider):
    usage = json.dumps({"usage": {"total_tokens": 1}}).encode()
    provider.script = [(200, said(300, 9000, "58m", "tokens"), usage)]
    assert calls_that_fit(paced(tokens="9000/hour", timeout=0)) == 1


def test_usage_is_found_wherever_the_chunks_fall():
    chance = random.Random(16)
    body = b'data: {"usage": null}\n\ndata:{"usage": {"total_tokens": 100}}\r\rdata: [DONE]\n\n'

    def answer(_):
        cuts = [0, *sorted(chance.choices(range(len(body)), k=6)), len(body)]
        chunks = map(body.__getitem__, map(slice, cuts, cuts[1:]))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=chunks)

    transport = PacedTransport(tokens="9999/day", timeout=0, transport=httpx2.MockTransport(answer))
    client = httpx2.Client(transport=transport)
    assert calls_that_fit(lambda: client.post("http://a.example", json=ASKED)) == 94


@pytest.mark.parametrize(
    "no_proxy", ["", "http://127.0.0.1", "127.0.0.1", "https://127.0.0.1", "*"]
)
def test_the_environments_proxy_is_used_as_httpx_would(provider, monkeypatch, no_proxy):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    provider.respond = lambda request, _: (200, {}, request.path)  # which is a URL for a proxy
    client = httpx2.Client(transport=PacedTransport("1/hour", timeout=0))
    assert client.get(provider.url).json() == httpx2.get(provider.url).json()
    with pytest.raises(RateLimitExceeded):
        client.get(provider.url)


def test_the_manuals_way_to_set_a_proxy(root, provider):
    (code,) = [
        each for each in blocks((root / "docs/pacing.md").read_text(), "python") if "proxy=" in each
    ]
    made = {"httpx2": httpx2, "PacedTransport": PacedTransport}
    exec(code.replace("http://proxy:3128", provider.url).replace("500/minute", "2/hour"), made)
    provider.respond = lambda request, _: (200, {}, request.path)
    get = functools.partial(made["client"].get, f"{provider.url}/a", timeout=1)
    assert (get().json(), calls_that_fit(get)) == (f"{provider.url}/a", 1)


def test_a_wait_ends_with_the_requests_own_timeout(provider):
    session = requests.Session()
    session.mount("http://", PacedAdapter("1/7s"))
    for client in httpx2.Client(transport=PacedTransport("1/7s")), session:
        client.post(provider.url, json=ASKED)
        with pytest.raises(RateLimitExceeded):
            client.post(provider.url, json=ASKED, timeout=3)


def test_a_wait_outlasts_a_timeout_that_is_only_a_default_or_is_waived(provider):
    def twice(transport, **timeout):
        client = httpx2.Client(transport=transport, **timeout)
        return [client.post(provider.url, json=ASKED).status_code for _ in range(2)]

    assert twice(PacedTransport("1/5200ms")) == [200, 200]
    assert twice(PacedTransport("1/1200ms", timeout=math.inf), timeout=1) == [200, 200]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a rule"),
        ({"rule": "5/minute; ban 1h"}, "no ban"),
        ({"tokens": 1000}, "must be text"),
        ({"rule": "5/minute", "token": "9/minute"}, "unexpected keyword argument 'token'"),
        ({"rule": "5/minute", "timeout": -1}, "timeout"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PacedTransport(**options)


def test_the_manuals_first_example(root, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    exec((root / "docs/pacing.md").read_text().split("```")[1].removeprefix("python"), made := {})
    assert asyncio.run(made["client"].chat.completions.create(**ASKED)).usage.total_tokens == 100
