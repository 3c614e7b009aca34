"""The nginx module beside limit_req with the same five headers. One worker each."""

from collections.abc import Callable

import harness
import load

MODULE = harness.ROOT / "build/nginx/ngx_http_tidegate_module.so"  # as `make nginx-module` has it
HTTP = """set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    limit_req_zone $binary_remote_addr zone=clients:10m rate=1000000r/s;"""
LIMIT_REQ = """limit_req zone=clients burst=1000 nodelay;
    add_header RateLimit '"api";r=999999;t=1'; add_header RateLimit-Policy '"api";q=1000000;w=1';
    add_header X-RateLimit-Limit 1000000; add_header X-RateLimit-Remaining 999999;
    add_header X-RateLimit-Reset 1800000000;"""
OURS = "tidegate_limit 1000000/second name=api;", f"load_module {MODULE};"


def compare_redis(nginx: str, url: str) -> None:
    def limited(rule: str) -> Callable[[load.Contestant], None]:
        http = f"{HTTP} tidegate_store {url}?timeout=10s;"  # since it is stopped between turns
        return lambda each: each.serve_nginx(
            nginx, http, f'tidegate_limit "{rule}" name=api;', OURS[1]
        )

    rates = load.race(
        {
            "no limit": lambda each: each.serve_nginx(nginx, HTTP, ""),
            "tidegate": limited("1000000/second"),
            "tidegate with a cap": limited("1000000/second; 100 concurrent"),
        },
        2 * harness.ROUNDS,
        load.Crowd,
    )
    harness.figures("nginx on Redis, 64 connections", "requests a second", rates)
    for target, name in ("nginx-redis", "tidegate"), ("nginx-cap", "tidegate with a cap"):
        harness.score(target, "token_bucket", harness.ratio(rates[name], rates["no limit"]))


def main() -> None:
    if not (nginx := load.find_nginx()):
        return
    rates = load.race(
        {
            "nginx limit_req": lambda each: each.serve_nginx(nginx, HTTP, LIMIT_REQ),
            "tidegate module": lambda each: each.serve_nginx(nginx, HTTP, *OURS),
        },
        8 * harness.ROUNDS,
    )
    harness.figures("nginx, a small file, 1,000 clients", "requests a second", rates)
    harness.score(
        "nginx", "token_bucket", harness.ratio(rates["tidegate module"], rates["nginx limit_req"])
    )
    load.compare_policies(
        "nginx",
        lambda each, policy: each.serve_nginx(nginx, HTTP, f"tidegate_policy {policy};", OURS[1]),
    )
    with load.redis_url() as url:
        compare_redis(nginx, url)


if __name__ == "__main__":
    main()
