"""Ways to reach a server, and settings that are wrong."""

import os
import time
from pathlib import Path

import pytest

from support.installs import from_conda_forge
from support.redis_servers import Certificates, Cluster, Sentinel, Server, wait_until

OK, WRONG = "TIDEGATE_OK", "TIDEGATE_ERR_CONFIGURATION"
COMMANDS = "+eval +evalsha +time +mget +set +del +setrange"


def works(client):
    answer = client.acquire("5/366d", os.urandom(8).hex())
    return (answer.status, answer.degraded, answer.remaining) == (OK, False, 4)


@pytest.fixture
def refused(connect):
    """A program learns of it as it opens the store, and a one-shot command at its call."""

    def check(url, cause, **options):
        one_shot = connect(url, "one_shot", on_failure="allow", **options)
        lasting = connect(url, **options)
        call = one_shot.acquire("5/day") if one_shot.opened.status == OK else one_shot.opened
        for answer in call, lasting.opened:
            assert answer.status == WRONG
            assert cause in answer.message
            assert "hunter" not in answer.message
        assert one_shot.noticed == lasting.noticed == []

    return check


def test_spellings_of_one_server_share_an_allowance(connect, server):
    urls = [server.url, f"valkey://localhost:{server.port}/0", f"redis+unix://{server.socket_path}"]
    assert [connect(url).acquire("5/366d").remaining for url in urls] == [4, 3, 2]


def test_an_ipv6_address_with_a_zone(connect, server):
    assert works(connect(f"redis://[::ffff:127.0.0.1%251]:{server.port}"))


def test_databases_are_apart(connect, server):
    urls = [server.url, f"{server.url}/2", f"valkey+unix://{server.socket_path}?db=2"]
    assert [connect(url).acquire("5/366d").remaining for url in urls] == [4, 4, 3]


def test_a_database_that_does_not_exist(refused, server):
    refused(f"{server.url}/99", "out of range")
    assert server.call("DBSIZE") == 0


def test_an_acl_user(connect, server):
    server.call("ACL", "SETUSER", "app", "on", ">p@ss/word", "~tidegate:*", *COMMANDS.split())
    client = connect(f"redis://app:p%40ss%2Fword@{server.address}", prefix=None)
    assert works(client)


def test_an_acl_user_of_a_cluster(connect, cluster):
    rights = f"on >secret ~* {COMMANDS} +cluster|slots +asking".split()
    for server in cluster.servers:
        server.call("ACL", "SETUSER", "app", *rights)
    client = connect(cluster.url.replace(":hunter2@", "app:secret@"))
    assert all(works(client) for _ in range(20))


@pytest.mark.parametrize(
    ("rights", "cause"),
    [
        (f"~other:* {COMMANDS}", "NOPERM"),
        ("~* +get", "NOPERM"),
        ("~* +eval +evalsha", "script"),
    ],
)
def test_an_acl_user_with_too_few_rights(refused, server, rights, cause):
    server.call("ACL", "SETUSER", "app", "on", ">hunter2", *rights.split())
    refused(f"redis://app:hunter2@{server.address}", cause)


def test_wrong_credentials(refused, server, tmp_path):
    refused(f"redis://:hunter2@{server.address}", "has none")
    refused(f"redis://nobody:hunter2@{server.address}", "password is wrong")
    assert server.call("DBSIZE") == 0
    with Server(tmp_path, password="hunter2") as locked:
        refused(f"redis://{locked.address}", "wants a password")
        refused(f"redis://:hunter3@{locked.address}", "password is wrong")


def test_a_password_is_not_echoed_by_a_server_without_auth(refused, tmp_path):
    with Server(tmp_path, 'rename-command AUTH ""') as server:
        refused(f"redis://:hunter2@{server.address}", "lacks a command")


def test_a_password_that_has_never_worked_is_reported_when_the_server_comes(connect, server):
    server.stop()
    client = connect(server.url)
    assert client.acquire("5/day").degraded
    server.password = "hunter2"
    server.start()
    wait_until(lambda: client.acquire("5/day").status == WRONG, "the error")
    assert client.ask("batch", "5/day", 1, 2).results == [[False, False, 0]] * 2
    server.call("CONFIG", "SET", "requirepass", "")
    client.await_server()


def test_the_wrong_kind_of_server(refused, connect, server, cluster):
    refused(f"redis+cluster://{server.address}", "use redis://")
    refused(f"redis+sentinel://{server.address}/main", "check the URL's port")
    clients = (connect(cluster.servers[0].url, "one_shot") for _ in range(100))
    client = next(
        each for each in clients if not each.acquire("5/day", os.urandom(8).hex()).message
    )
    answer = wait_until(lambda: client.acquire("5/day", os.urandom(8).hex()).message, "MOVED")
    assert "use redis+cluster://" in answer


def test_tls_verifies_the_issuer(refused, connect, tls_server, tmp_path):
    url = f"rediss://:hunter2@{tls_server.address}"
    refused(url, "certificate is not trusted")
    refused(url, "certificate is not trusted", tls_ca=Certificates(tmp_path).ca)
    assert works(connect(url, tls_verify="off"))
    assert works(connect(url, ssl_cert_reqs="none"))
    assert works(
        connect(f"rediss://:hunter2@localhost:{tls_server.port}", tls_ca=tls_server.tls.ca)
    )


def test_tls_trusts_the_system_by_default(connect, tls_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls_server.tls.ca))
    assert works(connect(f"rediss://:hunter2@{tls_server.address}"))


def test_tls_verifies_the_host(refused, connect, tmp_path):
    with Server(tmp_path, tls=Certificates(tmp_path, "DNS:other.invalid")) as server:
        refused(server.url, "IP address mismatch")
        refused(server.url_of("", f"localhost:{server.port}"), "hostname mismatch")
        for url in server.url, server.url_of("", f"localhost:{server.port}"):
            assert works(connect(url, ssl_check_hostname="false"))
        refused(f"rediss://{server.address}", "not trusted", ssl_check_hostname="false")


def test_client_certificates(refused, connect, certificates, tmp_path):
    stranger = Certificates(tmp_path)
    both = tmp_path / "both.pem"
    both.write_text(certificates.cert.read_text() + certificates.key.read_text())
    with Server(tmp_path, "tls-auth-clients yes", tls=certificates) as server:
        assert works(connect(server.url, tls_cert=certificates.cert, tls_key=certificates.key))
        assert works(connect(server.url, tls_cert=both))
        refused(server.url, "certificate required")
        refused(server.url, "TLS failed", tls_cert=stranger.cert, tls_key=stranger.key)
        refused(server.url, "mismatch", tls_cert=certificates.cert, tls_key=stranger.key)
        refused(server.url, "No such file", tls_cert=tmp_path / "absent.pem")
        refused(f"rediss://{server.address}", "tls_ca", tls_ca=certificates.key)


def test_sentinel_with_tls_and_passwords(refused, connect, certificates, tmp_path):
    with Sentinel(tmp_path, tls=certificates, password="hunter2") as group:
        assert works(connect(group.url))
        assert works(connect(group.url.replace("/main", "/main/3"), "one_shot"))
        assert group.primary.info()["db3"].startswith("keys=1")
        refused(group.url.replace("/main", "/other"), 'no master named "other"')
        refused(group.url.replace("hunter2", "hunter3"), "password is wrong")
        group.sentinel.call("ACL", "SETUSER", "default", "resetpass", ">hunter4")
        refused(group.url, "Sentinel at")
        assert works(connect(group.url, sentinel_password="hunter4"))


def test_a_slow_handshake_goes_on_across_calls(connect, tls_server, link_to):
    link = link_to(tls_server)

    def delay_server_hello(reply):
        if reply.startswith(b"\x16\x03"):
            time.sleep(1.5)
        return reply

    link.tamper = delay_server_hello
    client = connect(link.url, timeout="300ms", connect_timeout="20s")
    assert client.acquire("5/day").degraded
    client.await_server()
    assert client.noticed[:2] == ["outage", "recovered"]
    assert works(connect(link.url, "one_shot", timeout="1s", connect_timeout="20s"))


def test_a_handshake_that_never_ends_has_a_deadline(connect, tls_server):
    with tls_server.stalled():
        client = connect(tls_server.url, "one_shot", connect_timeout="100ms")
        answer = client.acquire("5/day")
    assert answer.degraded and "connect_timeout" in client.notices[0].message


def test_sockets_are_closed_on_exec(connect, server):
    process = Path(f"/proc/{connect(server.url).process.pid}")
    [socket] = [fd for fd in (process / "fd").iterdir() if str(fd.readlink()).startswith("socket:")]
    flags = (process / "fdinfo" / socket.name).read_text().split("flags:")[1].split()[0]
    assert int(flags, 8) & os.O_CLOEXEC


@pytest.mark.parametrize("flags", [(), ("one_shot",)])
def test_an_eviction_policy_is_warned_of_once(connect, server, flags):
    server.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    client = connect(server.url, *flags)
    assert works(client) and works(client)
    assert client.noticed == ["warning"]
    assert "volatile-lru" in client.notices[0].message


def test_a_cap_names_the_command_that_an_older_acl_refuses(connect, server):
    server.call("ACL", "SETUSER", "app", "on", ">secret", "~*", *COMMANDS.split())
    client = connect(f"redis://app:secret@{server.address}")
    refused = client.acquire("2 concurrent; 5/day")
    assert refused.status == WRONG and "refuses ZCOUNT" in refused.message
    assert client.acquire("5/day").remaining == 4
    for rule in "5/day rolling_window; ban 1h", "5/month in Asia/Tokyo":
        assert client.acquire(rule).remaining == 4
    assert client.noticed == []


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster"])
def test_one_address_whose_keys_must_share_a_slot_and_that_refuses_cluster(
    connect, tmp_path, scheme
):
    with Server(tmp_path, "cluster-enabled yes") as server:
        server.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: server.info("CLUSTER", "INFO")["cluster_state"] == "ok", "the slots")
        server.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-cluster")
        client = connect(f"{scheme}://app:secret@{server.address}", timeout=None)
        both = [client.acquire("1/day", "user", 1, "9/day", "all", 1) for _ in range(2)]
        assert [(each.allowed, each.degraded) for each in both] == [(1, 0), (0, 0)]
        assert client.acquire("9/day", "all").remaining == 7
        assert client.noticed == []


def test_a_node_with_no_known_address_fails_only_its_own_keys(connect, tmp_path):
    with Cluster(tmp_path, "cluster-preferred-endpoint-type hostname") as cluster:
        for server in cluster.servers[:2]:
            server.call("CONFIG", "SET", "cluster-announce-hostname", "localhost")

        def hosts():
            ranges = sorted(cluster.servers[0].call("CLUSTER", "SLOTS"))
            return [node[0] for _, _, node in ranges]

        wait_until(lambda: hosts() == [b"localhost", b"localhost", b"?"], "the names")
        client = connect(f"redis+cluster://{cluster.servers[0].address}", timeout=None)
        degraded = [client.acquire("5/day", key).degraded for key in range(300)]
        assert 50 < sum(degraded) < 150


def test_a_database_in_a_valkey_cluster(connect, tmp_path, monkeypatch):
    program = from_conda_forge("valkey-server >=9,<10") / "valkey-server"
    monkeypatch.setenv("TIDEGATE_REDIS_SERVER", str(program))
    with Cluster(tmp_path, "cluster-databases 4") as cluster:
        clients = [connect(f"{cluster.url}{db}") for db in ("", "/2", "?db=2")]
        assert [client.acquire("5/366d").remaining for client in clients] == [4, 4, 3]
