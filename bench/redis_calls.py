"""Redis from C: a decision beside a bare INCR, round trips, and what one primary sustains."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial

import harness

sys.path.append(str(harness.ROOT / "tests"))
from support.redis_servers import Server

# Each allows every call and keeps every key, so each decision reads and writes.
RULES = {
    "token_bucket": "1000000/366d",
    "sliding_window": "1000000/366d sliding_window",
    "fixed_window": "1000000/366d fixed_window",
    "gcra": "1000000/366d gcra burst 1000000",
    "leaky_bucket": "1000000/366d leaky_bucket",
}
BATCH = 64
CLIENTS = 32
BATCHERS = 3


class Bench:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.trips: dict[tuple[str, int], list[float]] = defaultdict(list)

    def reads(self) -> int:
        return int(self.server.info()["total_reads_processed"])

    def run(self, rule: str, milliseconds: int, threads: int = 1, batch: int = 1) -> float:
        """Microseconds a decision."""
        reads = self.reads()
        words = [harness.BIN / "bench_redis", self.server.port, rule, milliseconds, threads, batch]
        output = subprocess.check_output([str(word) for word in words])
        decided, allowed, took = map(int, output.split())
        harness.check_admitted(rule, allowed, decided, decided)
        if threads == 1:
            # Connecting and asking for the count add a few reads, which the rounding drops.
            self.trips[rule, batch].append(round((self.reads() - reads) * batch / decided, 1))
        return took / decided

    def server_time(self, rule: str, batch: int) -> float:
        """The microseconds that Redis spends in the script for each decision."""
        self.server.call("CONFIG", "RESETSTAT")
        self.run(rule, 250, 1, batch)
        script = str(self.server.info("INFO", "commandstats")["cmdstat_evalsha"])
        return float(script.partition("usec_per_call=")[2].partition(",")[0]) / batch


def compare_rules(bench: Bench, batch: int) -> None:
    rules = {
        "one limit": RULES["token_bucket"],
        "two limits": "1000000/366d; 1000000/365d",
        "a rolling window and a ban": "1000/10ms rolling_window; ban 1h",
    }
    times = harness.interleave({n: partial(bench.server_time, rules[n], batch) for n in rules})
    harness.figures(f"Redis's own time, {batch} at a time", "µs", times)
    targets = ["redis-rules"] * 2 if batch == 1 else ["redis-batched", "redis-rolling"]
    for target, name in zip(targets, list(rules)[1:], strict=True):
        harness.score(target, name, harness.ratio(times[name], times["one limit"]))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        bench = Bench(server)
        rules = {"INCR": "INCR"} | {f"tidegate {name}": rule for name, rule in RULES.items()}
        times = harness.interleave({name: partial(bench.run, rules[name], 250) for name in rules})
        harness.figures("Redis from C, one call at a time", "µs", times)
        for name, rule in RULES.items():
            ratios = harness.ratio(times[f"tidegate {name}"], times["INCR"])
            harness.score("redis-incr", name, ratios)
            harness.score("redis-trips", name, bench.trips[rule, 1])

        compare_rules(bench, 1)
        compare_rules(bench, BATCH)

        rule = RULES["token_bucket"]
        loads = harness.interleave(
            {
                f"INCR, {CLIENTS} clients": partial(bench.run, "INCR", 400, CLIENTS),
                f"tidegate, {CLIENTS} clients": partial(bench.run, rule, 400, CLIENTS),
                f"tidegate, batches of {BATCH}": partial(bench.run, rule, 400, 1, BATCH),
                f"tidegate, batches from {BATCHERS} clients": partial(
                    bench.run, rule, 400, BATCHERS, BATCH
                ),
            }
        )
        rates = {name: [1e6 / time for time in values] for name, values in loads.items()}
        harness.figures("What one Redis primary sustains", "decisions a second", rates)
        harness.score("redis-batch", "token_bucket", bench.trips[rule, BATCH])
        batched = rates[f"tidegate, batches from {BATCHERS} clients"]
        harness.score(
            "redis-load", "token_bucket", harness.ratio(batched, rates[f"INCR, {CLIENTS} clients"])
        )


if __name__ == "__main__":
    main()
