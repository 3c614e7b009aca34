"""The application beside nginx. The customer's plan is in a file, for the test to change."""

from pathlib import Path

from flask import Flask, request

from tidegate.adapters.flask import Limiter

app = Flask(__name__)
limiter = Limiter(app, key_func=lambda request: request.headers["X-Api-Key"])


def plan(request):
    return Path("plan").read_text()


@app.get("/call")
@limiter.limit(plan, name="calls")
def call():
    return ""


@app.get("/usage")
def usage():
    (quota,) = limiter.peek_sync("calls", request.headers["X-Api-Key"], rule=plan(request)).limits
    return [quota.used, quota.limit, quota.period_end]


@app.get("/free")
def free():
    return ""
