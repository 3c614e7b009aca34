"""The Flask app, as on a system that has no shared store."""

import importlib

from tidegate.limiter import default_store

default_store.CAN_SHARE = False
app = importlib.import_module("on_flask").app
