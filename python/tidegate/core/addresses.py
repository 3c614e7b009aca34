"""From a connection's address and its X-Forwarded-For header to a client's key."""

from tidegate._native import Networks, address_key, find_client

__all__ = ["Networks", "address_key", "find_client"]
