"""`tidegate serve` asked directly, beside nginx's limit_req. One worker each."""

from collections.abc import Callable
from functools import partial

import harness
import load

ALGORITHMS = ["token_bucket", "sliding_window", "fixed_window", "gcra", "leaky_bucket"]


class Denier(load.Contestant):
    allows = False


def serve(limit: str, each: load.Contestant) -> None:
    options = ["--limit", limit, "--listen", str(each.port), "--store", "memory://"]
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


def main() -> None:
    if nginx := load.find_nginx():
        compare(nginx, {each: f"1000000/second {each}" for each in ALGORITHMS}, allowed=True)
        compare(nginx, {"token_bucket": "1/minute"}, allowed=False)


if __name__ == "__main__":
    main()
