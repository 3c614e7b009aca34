from apps.cli.conftest import tidegate
from apps.server.conftest import serve

__all__ = ["serve", "tidegate"]
