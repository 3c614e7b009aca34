"""Answers `perform` as tests/library/redis/client.c does, but through Python's own connections."""

import asyncio
import json
import sys

from tidegate import Rule, open_storage


async def main(url):
    storage = open_storage(url)
    print("{}", flush=True)
    for number, line in enumerate(sys.stdin):
        _, operation, text, key, cost = line.split("\t")
        rule = Rule(storage, text)
        name = "acquire" if operation == "0" else "adjust"
        if number // 50 % 2:
            result = await getattr(rule, name)(key, int(cost))
        else:
            result = getattr(rule, f"{name}_sync")(key, int(cost))
        answer = {"status": "TIDEGATE_OK", "allowed": result.allowed, "degraded": result.degraded}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
