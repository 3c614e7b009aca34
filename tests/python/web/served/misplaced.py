from fastapi import APIRouter, FastAPI

from tidegate.adapters.fastapi import Limiter

app, routers = FastAPI(), [APIRouter()]


@Limiter(app).limit("1/hour")
@routers[0].get("/a")
def endpoint(): ...


app.include_router(routers[0])
