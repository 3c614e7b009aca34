"""Real nginx, Caddy, Traefik and HAProxy, each run from a folder that holds its configuration."""

import contextlib
import os
import shutil
import subprocess

from support.installs import from_conda_forge
from support.redis_servers import wait_until

NGINX_MAIN = """
daemon off; master_process off; pid pid; error_log stderr warn;
events {}
http {
    access_log log; types { text/html html; }
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    add_header Strict-Transport-Security max-age=60 always; error_page 404 /docs/index.html;
    include nginx.conf;
}
"""


def find(name):
    path = f"{os.environ['PATH']}:/usr/sbin"
    if name == "traefik":
        path = from_conda_forge("traefik >=3,<4")
    program = shutil.which(name, path=path)
    assert program, f"{name} is not installed: run `make test`"
    return program


@contextlib.contextmanager
def running(name, folder, is_ready):
    """Runs nginx.conf (an http block's content), Caddyfile, traefik.yaml or haproxy.cfg.

    Once `is_ready()`, gives the file that holds the proxy's messages.
    """
    (folder / "main.conf").write_text(NGINX_MAIN)
    arguments = {
        "nginx": ["-p", folder, "-c", "main.conf", "-e", "stderr"],
        "caddy": ["run", "--config", "Caddyfile"],
        "haproxy": ["-f", "haproxy.cfg"],
        "traefik": ["--configFile=traefik.yaml"],
    }[name]
    messages = folder / "messages"
    with messages.open("wb") as output:
        process = subprocess.Popen(
            [find(name), *arguments],
            cwd=folder,
            env={"HOME": str(folder)},
            stdout=output,
            stderr=output,
        )

    def ready():
        assert process.poll() is None, messages.read_text()
        return is_ready()

    try:
        wait_until(ready, name, 60)
        yield messages
    finally:
        process.kill()
        process.wait()
