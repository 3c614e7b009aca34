"""Imports the app before it starts uvicorn, so each worker does so before uvicorn runs in it."""

import sys

import on_starlette
import uvicorn

if __name__ == "__main__":
    name = f"{on_starlette.__name__}:app"
    uvicorn.run(name, uds=sys.argv[1], workers=4, timeout_worker_healthcheck=60)
