"""TLS settings mean what they mean to redis-py and to the C library."""

import shutil
import ssl
import subprocess

import pytest
import redis
import redis.asyncio

from python.core.sharing import assert_shared
from support.redis_servers import HOST, Certificates, Server
from tidegate import ConfigurationError, RedisStorage, Rule


def works(call, url_or_client):
    return not call(Rule(RedisStorage(url_or_client), "1/day"), "peek", "key").degraded


def test_client_certificates(tmp_path, certificates, call):
    with Server(tmp_path, "tls-auth-clients yes", tls=certificates) as server:
        url = f"{server.url}&tls_cert={certificates.cert}&tls_key={certificates.key}"
        unverified = url.replace(f"tls_ca={certificates.ca}", "tls_verify=off")
        assert_shared(call, url, unverified)
        files = f"ssl_certfile={certificates.cert}&ssl_keyfile={certificates.key}"
        url = f"rediss://{server.address}?ssl_ca_certs={certificates.ca}&{files}"
        assert works(call, url) and works(call, redis.from_url(url))


def test_a_ca_of_ones_own_replaces_the_systems(tmp_path, tls, certificates, monkeypatch, call):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    url, other = tls.url.partition("?")[0], Certificates(tmp_path).ca
    assert works(call, url)
    with pytest.raises(ConfigurationError, match="certificate"):
        works(call, f"{url}?tls_ca={other}")
    assert works(call, redis.from_url(url, ssl_ca_certs=str(other)))  # which adds to them


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_verification_may_be_off(tls, module, call):
    url, where = tls.url.partition("?")[0], {"host": HOST, "port": tls.port, "password": "sesame"}
    for off in None, "none", ssl.CERT_NONE:
        assert works(call, module.Redis(ssl=True, ssl_cert_reqs=off, **where))
    for off in "none", "CERT_NONE":
        assert works(call, f"{url}?ssl_cert_reqs={off}")
    assert works(call, module.from_url(f"{url}?ssl_cert_reqs=none"))
    for on in module.Redis(ssl=True, **where), f"{url}?ssl_cert_reqs=required":
        with pytest.raises(ConfigurationError, match="certificate"):
            works(call, on)


def test_authorities_in_a_folder_or_in_text(tmp_path, tls, certificates, call):
    shutil.copy(certificates.ca, tmp_path)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    for trust in {"ssl_ca_path": str(tmp_path)}, {"ssl_ca_data": certificates.ca.read_text()}:
        assert works(call, redis.Redis(HOST, tls.port, password="sesame", ssl=True, **trust))


def test_the_host_name_may_go_unchecked(tmp_path, call):
    with Server(tmp_path, tls=Certificates(tmp_path, names="DNS:elsewhere.invalid")) as server:
        assert works(call, f"{server.url}&ssl_check_hostname=false")
        options = {"ssl": True, "ssl_ca_certs": str(server.tls.ca)}
        assert works(call, redis.Redis(HOST, server.port, ssl_check_hostname=False, **options))
        with pytest.raises(ConfigurationError, match="certificate"):
            works(call, redis.Redis(HOST, server.port, ssl_check_hostname=True, **options))


def test_an_authority_with_no_key_usage(tmp_path, call):
    with Server(tmp_path, tls=Certificates(tmp_path, key_usage=False)) as server:
        assert works(call, server.url)
