"""The application of the incident. Its login limit is in a file, for a reload to read."""

from pathlib import Path

from flask import Flask
from prometheus_client import generate_latest

from tidegate import metrics
from tidegate.adapters.flask import Limiter

app = Flask(__name__)
limiter = Limiter(app)
metrics.prometheus(limiter)


@app.get("/login")
@limiter.limit(Path("login-limit").read_text(), name="login")
def login():
    return ""


@app.get("/api")
@limiter.limit("3/day", name="api", key_func=lambda request: request.headers.get("X-Api-Key"))
def api():
    return ""


@app.get("/free")
def free():
    return ""


@app.get("/metrics")
def figures():
    return generate_latest()
