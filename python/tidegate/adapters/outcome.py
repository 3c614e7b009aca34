"""Whether a response tells of a failure, for limits that count only those."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")


class Reply(NamedTuple):
    status: int
    header: Callable[[str], str | None]


def is_form(content_type: str | None) -> bool:
    return any(kind in (content_type or "").lower() for kind in _FORMS)


def shows_form_again(reply: Reply, path: str) -> bool:
    """A site answers a wrong password with the same page, or with a redirect to it."""
    if reply.status == 200:
        return "html" in (reply.header("content-type") or "").lower()
    if 300 <= reply.status < 400:
        with suppress(ValueError):
            base = quote("/" + path.lstrip("/"), errors="replace")
            target = urlsplit(urljoin(base, reply.header("location") or "")).path
            # A router's pattern lets a final line break pass.
            return unquote(target).strip("/\n") == path.strip("/\n")
    return False
