"""Uses Redis on import, and so before a server forks."""

import os
from urllib.parse import parse_qsl

from tidegate import Rule

rule = Rule(os.environ["REDIS"], "100/day")
rule.peek_sync("import")


def app(environ, start_response):
    result = rule.acquire_sync(dict(parse_qsl(environ["QUERY_STRING"])).get("key", ""))
    start_response("200 OK", [])
    return [f"{result.allowed} {result.degraded} {result.remaining}".encode()]
