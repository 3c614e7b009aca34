"""A healthy Redis is never taken for one that has failed, however the server runs its workers."""

import asyncio
from collections import Counter

import pytest

from python.web.servers import Server
from support.redis_servers import Certificates
from support.redis_servers import Server as Redis
from tidegate import Rule


async def ask(port, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    answer = await reader.read()
    writer.close()
    return answer.partition(b"\r\n\r\n")[2].decode()


def crowd(server, connections, paths):
    async def main():
        room = asyncio.Semaphore(connections)

        async def one(path):
            async with room:
                return await ask(server.port, path)

        return await asyncio.gather(*map(one, paths))

    return asyncio.run(main())


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("preload", ["", "--preload"])
def test_gevent_under_300_connections(tmp_path, secure, preload):
    command = f"gunicorn --bind 127.0.0.1:{{port}} -k gevent {preload} on_redis:app"
    with Redis(tmp_path, tls=Certificates(tmp_path) if secure else None) as redis:
        assert Rule(redis.url, "100/day").acquire_sync("spent", 100)
        with Server(command, REDIS=redis.url) as server:
            assert Counter(crowd(server, 300, ["/?key=spent"] * 1500)) == {"False False 0": 1500}


def test_uwsgi_forks_without_telling_python(tmp_path):
    command = "uwsgi --http-socket 127.0.0.1:{port} --home {prefix} -p 4 -L -w on_redis:app"
    with Redis(tmp_path) as redis, Server(command, REDIS=redis.url) as server:
        assert Rule(redis.url, "100/day").acquire_sync("spent", 100)
        answers = crowd(server, 16, [f"/?key={key}" for n in range(600) for key in ("spent", n)])
        assert answers == ["False False 0", "True False 99"] * 600


def test_hypercorn_on_trio(tmp_path):
    command = "hypercorn -k trio --bind unix:{socket} on_starlette:app"
    with Redis(tmp_path) as redis, Server(command, TIDEGATE_STORE=redis.url) as server:
        assert [server.get("/limited").status_code for _ in range(101)] == [200] * 100 + [429]
        assert [server.get("/paced").status_code for _ in range(3)] == [200] * 3
        assert redis.call("DBSIZE") >= 1
