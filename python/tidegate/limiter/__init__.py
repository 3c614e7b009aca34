"""`@limiter.limit(...)` for plain functions, and what the web adapters share with it."""

from tidegate.core.errors import RateLimitExceeded, SetupError
from tidegate.limiter.functions import Limiter

__all__ = ["Limiter", "RateLimitExceeded", "SetupError"]
