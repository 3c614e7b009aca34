import gc
import os

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

from tidegate.adapters.starlette import Limiter

app = Starlette()
limiter = Limiter(
    app,
    trusted_proxies=os.environ.get("PROXIES", "").split() or None,
    client_header=os.environ.get("HEADER"),
)


async def pid(request):
    return PlainTextResponse(str(os.getpid()))


@limiter.limit("100/day")
async def limited(request):
    return PlainTextResponse(str(os.getpid()))


@limiter.limit("20/second gcra", block=True)
@limiter.limit("10/second leaky_bucket")
async def paced(request):
    return PlainTextResponse("")


async def address(request):
    gc.freeze()
    return PlainTextResponse(limiter.client_address())


for endpoint in (pid, limited, paced, address):
    app.add_route(f"/{endpoint.__name__}", endpoint)
