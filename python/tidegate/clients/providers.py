"""What differs between providers, and whose allowance a request uses."""

import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit


class Provider(NamedTuple):
    """Its text fields are regular expressions, except for the names of fields and headers."""

    name: str
    sign: str = ""
    """Found in a request's host, path or User-Agent, if it is for this provider."""

    # These apply only to a request that has the sign.
    own_key: str = ""
    """An Authorization that is a lasting API key here."""
    counts_reply_bound: bool = True
    """`max_tokens` is charged when a call starts."""
    refunds: bool = True
    """What a call did not use comes back."""
    request_window: int | None = None
    """The seconds that its headers about requests are for."""

    # These cannot be mistaken, so they apply on any host, such as a gateway's.
    key: str = ""
    """An Authorization that is a lasting API key anywhere."""
    model: str = ""
    """Finds the model in a path."""
    usage: tuple[str, ...] = ()
    """Where a reply or an event has its counts of tokens."""
    final: str = ""
    """Found in a refusal that no wait will cure."""
    wait: str = ""
    """Finds the wait in a refusal's body."""
    rate_limited: str = ""
    """Found in a 403 that is a refusal, which then lasts a minute."""
    scope_header: str = ""
    """It names the allowance that a reply's other headers are about."""
    main_scope: str = ""
    """That name, for the allowance that the user's rule is about."""
    scope_is_per_id: bool = False
    """The first id in the path has an allowance of its own under that name."""


PROVIDERS = (
    Provider(
        "Azure OpenAI",
        sign=r"\.azure\.com/|/openai/deployments/|AzureOpenAI/",
        refunds=False,
        model=r"/deployments/([^/]+)/(?:chat|completions|embeddings|audio|images)",
        wait=r"retry after (\d+) second",
    ),
    Provider(
        "Bedrock",
        key=r"Bearer ABSK",
        sign=r"/model/.+/(?:invoke|converse)",
        model=r"/model/(.+)/(?:invoke|converse)",
        usage=("amazon-bedrock-invocationMetrics",),
    ),
    Provider(
        "Anthropic",
        sign=r"\.anthropic\.com/|/v1/messages",
        counts_reply_bound=False,
        usage=("message.usage",),
        final=r"credit.balance|spend.limit",
    ),
    Provider(
        "Gemini",
        key=r"Bearer AIza",
        model=r"/models/([^/:]+)(?::|%3A)",
        usage=("usageMetadata",),
        final=r"limit: 0\b",
        wait=r'"retryDelay"\s*:\s*"([\d.]+s)"',
    ),
    Provider(
        "Groq",
        sign=r"\.groq\.com/|Groq/",
        request_window=86400,
        key=r"Bearer gsk_",
        usage=("x_groq.usage",),
    ),
    Provider("Mistral", sign=r"\.mistral\.ai/|mistral-client", own_key=r"Bearer [a-zA-Z0-9]+$"),
    Provider(
        "OpenAI",
        key=r"Bearer sk[-_](?!ant-oat)",  # as many others write theirs
        usage=("usage", "response.usage"),
        final=r"insufficient_quota|billing_|request too large",
        wait=r"(?:try again|retry) in ((?:[\d.]+(?:ms|[smh]))+)",
    ),
    Provider(
        "GitHub",
        key=r"(?:Bearer|token) (?:gh[po]_|github_pat_)",
        rate_limited=r"secondary rate limit",
        scope_header="x-ratelimit-resource",
        main_scope="core",
    ),
    Provider(
        "Discord",
        key=r"Bot ",
        wait=r'"retry_after"\s*:\s*([\d.]+)',
        scope_header="x-ratelimit-bucket",
        scope_is_per_id=True,
    ),
)
_UNKNOWN = Provider("")
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "openai-project")
_PROMPT_FIELDS = {"messages", "prompt", "input", "inputs", "contents", "document", "documents"}


def of_any(field: str) -> re.Pattern[str]:
    """Matches what that field of any provider does."""
    patterns = filter(None, (getattr(provider, field) for provider in PROVIDERS))
    return re.compile("|".join(patterns), re.IGNORECASE)


_LASTING_KEY, _MODEL = of_any("key"), of_any("model")


class Target(NamedTuple):
    """Where a request goes."""

    provider: Provider
    host: str | None
    port: int | None
    path: str
    model: str | None
    keys_in_query: tuple[tuple[str, ...] | None, ...]


@functools.lru_cache(256)
def find_target(url: str, user_agent: str) -> Target:
    parts = urlsplit(url)
    signs = f"{parts.hostname}{parts.path} {user_agent}"
    known = (each for each in PROVIDERS if each.sign and re.search(each.sign, signs))
    found, query = _MODEL.search(parts.path), parse_qs(parts.query)
    model = found and next(filter(None, found.groups()))
    # Other than at Google, `key` is as likely to name what is asked for.
    keys = (
        tuple(each for each in query.get("key", ()) if each.startswith("AIza")) or None,
        tuple(query.get("api_key", ())) or None,
    )
    return Target(next(known, _UNKNOWN), parts.hostname, parts.port, parts.path, model, keys)


def usual_key(target: Target, headers: Mapping[str, str], body: dict[str, Any]) -> str:
    """Anything that might change from call to call is left out, or the limit would vanish."""
    given, own_key = headers.get("authorization", ""), target.provider.own_key
    is_lasting = _LASTING_KEY.match(given) or (own_key and re.match(own_key, given))
    secrets = (given if is_lasting else None, *map(headers.get, _KEY_HEADERS))
    model = (body and body.keys() & _PROMPT_FIELDS and body.get("model")) or target.model
    digest = _digest if isinstance(model, str | None) else _digest.__wrapped__
    return digest(target.host, target.port, secrets + target.keys_in_query, model)


@functools.lru_cache(256)
def _digest(host: str | None, port: int | None, secrets: tuple[Any, ...], model: object) -> str:
    listed = [list(each) if isinstance(each, tuple) else each for each in secrets]
    return hashlib.sha256(ascii((host, port, listed, model)).encode()).hexdigest()
