"""Limiters for FastAPI, Starlette, Flask and Django, each in the module of that name."""
