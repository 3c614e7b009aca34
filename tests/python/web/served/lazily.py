"""A limiter of a plain function, which is first imported while a request is served."""

import functools
import os


@functools.cache
def limited():
    from tidegate.limiter import Limiter

    return Limiter().limit("100/day")(os.getpid)


def app(environ, start_response):
    from tidegate.limiter import RateLimitExceeded

    try:
        pid = limited()() if environ["PATH_INFO"] == "/limited" else os.getpid()
    except RateLimitExceeded:
        start_response("429 Too Many Requests", [])
        return []
    start_response("200 OK", [])
    return [str(pid).encode()]
