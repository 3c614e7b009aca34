"""A call's tokens in the formats of OpenAI and Anthropic: the estimate, and then the truth."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

Usage: TypeAlias = Callable[[Any], int | None]

_BYTES_PER_TOKEN = 4
_TOKENS_PER_FILE = 1600
_REPLY_BOUNDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
# Anthropic does not count what it read from its cache.
_USED = (
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MOST_KEPT = 32 << 20


def parse(data: bytes | bytearray | str | None) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    try:
        found = json.loads(data or "")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _size(value: Any, name: str = "") -> int:
    """In bytes, with some for the structure. A file's bytes say little of its tokens."""
    if isinstance(value, dict):
        return sum(len(key) + _size(item, key) for key, item in value.items())
    if isinstance(value, list):
        return sum(map(_size, value))
    if not isinstance(value, str):
        return _BYTES_PER_TOKEN
    if name in ("data", "file_data", "url", "image_url"):
        return _TOKENS_PER_FILE * _BYTES_PER_TOKEN
    return len(value.encode(errors="replace")) + 3


def estimate(path: str, body: dict[str, Any], usual_reply: int) -> int:
    """The prompt, and the most that the reply may hold."""
    if not body or path.endswith(("/count_tokens", "/input_tokens", "/batches")):
        return 0
    bounds = [body[name] for name in _REPLY_BOUNDS if type(body.get(name)) is int]
    reply = bounds[0] if bounds else 0 if path.endswith("/embeddings") else usual_reply
    choices = body["n"] if type(body.get("n")) is int else 1
    return int(-(-_size(body) // _BYTES_PER_TOKEN) + max(reply * choices, 0))


class Meter:
    """Finds the usage in a reply as its bytes pass. `decode` is for a body that is compressed."""

    def __init__(
        self, content_type: str, usage: Usage | None, decode: Callable[[bytes], bytes] | None
    ) -> None:
        self._is_stream = bool(re.search("event-stream|ndjson|jsonl", content_type))
        self._usage, self._decode = usage, decode
        self._kept: bytearray | None = bytearray()
        self._counts: dict[str, int] = {}
        self._used: int | None = None

    def feed(self, chunk: bytes) -> None:
        if self._kept is None or len(self._kept) > _MOST_KEPT:
            self._kept = None
            return
        self._kept += chunk
        if self._is_stream and not self._decode and (b"\n" in chunk or b"\r" in chunk):
            end = max(self._kept.rfind(b"\n"), self._kept.rfind(b"\r"))
            self._read(self._kept[:end])
            del self._kept[:end]

    def total(self) -> int | None:
        """None if the reply, as far as it was read, did not say."""
        if self._kept:
            self._read(self._decode(bytes(self._kept)) if self._decode else self._kept)
        self._kept = None
        return self._used

    def _read(self, data: bytes | bytearray) -> None:
        for text in data.splitlines() if self._is_stream else [data]:
            if (self._usage or b'"usage"' in text) and (
                event := parse(text.removeprefix(b"data:"))
            ):
                used = self._usage(event) if self._usage else self._read_usage(event)
                self._used = self._used if used is None else used

    def _read_usage(self, event: dict[str, Any]) -> int | None:
        """Anthropic's stream has the input's tokens at its start, and the output's at its end."""
        holder = event if "usage" in event else event.get("response") or event.get("message")
        usage = holder.get("usage") if isinstance(holder, dict) else None
        if not isinstance(usage, dict):
            return None
        counts = self._counts
        counts |= {name: n for name, n in usage.items() if type(n) is int and 0 <= n < 10**11}
        if event.get("type") == "message_start" or not counts.keys() & {"total_tokens", *_USED}:
            return None
        return counts.get("total_tokens", sum(counts.get(name, 0) for name in _USED))
