"""The nginx module beside limit_req with the same five headers. One worker each, driven by wrk."""

import contextlib
import functools
import tempfile
from pathlib import Path

import harness
import serve

SERVER = """
{load}
daemon off; master_process off; pid pid; error_log stderr crit;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    limit_req_zone $binary_remote_addr zone=clients:10m rate=1000000r/s;
    server {{ listen 127.0.0.1:{port}; root .; location /check {{ {limit} }} }}
}}
"""
LIMIT_REQ = """limit_req zone=clients burst=1000 nodelay;
    add_header RateLimit '"api";r=999999;t=1'; add_header RateLimit-Policy '"api";q=1000000;w=1';
    add_header X-RateLimit-Limit 1000000; add_header X-RateLimit-Remaining 999999;
    add_header X-RateLimit-Reset 1800000000;"""


def main() -> None:
    if not (nginx := serve.find_nginx()):
        return
    module = f"load_module {harness.BIN.parent}/nginx/ngx_http_tidegate_module.so;"
    cases = {
        "nginx limit_req": ("", LIMIT_REQ),
        "tidegate module": (module, "tidegate_limit 1000000/second name=api;"),
    }
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        folder, contestants = Path(directory), {}
        (folder / "check").write_text("a small file\n")
        (script := folder / "clients.lua").write_text(serve.SCRIPT)
        for name, (load, limit) in cases.items():
            port = serve.free_port()
            (file := folder / f"{port}.conf").write_text(
                SERVER.format(load=load, port=port, limit=limit)
            )
            stack.enter_context(serve.running([nginx, "-p", folder, "-c", file], port))
            contestants[name] = functools.partial(serve.load, name, port, script, allowed=True)
        rates = harness.interleave(contestants, 4 * harness.ROUNDS)
    harness.figures("nginx, a small file, 1,000 clients", "requests a second", rates)
    harness.score(
        "nginx", "token_bucket", harness.ratio(rates["tidegate module"], rates["nginx limit_req"])
    )


if __name__ == "__main__":
    main()
