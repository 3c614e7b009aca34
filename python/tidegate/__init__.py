"""Exact, fast rate limiting: in a process, across a machine, or through Redis."""

from tidegate._native import VERSION, AcquireResult, LimitFigures
from tidegate.core.algorithms import (
    AlgorithmType,
    FixedWindowAlgorithm,
    GCRAAlgorithm,
    LeakyBucketAlgorithm,
    RollingWindowAlgorithm,
    Rule,
    SlidingWindowAlgorithm,
    TokenBucketAlgorithm,
)
from tidegate.core.base_algorithm import Algorithm
from tidegate.core.calls import acquire_all, acquire_all_sync
from tidegate.core.errors import BackendFailure, ConfigurationError, StoreUnavailable
from tidegate.core.holding import Held, hold_all, hold_all_sync
from tidegate.core.storage import MemoryStorage, RedisStorage, SharedStorage, Storage, open_storage
from tidegate.limiter import Limiter, RateLimitExceeded, SetupError
from tidegate.limiter.admin import Block, Limited, Override

__version__ = VERSION

__all__ = [
    "AcquireResult",
    "Algorithm",
    "AlgorithmType",
    "BackendFailure",
    "Block",
    "ConfigurationError",
    "FixedWindowAlgorithm",
    "GCRAAlgorithm",
    "Held",
    "LeakyBucketAlgorithm",
    "LimitFigures",
    "Limited",
    "Limiter",
    "MemoryStorage",
    "Override",
    "RateLimitExceeded",
    "RedisStorage",
    "RollingWindowAlgorithm",
    "Rule",
    "SetupError",
    "SharedStorage",
    "SlidingWindowAlgorithm",
    "Storage",
    "StoreUnavailable",
    "TokenBucketAlgorithm",
    "acquire_all",
    "acquire_all_sync",
    "hold_all",
    "hold_all_sync",
    "open_storage",
]
