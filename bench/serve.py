"""`tidegate serve` asked directly, beside nginx's limit_req. One worker each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import load

ALGORITHMS = ["token_bucket", "sliding_window", "fixed_window", "gcra", "leaky_bucket"]


class Denier(load.Contestant):
    allows = False


def serve(limit: str | Path, each: load.Contestant, store: str = "memory://") -> None:
    rules = ["--config" if isinstance(limit, Path) else "--limit", limit]
    options = [*rules, "--listen", str(each.port), "--store", store]
    each.serve([harness.BIN / "tidegate", "serve", *options])


def compare(nginx: str, limits: dict[str, str], *, allowed: bool) -> None:
    rate, burst = ("1000000r/s", "burst=1000 nodelay") if allowed else ("1r/m", "")
    zone = f"limit_req_zone $http_x_forwarded_for zone=clients:10m rate={rate};"
    # `return` would skip limit_req, and empty_gif is the cheapest handler that does not.
    location = f"limit_req zone=clients {burst}; empty_gif;"
    entrants: dict[str, Callable[[load.Contestant], None]] = {
        "nginx": lambda each: each.serve_nginx(nginx, zone, location),
        **{f"tidegate {case}": partial(serve, limit) for case, limit in limits.items()},
    }
    rates = load.race(entrants, 2 * harness.ROUNDS, load.Contestant if allowed else Denier)
    work = f"`serve`, 1,000 clients, {'all allowed' if allowed else 'nearly all denied'}"
    harness.figures(work, "requests a second", rates)
    for case in limits:
        name = case if allowed else f"{case}, denied"
        harness.score("serve", name, harness.ratio(rates[f"tidegate {case}"], rates["nginx"]))


def compare_stores(url: str) -> None:
    local = partial(serve, "1000000/second")
    remote = partial(local, store=f"{url}?timeout=10s")  # since it is stopped between turns
    entrants = {"tidegate, a local store": local, "tidegate, Redis": remote}
    rates = load.race(entrants, 2 * harness.ROUNDS, load.Crowd)
    harness.figures("`serve` on Redis, 64 connections", "requests a second", rates)
    harness.score("serve-redis", "token_bucket", harness.ratio(*reversed(rates.values())))


def main() -> None:
    if nginx := load.find_nginx():
        compare(nginx, {each: f"1000000/second {each}" for each in ALGORITHMS}, allowed=True)
        compare(nginx, {"token_bucket": "1/minute"}, allowed=False)
        load.compare_policies("`serve`", lambda each, policy: serve(policy, each))
        with load.redis_url() as url:
            compare_stores(url)


if __name__ == "__main__":
    main()
