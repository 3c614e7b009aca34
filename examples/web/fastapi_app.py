"""An API with plans and a guarded login: uvicorn --workers 4 fastapi_app:app"""

from secrets import compare_digest
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request

from tidegate.adapters.fastapi import Limiter

PLANS = {"demo-free": "3/minute", "demo-pro": "100/minute"}

app = FastAPI()
limiter = Limiter(app, default_limits=["1000/hour"])


def authenticate(request: Request, x_api_key: Annotated[str, Header()]) -> None:
    if x_api_key not in PLANS:
        raise HTTPException(401)
    request.state.account = x_api_key


@app.get("/search", dependencies=[Depends(authenticate)])
@limiter.limit(
    lambda request: PLANS[request.state.account],
    key_func=lambda request: request.state.account,
)
async def search(q: str = "") -> dict[str, str]:
    return {"query": q}


@app.post("/login")
@limiter.limit("5/15min rolling_window; ban 1h", failures=[401])
async def login(password: Annotated[str, Body(embed=True)]) -> None:
    if not compare_digest(password.encode(), b"demo"):
        raise HTTPException(401)


@app.get("/health")
@limiter.exempt
async def health() -> str:
    return "ok"
