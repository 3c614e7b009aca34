"""The nginx module beside limit_req with the same five headers. One worker each."""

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


if __name__ == "__main__":
    main()
