"""What differs between asyncio and trio. Under trio, whatever would wait gets a thread."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def in_trio_thread(function: Callable[..., T], *args: Any) -> T:
    import trio

    # Not from the common stock, which waiters would use up.
    return await trio.to_thread.run_sync(function, *args, limiter=trio.CapacityLimiter(1))


async def sleep(seconds: float) -> None:
    if asyncio_loop():
        await asyncio.sleep(seconds)
    else:
        import trio

        await trio.sleep(seconds)
