"""Each provider's ways, through its own SDK, against a stand-in that follows its documents."""

import asyncio
import base64
import contextlib
import functools
import gc
import json
import random
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import aiohttp
import anthropic
import github
import groq
import httpx
import httpx2
import openai
import pytest
from github.Requester import HTTPRequestsConnectionClass, HTTPSRequestsConnectionClass, Requester
from google import genai
from mistralai.client import Mistral

from python.clients.provider import Rolling
from tidegate import RateLimitExceeded
from tidegate.clients import httpx as paced_httpx
from tidegate.clients import priority
from tidegate.clients.aiohttp import PacedMiddleware
from tidegate.clients.httpx2 import AsyncPacedTransport, PacedTransport
from tidegate.clients.requests import PacedAdapter

MESSAGES = [{"role": "user", "content": "hello"}]
CHAT = {
    "id": "1",
    "object": "chat.completion",
    "model": "m",
    "created": 1,
    "choices": [],
    "usage": {"prompt_tokens": 5, "completion_tokens": 10, "total_tokens": 15},
}
MESSAGE = {"type": "message", "content": [], "usage": {"input_tokens": 5, "output_tokens": 10}}
EVENTS = {"content-type": "text/event-stream"}


@pytest.fixture
def sdk(provider):
    """Gives a function that asks a model something, through a provider's SDK as it comes."""

    def make(name, *rule, **options):
        http = httpx2.Client(transport=PacedTransport(*rule, **options))
        if name == "gemini":
            settings = {"base_url": provider.url, "httpx_client": http}
            client = genai.Client(api_key="AIza1", http_options=settings)

            def ask(max_tokens=100, stream=False):
                call = (
                    client.models.generate_content_stream
                    if stream
                    else client.models.generate_content
                )
                return call(model="m", contents="hello", config={"max_output_tokens": max_tokens})

            return ask
        common = {"base_url": provider.url, "http_client": http}
        if name == "mistral":
            client = Mistral(api_key="k" * 32, server_url=provider.url, client=http)
            call = client.chat.complete
        elif name == "groq":
            http = httpx.Client(transport=paced_httpx.PacedTransport(*rule, **options))
            client = groq.Groq(api_key="gsk_1", **common | {"http_client": http})
        elif name == "azure":
            tokens = map(str, iter(time.monotonic_ns, None))  # Entra's are refreshed
            client = openai.AzureOpenAI(
                azure_endpoint=provider.url,
                api_version="2024-10-21",
                azure_ad_token_provider=tokens.__next__,
                http_client=http,
            )
        elif name == "bedrock":
            client = anthropic.AnthropicBedrock(
                aws_access_key="A", aws_secret_key="B", aws_region="us-east-1", **common
            )
        else:
            client = {"openai": openai.OpenAI, "anthropic": anthropic.Anthropic}[name](
                api_key="sk-1", **common
            )
        if name != "mistral":
            call = (
                client.messages if name in ("anthropic", "bedrock") else client.chat.completions
            ).create
        clients.append(client)
        return functools.partial(call, model="m", messages=MESSAGES, max_tokens=100)

    clients = []
    provider.respond = lambda *_: (200, {}, CHAT | {"type": "message", "content": []})
    return make


def count_allowed(ask, most=100):
    for count in range(most):
        try:
            ask()
        except RateLimitExceeded:
            return count
    return most


def wait_demanded(ask):
    with pytest.raises(RateLimitExceeded) as denial:
        ask()
    return denial.value.retry_after


def in_turn(provider, *replies):
    """The last is repeated."""
    left = list(replies)
    provider.respond = lambda *_: left.pop(0) if len(left) > 1 else left[0]


# ---- The limit never disappears ----


@pytest.mark.parametrize(
    "name", ["openai", "azure", "anthropic", "bedrock", "gemini", "groq", "mistral"]
)
def test_every_sdk_is_paced_and_passes_on_the_denial(sdk, provider, name):
    ask, numbers = sdk(name, "5/minute", timeout=0), iter(range(1, 200))
    assert count_allowed(lambda: ask(max_tokens=next(numbers))) == len(provider.arrivals) == 5
    assert 10 < wait_demanded(ask) <= 12


@pytest.mark.parametrize("name", ["openai", "anthropic", "groq"])
def test_an_error_reaches_the_caller_without_being_retried(sdk, name):
    estimates = []
    with pytest.raises(ValueError, match="estimate= must give an int"):
        sdk(name, tokens="9/minute", estimate=estimates.append)()
    assert len(estimates) == 1
    with pytest.raises(RateLimitExceeded, match="can never fit"):
        sdk(name, tokens="0/minute")()


def test_an_async_sdk_passes_on_the_denial(provider):
    http = httpx2.AsyncClient(transport=AsyncPacedTransport("0/minute"))
    client = anthropic.AsyncAnthropic(base_url=provider.url, api_key="k", http_client=http)
    for stream in False, True:
        with pytest.raises(RateLimitExceeded):
            asyncio.run(
                client.messages.create(model="m", messages=MESSAGES, max_tokens=1, stream=stream)
            )


@pytest.mark.parametrize(
    ("path", "authorization", "body", "allowances"),
    [
        ("/", 'OAuth oauth_nonce="N"', {}, 1),
        ("/", "Bearer eyJN.N.N", {}, 1),
        ("/", "Bearer ghs_N", {}, 1),
        ("/", "Bearer sk-ant-oat01-N", {}, 1),
        ("/?key=N", "", {}, 1),
        ("/cars/models/N", "", {"model": "N"}, 1),
        ("/repos/a/b/deployments/N/statuses", "", {}, 1),
        ("/", "Bearer sk-N", {}, 3),
        ("/", "token ghp_N", {}, 3),
        ("/", "Bot N", {}, 3),
        ("/?key=AIzaN", "", {}, 3),
        ("/model/N/invoke", "", {}, 3),
        ("/v1beta/models/N:generateContent", "", {}, 3),
    ],
)
def test_only_a_lasting_key_or_a_model_has_its_own_allowance(
    sdk, provider, path, authorization, body, allowances
):
    client = httpx2.Client(transport=PacedTransport("1/hour", timeout=0), base_url=provider.url)

    def post(n):
        headers = {"Authorization": authorization.replace("N", n)}
        return client.post(
            path.replace("N", n), headers=headers, content=json.dumps(body).replace("N", n)
        )

    assert sum(count_allowed(functools.partial(post, n)) for n in "123") == allowances


# ---- A guess never blocks for good ----


@pytest.mark.parametrize("unit", ["tokens", "input_tokens", "output_tokens"])
def test_a_huge_estimate_is_sent(sdk, provider, unit):
    in_turn(provider, (200, {}, MESSAGE))
    cached = {"type": "text", "text": "word " * 28_000, "cache_control": {"type": "ephemeral"}}
    ask = sdk("anthropic", **{unit: "30k/minute"})
    for _ in range(2):
        assert ask(max_tokens=32_000, system=[cached], timeout=30).usage.output_tokens == 10


def test_anthropics_max_tokens_is_not_charged_as_output(sdk, provider):
    in_turn(provider, (200, {}, {"type": "message", "content": []}))  # so that estimates stand
    assert (
        count_allowed(
            functools.partial(sdk("anthropic", output_tokens="8k/day", timeout=0), max_tokens=4000)
        )
        == 10
    )
    assert (
        count_allowed(
            functools.partial(sdk("bedrock", output_tokens="8k/day", timeout=0), max_tokens=4000)
        )
        == 2
    )


def anthropics(unit, limit, remaining, seconds):
    reset = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
    given = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"anthropic-ratelimit-{unit}-{name}": value for name, value in given.items()}


@pytest.mark.parametrize(
    ("name", "headers", "message"),
    [
        ("openai", {}, "Request too large for m on tokens per min (TPM): Limit 90, Requested 105."),
        ("anthropic", {"retry-after": 60}, "This request would exceed the limit."),
    ],
)
def test_a_request_that_is_too_large_comes_back_at_once(sdk, provider, name, headers, message):
    ask = sdk(name, "60/minute", tokens="30k/minute", timeout=0)
    if name == "anthropic":  # whose headers have the time of the reply
        headers = headers | anthropics("input-tokens", 10, 10, 0)
    in_turn(provider, (429, headers, {"error": {"message": message}}), (200, {}, MESSAGE))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match=message[:12]):
        ask()
    assert len(provider.arrivals) == 1
    ask()


@pytest.fixture
def octocat(provider):
    """Gives a function that gets a path through PyGithub."""

    def make(*rule, **options):
        adapter = PacedAdapter(*rule, **options)

        class Connection(HTTPRequestsConnectionClass):
            def __init__(self, *arguments, **settings):
                super().__init__(*arguments, **settings)
                self.session.mount("http://", adapter)

        Requester.injectConnectionClasses(Connection, HTTPSRequestsConnectionClass)
        client = github.Github(
            base_url=provider.url, auth=github.Auth.Token("ghp_1"), seconds_between_requests=0
        )
        return functools.partial(client.requester.requestJsonAndCheck, "GET")

    yield make
    Requester.resetConnectionClasses()


def githubs(resource, limit, remaining, seconds):
    given = {
        "limit": limit,
        "remaining": remaining,
        "reset": int(time.time() + seconds),
        "resource": resource,
    }
    return {f"x-ratelimit-{name}": value for name, value in given.items()}


def test_githubs_search_slows_only_searches(octocat, provider):
    searches = iter(range(29, -1, -1))

    def respond(request, _):
        is_search = request.path.startswith("/search")
        return (
            200,
            githubs("search", 30, next(searches), 60)
            if is_search
            else githubs("core", 5000, 4000, 3000),
            {},
        )

    provider.respond, get = respond, octocat("5000/hour rolling_window", timeout=0)
    assert count_allowed(lambda: get("/search/issues")) == 30
    assert 55 < wait_demanded(lambda: get("/search/users")) <= 60
    assert count_allowed(lambda: get("/repos/a/b")) == 100


@pytest.mark.parametrize("limit", [5000, 30])
def test_what_a_header_taught_ends_at_its_reset(octocat, provider, limit):
    headers = {"x-ratelimit-limit": limit, "x-ratelimit-remaining": 0, "x-ratelimit-reset": 0.4}
    in_turn(
        provider,
        (200, headers if limit == 5000 else headers | {"x-ratelimit-resource": "x"}, {}),
        (200, {}, {}),
    )
    get = octocat("5000/hour rolling_window", timeout=2)
    assert count_allowed(lambda: get("/user")) == 100
    assert provider.arrivals[1] - provider.arrivals[0] >= 0.4


def test_a_lower_count_expires(sdk, provider):
    taught = {"x-ratelimit-limit-requests": 2, "x-ratelimit-remaining-requests": 1}
    in_turn(provider, (200, taught, CHAT), (200, {}, CHAT))
    ask = sdk("openai", "20/second rolling_window", timeout=0)
    assert count_allowed(ask) == 2
    time.sleep(1.1)
    assert count_allowed(ask) >= 20


def test_a_discord_bucket_is_for_one_route_and_one_channel(provider):
    def respond(request, _):
        bucket = {
            "bucket": "abc",
            "limit": 5,
            "remaining": 0,
            "reset": time.time() + 900,
            "reset-after": 4.5,
        }
        headers = {f"x-ratelimit-{name}": value for name, value in bucket.items()}
        if "global" in request.path:
            return 429, {"x-ratelimit-scope": "global"}, {"retry_after": 30.5, "global": True}
        return 200, headers if "messages" in request.path else {}, {}

    async def main():
        middleware = PacedMiddleware("50/second", timeout=0.5)
        async with aiohttp.ClientSession(provider.url, middlewares=[middleware]) as session:

            async def wait(path):
                try:
                    await (await session.get(path)).read()
                except RateLimitExceeded as denial:
                    return round(denial.retry_after / 5) * 5
                return 0

            paths = (
                "/channels/1/messages/7",
                "/channels/1/messages/8",
                "/channels/2/messages/7",
                "/users/@me",
                "/global",
                "/users/@me",
            )
            return [await wait(path) for path in paths]

    provider.respond = respond
    assert asyncio.run(main()) == [0, 5, 0, 0, 0, 30]


def test_a_304_is_free_if_the_headers_say_so(octocat, provider):
    in_turn(provider, (304, githubs("core", 60, 60, 3000), b""))
    assert count_allowed(functools.partial(octocat("60/hour", timeout=0), "/user")) == 100
    in_turn(provider, (304, {}, b""))
    assert count_allowed(functools.partial(octocat("60/hour", timeout=0), "/user")) == 60


# ---- Signals ----

RETRY_INFO = {
    "error": {"code": 429, "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "40s"}]}
}


@pytest.mark.parametrize(
    ("name", "reply", "seconds"),
    [
        ("anthropic", lambda: (529, {"retry-after": 40}, {}), 40),
        ("openai", lambda: (503, {"retry-after": 40}, {}), 40),
        ("gemini", lambda: (429, {}, RETRY_INFO), 40),
        ("groq", lambda: (429, {}, {"error": {"message": "Please try again in 1m2.5s."}}), 62.5),
        ("azure", lambda: (429, {}, {"error": {"message": "Please retry after 40 seconds."}}), 40),
        ("anthropic", lambda: (200, anthropics("output-tokens", 8000, 0, 40), MESSAGE), 40),
        ("azure", lambda: (200, {"x-ratelimit-remaining-requests": "0.0"}, CHAT), 6),
        ("mistral", lambda: (200, {"x-ratelimit-remaining-req-minute": 0}, CHAT), 6),
        ("mistral", lambda: (200, {"x-ratelimit-remaining-tokens-minute": 0}, CHAT), 60),
    ],
)
def test_a_signal_makes_the_next_call_wait(sdk, provider, name, reply, seconds):
    status, headers, body = reply()
    in_turn(provider, (status, headers | {"x-should-retry": "false"}, body))
    ask = sdk(name, "10/minute", timeout=0)
    with contextlib.suppress(*() if status == 200 else [Exception]):
        ask()
    assert (wait_demanded(ask), len(provider.arrivals)) == (pytest.approx(seconds - 1, abs=1.5), 1)


def test_an_overload_is_sent_again_but_a_plain_503_or_403_is_not(provider):
    client = httpx2.Client(transport=PacedTransport("9/second"), base_url=provider.url)
    in_turn(provider, (529, {"retry-after": 0}, {}), (503, {}, {}), (403, {}, "no"), (200, {}, {}))
    assert [client.get("/").status_code for _ in range(3)] == [503, 403, 200]


def test_githubs_secondary_limit_lasts_a_minute(octocat, provider):
    message = {"message": "You have exceeded a secondary rate limit. Please wait."}
    in_turn(provider, (403, githubs("search", 30, 20, 9), message))
    get = octocat("5000/hour", timeout=0)
    with pytest.raises(github.RateLimitExceededException):
        get("/search/issues")
    assert 58 < wait_demanded(lambda: get("/user")) <= 61


def test_groqs_headers_on_requests_are_for_a_day(sdk, provider):
    in_turn(
        provider,
        (200, {"x-ratelimit-limit-requests": 30, "x-ratelimit-remaining-requests": 3}, CHAT),
        (200, {}, CHAT),
    )
    assert count_allowed(sdk("groq", "30/minute", timeout=0)) == 30


# ---- Usage ----


def events(*each):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in each)


def amazon_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    fields = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(n)]) + n + struct.pack(">BH", 7, len(v)) + v for n, v in fields.items()
    )
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


GEMINI = {
    "candidates": [{"finishReason": "STOP"}],
    "usageMetadata": {
        "promptTokenCount": 5,
        "candidatesTokenCount": 4,
        "thoughtsTokenCount": 6,
        "totalTokenCount": 15,
    },
}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 5, "outputTokenCount": 10}}


@pytest.mark.parametrize(
    ("name", "headers", "body"),
    [
        ("gemini", {}, GEMINI),
        (
            "gemini",
            EVENTS,
            events({"candidates": [{}], "usageMetadata": {"promptTokenCount": 5}}, GEMINI),
        ),
        (
            "groq",
            EVENTS,
            events({"choices": []}, {"choices": [], "x_groq": {"usage": CHAT["usage"]}}),
        ),
        ("mistral", {}, CHAT),
        ("bedrock", {}, MESSAGE),
        (
            "bedrock",
            {"content-type": "application/vnd.amazon.eventstream"},
            amazon_frame({"type": "message_stop"} | METRICS),
        ),
    ],
)
def test_usage_is_settled(sdk, provider, name, headers, body):
    in_turn(provider, (200, headers, body))
    ask = sdk(name, output_tokens="200/day", timeout=0)
    assert count_allowed(lambda: list(ask(stream=True)) if headers else ask()) == 11


@pytest.mark.parametrize(("name", "has_headers"), [("azure", False), ("openai", True)])
@pytest.mark.parametrize("threads", [1, 7])
def test_no_refund_is_taken_that_the_provider_does_not_make(
    sdk, provider, name, has_headers, threads
):
    window = Rolling(30_000, 60)

    def respond(_, asked):
        with provider.lock:
            now, cost = time.monotonic(), asked["max_tokens"] + 5
            if window.wait(now, cost):
                return 429, {"retry-after": 60, "x-should-retry": "false"}, {}
            window.take(now, cost)
            said = {"x-ratelimit-remaining-tokens": window.remaining(now)}
        time.sleep(random.random() / 20)
        return 200, said if has_headers else {}, CHAT

    provider.respond = respond
    ask = functools.partial(
        sdk(name, tokens="30k/minute rolling_window", timeout=0), max_tokens=4000
    )
    with ThreadPoolExecutor(threads) as pool:
        assert sum(pool.map(count_allowed, [ask] * threads)) == len(provider.arrivals) == 7


def blob(size):
    return base64.b64encode(random.Random(1).randbytes(size)).decode()


TEXT = "Some plain words. " * 22_222  # 400 KB, or some 100,000 tokens


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (
            lambda: {
                "type": "document",
                "source": {"type": "text", "media_type": "text/plain", "data": TEXT},
            },
            100_000,
        ),
        (
            lambda: {
                "inlineData": {
                    "mimeType": "text/plain",
                    "data": base64.b64encode(TEXT.encode()).decode(),
                }
            },
            100_000,
        ),
        (lambda: {"type": "image_generation_call", "result": blob(1_500_000)}, 1600),
        (
            lambda: {
                "type": "image_url",
                "image_url": {"url": "data:image/png;base64," + blob(1_500_000)},
            },
            1600,
        ),
        (lambda: {"type": "text", "text": "ACGT" * 100_000}, 100_000),
    ],
)
def test_estimates_of_documents_and_images(provider, part, tokens):
    in_turn(provider, (200, {}, {}))
    transport = PacedTransport(input_tokens=f"{tokens * 11 // 2}/day", timeout=0)
    post = httpx2.Client(transport=transport).post
    assert count_allowed(lambda: post(provider.url, json={"input": [part()]})) == 5


# ---- Waiting ----


@pytest.mark.parametrize("library", [openai, anthropic])
def test_streams_that_are_left_early_free_their_permits(provider, library):
    async def main():
        http = httpx2.AsyncClient(transport=AsyncPacedTransport("2 concurrent"))
        make = openai.AsyncOpenAI if library is openai else anthropic.AsyncAnthropic
        client = make(base_url=provider.url, api_key="k", http_client=http)
        create = (client.chat.completions if library is openai else client.messages).create

        async def first_chunk():
            async for chunk in await create(
                model="m", messages=MESSAGES, max_tokens=9, stream=True
            ):
                return chunk

        return [await asyncio.wait_for(first_chunk(), 30) for _ in range(6)]

    provider.gate.clear()
    gc.disable()
    try:
        assert all(asyncio.run(main()))
    finally:
        gc.enable()


def test_an_urgent_call_goes_next_and_another_is_denied_by_its_own_timeout(provider):
    async def main():
        http = httpx2.AsyncClient(transport=AsyncPacedTransport("2/second gcra"))
        client = openai.AsyncOpenAI(base_url=provider.url, api_key="k", http_client=http)
        ask = functools.partial(client.chat.completions.create, model="m", messages=MESSAGES)
        await ask()
        with priority(-1):
            bulk = [asyncio.create_task(ask()) for _ in range(60)]
        await bulk[0]
        await ask(timeout=2)
        done = sum(task.done() for task in bulk)
        with priority(-1), pytest.raises(RateLimitExceeded):
            await ask(timeout=2)
        return done

    assert asyncio.run(main()) == 1
