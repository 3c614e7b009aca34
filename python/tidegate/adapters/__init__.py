"""Limiters for FastAPI, Starlette, Flask and Django, each in the module of that name."""

import re
from importlib.metadata import version


def require(package: str, *least: int) -> None:
    """Refuse an old framework on import. `least` is what this package's extra asks for."""
    if tuple(map(int, re.findall(r"\d+", found := version(package)))) < least:
        needed = ".".join(map(str, least))
        raise ImportError(f"tidegate needs {package} {needed} or later, and this is {found}")
