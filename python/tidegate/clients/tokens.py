"""A call's tokens: the estimate, and then the truth. Both are counts by unit."""

import base64
import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from tidegate.clients.providers import PROVIDERS, Target

Count: TypeAlias = int | tuple[int, int]
"""What a user's function gives: all the tokens, or those of the input and of the output."""
Usage: TypeAlias = Callable[[Any], Count | None]

UNITS = ("tokens", "input_tokens", "output_tokens")
NO_TOKENS = dict.fromkeys(UNITS, 0)

_BYTES_PER_TOKEN = 4
_BYTES_PER_FILE = 1600 * _BYTES_PER_TOKEN
_MOST_KEPT = 32 << 20

_PROSE_FIELDS = ("content", "text", "prompt", "input", "system", "instructions", "output")
_FILE_FIELDS = ("data", "file_data", "bytes", "url", "image_url", "file_url", "fileUri")
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType")
_BASE64 = re.compile(r"[\w+/-]{256}", re.ASCII)
_REPLY_BOUNDS = (
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
    "maxOutputTokens",
    "maxTokens",
)
_NO_TOKENS_PATH = re.compile(r"[/:](?:count[-_]?tokens|input_tokens|batches)$", re.IGNORECASE)
_NO_REPLY_PATH = re.compile(r"/embeddings$|embedContents?$", re.IGNORECASE)

_USAGE_PATHS = [path.split(".") for provider in PROVIDERS for path in provider.usage]
_HAS_USAGE = re.compile("|".join(sorted({f'"{path[-1]}"' for path in _USAGE_PATHS})).encode())
# The names in one tuple are spellings of one count. Anthropic's cache reads are not among them.
_INPUT = ("prompt_tokens", "input_tokens", "promptTokenCount", "inputTokens", "inputTokenCount")
_CACHE_WRITES = (
    "cache_creation_input_tokens",
    "cacheWriteInputTokens",
    "cacheWriteInputTokenCount",
)
_OUTPUT = (
    "completion_tokens",
    "output_tokens",
    "candidatesTokenCount",
    "outputTokens",
    "outputTokenCount",
)
_TOTAL = ("total_tokens", "totalTokenCount")


def parse(data: bytes | bytearray | str | None) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    found = _parse(data)
    return found if isinstance(found, dict) else {}


def _parse(data: bytes | bytearray | str | None) -> Any:
    try:
        return json.loads(data) if data else None
    except (ValueError, RecursionError):
        return None


def by_unit(count: object, option: str) -> dict[str, int]:
    """Checks what a user's function has given."""
    parts: tuple[Any, ...] = count if isinstance(count, tuple) and len(count) == 2 else (count,)
    if not all(type(part) is int and part >= 0 for part in parts):
        raise ValueError(
            f"{option}= must give an int of 0 or more, or a pair of them, not {count!r}"
        )
    return dict(zip(UNITS, (sum(parts), *parts), strict=False))


def _text_size(text: str, name: str, holder: dict[str, Any]) -> int:
    """A file's bytes say little of its tokens, unless it is a file of text."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    if name in _PROSE_FIELDS or holder.get("type") == "text":
        return size + 3
    kinds = (str(holder.get(field)) for field in _TYPE_FIELDS)
    if text.startswith("data:text/") or any(kind.startswith("text/") for kind in kinds):
        return size * 3 // 4
    is_encoded = _BASE64.match(text) or text.startswith(("data:", "http", "gs:"))
    if is_encoded and name in _FILE_FIELDS:
        return _BYTES_PER_FILE
    return min(size, _BYTES_PER_FILE) if is_encoded else size + 3


def _size(value: Any, name: str, holder: dict[str, Any]) -> int:
    """In bytes, with some for the structure."""
    if isinstance(value, dict):
        return sum(len(key) + _size(item, key, value) for key, item in value.items())
    if isinstance(value, list):
        return sum(_size(item, name, holder) for item in value)
    return _text_size(value, name, holder) if isinstance(value, str) else _BYTES_PER_TOKEN


def estimate(target: Target, body: dict[str, Any], usual_reply: int) -> dict[str, int]:
    """The prompt, and the most that the reply may hold."""
    if not body or _NO_TOKENS_PATH.search(target.path):
        return NO_TOKENS
    settings = body.get("generationConfig") or body.get("inferenceConfig")
    settings = body | settings if isinstance(settings, dict) else body
    bounds = [settings[name] for name in _REPLY_BOUNDS if type(settings.get(name)) is int]
    reply = bounds[0] if bounds else 0 if _NO_REPLY_PATH.search(target.path) else usual_reply
    reply = max(reply * (body["n"] if type(body.get("n")) is int else 1), 0)
    prompt = -(-_size(body, "", body) // _BYTES_PER_TOKEN)
    counted = reply if target.provider.counts_reply_bound else min(reply, usual_reply)
    return {"tokens": prompt + reply, "input_tokens": prompt, "output_tokens": counted}


def _amazon_events(data: bytes | bytearray) -> Iterator[bytes]:
    """A frame has two lengths, a checksum, its headers, an event and another checksum."""
    at = 0
    with suppress(struct.error, ValueError, TypeError):
        while at < len(data):
            length, headers = struct.unpack_from(">II", data, at)
            event = bytes(data[at + 12 + headers : at + length - 4])
            yield base64.b64decode(inner) if (inner := parse(event).get("bytes")) else event
            at += max(length, 16)


class Meter:
    """Finds the usage in a reply as its bytes pass. `decode` is for a body that is compressed."""

    def __init__(
        self, content_type: str, usage: Usage | None, decode: Callable[[bytes], bytes] | None
    ) -> None:
        self._is_stream = bool(re.search("event-stream|ndjson|jsonl", content_type))
        self._has_frames = "amazon.eventstream" in content_type
        self._usage, self._decode = usage, decode
        self._kept: bytearray | None = bytearray()
        self._counts: dict[str, int] = {}
        self._used: Count | None = None

    def feed(self, chunk: bytes) -> None:
        if self._kept is None or len(self._kept) > _MOST_KEPT:
            self._kept = None
            return
        self._kept += chunk
        if self._is_stream and not self._decode and (b"\n" in chunk or b"\r" in chunk):
            end = max(self._kept.rfind(b"\n"), self._kept.rfind(b"\r"))
            self._read(self._kept[:end])
            del self._kept[:end]

    def total(self) -> dict[str, int]:
        """Empty if the reply, as far as it was read, did not say."""
        if self._kept:
            self._read(self._decode(bytes(self._kept)) if self._decode else self._kept)
        self._kept = None
        return {} if self._used is None else by_unit(self._used, "usage")

    def _read(self, data: bytes | bytearray) -> None:
        texts = (
            _amazon_events(data)
            if self._has_frames
            else data.splitlines()
            if self._is_stream
            else [data]
        )
        for text in texts:
            found = (
                _parse(text.removeprefix(b"data:"))
                if self._usage or _HAS_USAGE.search(text)
                else None
            )
            for event in found if isinstance(found, list) else [found]:
                if event and isinstance(event, dict):
                    used = (self._usage or self._read_usage)(event)
                    self._used = self._used if used is None else used

    def _read_usage(self, event: dict[str, Any]) -> Count | None:
        """Anthropic's stream has the input's tokens at its start, and the output's at its end.

        Gemini's has the counts so far in every event, so only the last one settles the call.
        """
        for path in _USAGE_PATHS:
            usage: Any = event
            for name in path:
                usage = usage.get(name) if isinstance(usage, dict) else None
            if isinstance(usage, dict):
                self._counts |= {
                    name: n for name, n in usage.items() if type(n) is int and 0 <= n < 10**11
                }
        if not self._counts.keys() & {*_INPUT, *_OUTPUT, *_TOTAL} or self._is_unfinished(event):
            return None
        prompt = self._count(_INPUT) + self._count(_CACHE_WRITES)
        if not self._counts.keys() & _INPUT:
            return self._count(_TOTAL) or self._count(_OUTPUT)
        return prompt, max(self._count(_OUTPUT), self._count(_TOTAL) - prompt)

    def _count(self, spellings: tuple[str, ...]) -> int:
        return max(self._counts.get(name, 0) for name in spellings)

    def _is_unfinished(self, event: dict[str, Any]) -> bool:
        candidates = event.get("candidates") if self._is_stream else None
        first = candidates[0] if candidates and isinstance(candidates, list) else None
        return event.get("type") == "message_start" or (
            isinstance(first, dict) and not first.get("finishReason")
        )
