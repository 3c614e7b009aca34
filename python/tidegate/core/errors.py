"""What can go wrong besides a bad argument, which is a TypeError or a ValueError."""


class BackendFailure(Exception):
    """The store could not be opened or used."""


class StoreUnavailable(BackendFailure):
    """The store is out of reach, and no outage policy can answer this call."""


class ConfigurationError(BackendFailure):
    """The store refused the credentials, or its certificate or settings are wrong."""


class UntrustedProxyError(Exception):
    """The request came through a proxy that `trusted_proxies` does not declare."""
