"""How to connect: from a store URL, or as the user's own client does."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import quote

Address: TypeAlias = tuple[str, int, bool]
"""The host or socket path, the port or 0, and whether a Sentinel is there."""

Message: TypeAlias = tuple[Address, bytes, int, float, float, bool]
"""The members of a tidegate_message: address, bytes, replies, delay, timeout, patient."""

# What redis-py's sync and asyncio connections both take.
_LOGIN = ("username", "password", "credential_provider", "client_name")
_TLS = (
    *("ssl_keyfile", "ssl_certfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname"),
    *("ssl_ca_certs", "ssl_ca_data", "ssl_ca_path", "ssl_min_version", "ssl_ciphers"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)


@dataclass(frozen=True)
class Access:
    """The way in to one kind of server."""

    tls: bool
    arguments: dict[str, Any] = field(repr=False)
    tls_context: Callable[[], ssl.SSLContext] | None = None
    """If None, redis-py makes one from `arguments`."""


@dataclass(frozen=True)
class Settings:
    server: Access
    sentinel: Access
    connect_timeout: float = 0.0

    def access(self, address: Address) -> Access:
        return self.sentinel if address[2] else self.server


def settings_of_url(endpoint: dict[str, Any], client: Settings | None) -> Settings:
    """`client` is what `describe_client` gave, if the URL came from there."""
    if client:
        return replace(client, connect_timeout=endpoint["connect_timeout"])
    context = partial(_tls_context, endpoint) if endpoint["tls"] else None

    def access(prefix: str, database: int) -> Access:
        login = {"username": endpoint[f"{prefix}user"], "password": endpoint[f"{prefix}password"]}
        return Access(endpoint["tls"], {**login, "db": database}, context)

    return Settings(
        access("", endpoint["database"]), access("sentinel_", 0), endpoint["connect_timeout"]
    )


def _tls_context(endpoint: dict[str, Any]) -> ssl.SSLContext:
    """Trusts `tls_ca` alone, as the C transport does. redis-py would add the system's CAs."""
    context = ssl.create_default_context(cafile=endpoint["tls_ca"])
    if not endpoint["tls_verify"]:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if endpoint["tls_cert"]:
        # An empty password keeps OpenSSL from asking for one at the terminal.
        context.load_cert_chain(endpoint["tls_cert"], endpoint["tls_key"], password="")
    return context


def describe_client(client: Any) -> tuple[str, Settings]:
    """The URL of what a redis-py client, sync or asyncio, connects to, and how it logs in."""
    if hasattr(client, "nodes_manager"):
        if client.nodes_manager.address_remap:
            raise _cannot_copy("address_remap")
        arguments = client.get_connection_kwargs()
        nodes = client.nodes_manager.startup_nodes.values()
        server = _access(arguments.get("connection_class"), arguments)
        kind, location = "+cluster", ",".join(_join(node.host, node.port) for node in nodes)
        return f"{_scheme(server)}{kind}://{location}", Settings(server, server)

    pool = getattr(client, "connection_pool", None)
    if pool is None:
        raise TypeError(
            f"url must be a Redis URL or a redis-py client, not {type(client).__name__}"
        )
    arguments = pool.connection_kwargs
    server = sentinel = _access(pool.connection_class, arguments)
    if hasattr(pool, "sentinel_manager"):
        pools = [each.connection_pool for each in pool.sentinel_manager.sentinels]
        sentinel = _access(pools[0].connection_class, pools[0].connection_kwargs)
        hosts = ",".join(_host_of(each.connection_kwargs) for each in pools)
        url = f"{_scheme(server)}+sentinel://{hosts}/{quote(pool.service_name, safe='')}"
    elif "path" in arguments:
        url = f"redis+unix://{quote(os.path.abspath(arguments['path']))}"
    else:
        url = f"{_scheme(server)}://{_host_of(arguments)}"
    database = server.arguments["db"]
    return f"{url}?db={database}" if database else url, Settings(server, sentinel)


def _cannot_copy(setting: str) -> ValueError:
    return ValueError(f"a storage cannot connect as this client does, with its {setting}")


def _access(connection_class: type | None, arguments: dict[str, Any]) -> Access:
    if connection_class and not connection_class.__module__.startswith("redis."):
        raise _cannot_copy(f"connection class {connection_class.__name__}")
    if arguments.get("ssl_validate_ocsp") or arguments.get("ssl_validate_ocsp_stapled"):
        raise _cannot_copy("OCSP checks")
    classes = connection_class.__mro__ if connection_class else ()
    tls = bool(arguments.get("ssl")) or any(each.__name__ == "SSLConnection" for each in classes)
    names = _LOGIN + _TLS if tls else _LOGIN
    kept = {name: arguments[name] for name in names if arguments.get(name) is not None}
    return Access(tls, {**kept, "db": int(arguments.get("db") or 0)})


def _scheme(access: Access) -> str:
    return "rediss" if access.tls else "redis"


def _host_of(arguments: dict[str, Any]) -> str:
    return _join(arguments.get("host", "localhost"), arguments.get("port", 6379))


def _join(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
