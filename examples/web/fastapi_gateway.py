"""A paid API on Redis: plans, tokens that are counted as they stream, a warning and a usage page.

redis-cli hset customer:demo-key id acme plan starter since 2026-03-15
REDIS_URL=redis://localhost uvicorn --workers 4 fastapi_gateway:app
curl -H 'X-Api-Key: demo-key' -X POST 'localhost:8000/complete?prompt=one+two&max_tokens=50'
"""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from redis.asyncio import Redis

from tidegate import AcquireResult
from tidegate.adapters.fastapi import Limiter

PLANS = {
    "starter": {"calls": "60/minute; 2 concurrent", "tokens": "1000/month"},
    "pro": {"calls": "600/minute; 8 concurrent", "tokens": "1M/month"},
}

customers: Any = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)


async def authenticate(request: Request, x_api_key: Annotated[str, Header()]) -> None:
    request.state.customer = await customers.hgetall(f"customer:{x_api_key}")
    if not request.state.customer:
        raise HTTPException(401)


def customer(request: Request) -> str:
    return str(request.state.customer["id"])


def calls(request: Request) -> str:
    return PLANS[request.state.customer["plan"]]["calls"]


def tokens(request: Request) -> str:
    record = request.state.customer
    return f"{PLANS[record['plan']]['tokens']} from {record['since']}"


def estimate(request: Request) -> int:
    return int(request.query_params["max_tokens"])


async def warn_once(name: str, key: Any, outcome: str, result: AcquireResult) -> None:
    """Queues a mail when 80% of a month's tokens are gone. Only a settled cost is a true one."""
    quota = result.limits[0]
    if outcome != "settled" or quota.used < 0.8 * quota.limit or not quota.period_end:
        return
    end = round(quota.period_end)
    if await customers.set(f"warned:{key}:{quota.limit}:{end}", 1, nx=True, exat=end):
        await customers.rpush("mail", f"{key} has used {quota.used} of {quota.limit} {name}")


app = FastAPI(dependencies=[Depends(authenticate)])
limiter = Limiter(app, storage=os.environ["REDIS_URL"], key_func=customer, on_decision=warn_once)


async def model(prompt: str, max_tokens: int) -> AsyncIterator[str]:
    """Stands in for the real one. `redis-cli set model:down 1` makes it fail."""
    if await customers.exists("model:down"):
        raise ConnectionError
    for word in prompt.split()[:max_tokens]:
        yield f"{word}\n"
        await asyncio.sleep(0.02)


# The names keep what a customer has used when their plan, and so the rule's numbers, change.
# A request that is refused as invalid, or that gets a 5xx, costs no tokens.
@app.post("/complete")
@limiter.limit(calls, name="calls")
@limiter.limit(tokens, name="tokens", cost=estimate)
async def complete(prompt: str, max_tokens: Annotated[int, Query(gt=0)]) -> StreamingResponse:
    stream = model(prompt, max_tokens)
    try:
        first = await anext(stream, "")
    except ConnectionError as error:
        raise HTTPException(502) from error

    async def reply() -> AsyncIterator[str]:
        used = 1 if first else 0
        yield first
        async for token in stream:
            used += 1
            yield token
        await limiter.settle(used)

    return StreamingResponse(reply(), media_type="text/plain")


@app.get("/usage")
async def usage(request: Request) -> dict[str, float | None]:
    result = await limiter.peek("tokens", customer(request), rule=tokens(request))
    quota = result.limits[0]
    return {"used": quota.used, "limit": quota.limit, "resets_at": quota.period_end}
