"""How to connect: from a store URL, or as the user's own redis-py client does."""

import inspect
import os
import ssl
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import quote

Address: TypeAlias = tuple[str, int, bool]
"""The host or socket path, the port or 0, and whether a Sentinel is there."""


@dataclass(frozen=True)
class Access:
    """The way in to one kind of server. `options` are named as redis-py's are."""

    tls: bool
    options: dict[str, Any] = field(repr=False)
    trusts_system: bool = True

    def login(self) -> list[tuple[Any, ...]]:
        option = self.options.get
        user, password = option("username"), option("password")
        credentials = (user, password or "") if user else (password,) if password else ()
        if provider := option("credential_provider"):
            credentials = provider.get_credentials()
        commands = [("AUTH", *credentials)] if credentials else []
        if name := option("client_name"):
            commands.append(("CLIENT", "SETNAME", name))
        if database := int(option("db") or 0):
            commands.append(("SELECT", database))
        return commands

    def tls_context(self) -> ssl.SSLContext:
        option = self.options.get
        # Not create_default_context, which from Python 3.13 refuses authorities that C accepts.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if option("ssl_cert_reqs", "required") in (None, "none", ssl.CERT_NONE):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        else:
            context.check_hostname = bool(option("ssl_check_hostname"))
            if self.trusts_system:
                context.load_default_certs()
        authorities = option("ssl_ca_certs"), option("ssl_ca_path"), option("ssl_ca_data")
        if any(authorities):
            context.load_verify_locations(*authorities)
        if certificate := option("ssl_certfile"):
            # An empty password keeps OpenSSL from asking for one at the terminal.
            context.load_cert_chain(
                certificate, option("ssl_keyfile"), option("ssl_password") or ""
            )
        if version := option("ssl_min_version"):
            context.minimum_version = version
        if ciphers := option("ssl_ciphers"):
            context.set_ciphers(ciphers)
        for flag in option("ssl_include_verify_flags") or ():
            context.verify_flags |= flag
        for flag in option("ssl_exclude_verify_flags") or ():
            context.verify_flags &= ~flag
        return context


Accesses: TypeAlias = tuple[Access, Access]
"""To a server, and to a Sentinel."""


def describe_endpoint(at: dict[str, Any]) -> Accesses:
    tls = {
        "ssl_cert_reqs": "required" if at["tls_verify"] else "none",
        "ssl_check_hostname": at["tls_verify_host"],
        "ssl_ca_certs": at["tls_ca"],
        "ssl_certfile": at["tls_cert"],
        "ssl_keyfile": at["tls_key"],
    }

    def access(prefix: str, database: int) -> Access:
        login = {"username": at[f"{prefix}user"], "password": at[f"{prefix}password"]}
        return Access(at["tls"], {**tls, **login, "db": database}, not at["tls_ca"])

    return access("", at["database"]), access("sentinel_", 0)


def describe_client(client: Any) -> tuple[str, Accesses]:
    """The URL of what a redis-py client, sync or asyncio, connects to, and how it logs in."""
    if hasattr(client, "nodes_manager"):
        if client.nodes_manager.address_remap:
            raise _cannot_copy("address_remap")
        options = client.get_connection_kwargs()
        server = _access(options.get("connection_class"), options)
        nodes = client.nodes_manager.startup_nodes.values()
        hosts = ",".join(_join(node.host, node.port) for node in nodes)
        return f"{_scheme(server)}+cluster://{hosts}", (server, server)

    pool = getattr(client, "connection_pool", None)
    if pool is None:
        raise TypeError(
            f"url must be a Redis URL or a redis-py client, not {type(client).__name__}"
        )
    options = pool.connection_kwargs
    server = sentinel = _access(pool.connection_class, options)
    if hasattr(pool, "sentinel_manager"):
        pools = [each.connection_pool for each in pool.sentinel_manager.sentinels]
        sentinel = _access(pools[0].connection_class, pools[0].connection_kwargs)
        hosts = ",".join(_host_of(each.connection_kwargs) for each in pools)
        url = f"{_scheme(server)}+sentinel://{hosts}/{quote(pool.service_name, safe='')}"
    elif "path" in options:
        url = f"redis+unix://{quote(os.path.abspath(options['path']))}"
    else:
        url = f"{_scheme(server)}://{_host_of(options)}"
    database = int(options.get("db") or 0)
    return f"{url}?db={database}" if database else url, (server, sentinel)


def _cannot_copy(setting: str) -> ValueError:
    return ValueError(f"a storage cannot connect as this client does, with its {setting}")


def _access(kind: type | None, options: dict[str, Any]) -> Access:
    from redis import SSLConnection, asyncio

    if kind and not kind.__module__.startswith("redis."):
        raise _cannot_copy(f"connection class {kind.__name__}")
    if options.get("ssl_validate_ocsp") or options.get("ssl_validate_ocsp_stapled"):
        raise _cannot_copy("OCSP checks")
    tls = options.get("ssl") or (kind and issubclass(kind, SSLConnection | asyncio.SSLConnection))
    # This default depends on the release of redis-py.
    check_hostname = inspect.signature(SSLConnection).parameters["ssl_check_hostname"].default
    return Access(bool(tls), {"ssl_check_hostname": check_hostname, **options})


def _scheme(access: Access) -> str:
    return "rediss" if access.tls else "redis"


def _host_of(options: dict[str, Any]) -> str:
    return _join(options.get("host", "localhost"), options.get("port", 6379))


def _join(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
