"""A redis-py client as the source of a storage's settings."""

import pytest
import redis
import redis.asyncio

from python.core.sharing import assert_shared
from support.redis_servers import HOST, Sentinel, Server
from tidegate import RedisStorage


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_the_users_own_client(module, single, tls, cluster, certificates, call):
    secure = {"ssl": True, "ssl_ca_certs": str(certificates.ca), "password": "sesame"}
    clients = {
        f"{single.url}/2": module.Redis(host=HOST, port=single.port, db=2, decode_responses=True),
        single.url: module.Redis(unix_socket_path=str(single.socket_path), protocol=3),
        tls.url: module.Redis(host=HOST, port=tls.port, **secure),
        cluster.url: module.RedisCluster(host=HOST, port=cluster.servers[0].port),
    }
    for url, client in clients.items():
        assert_shared(call, client, url)


def test_the_users_own_sentinel_client(tmp_path, call):
    with Sentinel(tmp_path, password="sesame") as group:
        for module in redis, redis.asyncio:
            watcher = module.Sentinel([(HOST, group.sentinel.port)], password="sesame")
            assert_shared(call, watcher.master_for(group.NAME), group.url)


def test_a_credential_provider_and_a_name(tmp_path, call):
    with Server(tmp_path, "user app on >secret ~* +@all", password="sesame") as server:
        provider = redis.UsernamePasswordCredentialProvider("app", "secret")
        client = redis.Redis(
            "localhost", server.port, credential_provider=provider, client_name="n"
        )
        call(storage := RedisStorage(client), "initialize")
        (line,) = [each for each in server.call("CLIENT", "LIST").split(b"\n") if b"=n " in each]
        assert b"user=app" in line and "secret" not in storage.url


def test_a_client_that_cannot_be_copied_is_refused():
    class Tunnel(redis.Connection):
        pass

    where = {"host": HOST, "port": 1}
    for client, cause in [
        (redis.Redis(connection_pool=redis.ConnectionPool(Tunnel, **where)), "Tunnel"),
        (redis.Redis(ssl=True, ssl_validate_ocsp=True, **where), "OCSP"),
        (redis.asyncio.RedisCluster(address_remap=lambda address: address, **where), "remap"),
    ]:
        with pytest.raises(ValueError, match=cause):
            RedisStorage(client)
