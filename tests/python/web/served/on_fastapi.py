import os

from fastapi import FastAPI, WebSocket

from tidegate.adapters.fastapi import Limiter

app = FastAPI()
limiter = Limiter(app)


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/limited")
@limiter.limit("100/day")
async def limited():
    return os.getpid()


@app.websocket("/ws")
@limiter.limit("1/day")
@limiter.limit_messages("2/day")
async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)
