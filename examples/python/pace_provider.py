"""Send each line of stdin to a provider that limits both requests and tokens.

python pace_provider.py URL --requests 500 --tokens 200000 < prompts.txt
"""

import argparse
import asyncio
import sys
from collections.abc import Iterator

import httpx

from tidegate import Storage, TokenBucketAlgorithm, acquire_all, open_storage

MAX_TOKENS = 300
WORKERS = 4


class PacedClient:
    def __init__(self, storage: Storage, requests: int, tokens: int, window: float) -> None:
        self.calls = TokenBucketAlgorithm(
            storage, requests, window, burst=max(1, requests // 2), name="calls"
        )
        self.tokens = TokenBucketAlgorithm(
            storage, tokens, window, burst=tokens // 2, name="tokens"
        )

    async def complete(self, http: httpx.AsyncClient, url: str, prompt: str) -> str:
        estimate = len(prompt.encode()) + MAX_TOKENS
        while True:
            items = [(self.calls, url, 1), (self.tokens, url, estimate)]
            held = await acquire_all(items, block=True)
            if not held:
                raise ValueError(f"{estimate} tokens can never fit the limit")

            response = await http.post(url, json={"prompt": prompt, "max_tokens": MAX_TOKENS})
            if response.status_code == 429:
                await self.tokens.adjust(url, -estimate, held)
                await self.calls.pause(url, float(response.headers.get("Retry-After", 1)))
                continue

            reply = response.raise_for_status().json()
            await self.tokens.adjust(url, reply["tokens"] - estimate, held)
            return str(reply["text"])


async def work(
    client: PacedClient, http: httpx.AsyncClient, url: str, lines: Iterator[str]
) -> None:
    for line in lines:
        print(await client.complete(http, url, line.rstrip("\n")))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--requests", type=int, required=True, help="requests per window")
    parser.add_argument("--tokens", type=int, required=True, help="tokens per window")
    parser.add_argument("--window", type=float, default=60.0, help="seconds")
    parser.add_argument("--store", default="memory://", help="shared:// or redis:// to share")
    options = parser.parse_args()

    lines = iter(sys.stdin.readlines())
    async with open_storage(options.store) as storage, httpx.AsyncClient(timeout=60) as http:
        client = PacedClient(storage, options.requests, options.tokens, options.window)
        await asyncio.gather(*(work(client, http, options.url, lines) for _ in range(WORKERS)))


if __name__ == "__main__":
    asyncio.run(main())
