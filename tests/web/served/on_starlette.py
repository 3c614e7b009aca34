import os

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

from tidegate.adapters.starlette import Limiter

app = Starlette()
limiter = Limiter(app, trusted_proxies=os.environ.get("PROXIES", "").split() or None)


async def pid(request):
    return PlainTextResponse(str(os.getpid()))


@limiter.limit("100/day")
async def limited(request):
    return PlainTextResponse(str(os.getpid()))


async def address(request):
    return PlainTextResponse(limiter.client_address())


for endpoint in (pid, limited, address):
    app.add_route(f"/{endpoint.__name__}", endpoint)
