from cli.conftest import tidegate
from server.conftest import serve

__all__ = ["serve", "tidegate"]
