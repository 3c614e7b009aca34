"""A real nginx with several workers and the module, before an application."""

import contextlib
import http.server
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from apps.cli.conftest import tidegate
from support import redis_servers
from support.proxies import find
from support.redis_servers import free_port, wait_until
from support.serving import Client

__all__ = ["tidegate"]

MAIN = """
load_module {module};
daemon off; worker_processes {workers}; pid pid; error_log errors warn;
events {{}}
http {{
    log_format outcome '$request_uri $status $tidegate_outcome $tidegate_rules $tidegate_remaining '
                       '$tidegate_degraded $pid';
    access_log log outcome;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    {http}
    server {{
        listen 127.0.0.1:{port} reuseport; listen 127.0.0.1:{h2_port} http2;
        location = /pid {{ return 200 $pid; }}
        {server}
    }}
}}
"""


class Application(http.server.BaseHTTPRequestHandler):
    """Answers with the status that it is asked for. With `wait`, only once it is let.

    At /auth, it answers with the status in X-Auth, and names the person in X-Person.
    """

    def do_GET(self):
        is_auth = self.path.startswith("/auth")
        time.sleep(0 if is_auth else float(self.headers["X-Sleep"] or 0))
        if "wait" in self.path:
            self.server.waiting.append(self.path)
            self.server.gate.wait(60)
        with contextlib.suppress(OSError, ValueError):
            self.send_response(int(self.headers["X-Auth" if is_auth else "X-Status"] or 200))
            if self.headers[name := "X-Person" if is_auth else "X-Accel-Redirect"]:
                self.send_header(name, self.headers[name])
            self.send_header("Content-Length", 0)
            self.end_headers()

    do_POST = do_OPTIONS = do_GET

    def log_message(self, *_):
        pass


class ApplicationServer(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def serve_application():
    with ApplicationServer(("127.0.0.1", 0), Application) as server:
        server.gate, server.waiting = threading.Event(), []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture
def application():
    with serve_application() as server:
        yield server


@pytest.fixture(scope="session")
def module(build):
    return build / "nginx/ngx_http_tidegate_module.so"


@pytest.fixture(scope="session")
def environment(module):
    """nginx itself has no sanitizer, so the runtime that the module needs is loaded ahead of it."""
    if b"__asan_init" not in module.read_bytes():
        return {}
    ask = ["clang", f"-print-file-name=libclang_rt.asan-{os.uname().machine}.so"]
    runtime = subprocess.check_output(ask, text=True).strip()
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}


class Nginx(Client):
    """In the configuration, APP stands for passing the request to the application."""

    def __init__(self, folder, module, environment, application):
        super().__init__(("127.0.0.1", free_port()))
        self.folder, self.environment, self.h2_port = folder, environment, free_port()
        self.module, self.application, self.process = module, application, None
        self.command = [find("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "errors"]

    def write(self, server, http="", workers=3):
        ports = {"port": self.address[1], "h2_port": self.h2_port}
        text = MAIN.format(module=self.module, workers=workers, http=http, server=server, **ports)
        passing = f"proxy_pass http://127.0.0.1:{self.application.server_port};"
        (self.folder / "nginx.conf").write_text(text.replace("APP", passing))

    def test(self):
        return subprocess.run(
            [*self.command, "-t"], env=self.environment, capture_output=True, text=True
        )

    def start(self):
        with open(self.folder / "errors", "ab") as errors:
            self.process = subprocess.Popen(self.command, env=self.environment, stderr=errors)
        wait_until(lambda: self.process.poll() is not None or self.is_listening(), "nginx")
        assert self.process.poll() is None, self.errors
        assert self.request("/pid").status == 200

    def workers(self):
        pid = self.process.pid
        return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def reload(self, *configuration):
        old = self.workers()
        self.write(*configuration)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not old & self.workers(), "the old workers to end")
        assert self.process.poll() is None, self.errors

    def kill_workers(self):
        old = self.workers()
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(self.workers() - old) == len(old), "new workers")

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(30) == 0
            assert not re.search(
                "Sanitizer|runtime error|signal (11|6)|exited with code [^0]", self.errors
            ), self.errors

    @property
    def errors(self):
        return (self.folder / "errors").read_text(errors="replace")

    def logged(self, count):
        def lines():
            return [
                line.split()
                for line in (self.folder / "log").read_text().splitlines()
                if "/pid" not in line
            ]

        wait_until(lambda: len(lines()) >= count, "the access log")
        return lines()

    def statuses(self, count, *arguments, **options):
        return [self.request(*arguments, **options).status for _ in range(count)]


@pytest.fixture
def prepare(module, environment, application):
    """The folder is open to all, since workers give up root."""
    with contextlib.ExitStack() as stack:

        def make(*configuration, files=(), **options):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nginx")))
            folder.chmod(0o755)
            for name, text in dict(files).items():
                (folder / name).write_text(text)
            made = Nginx(folder, module, environment, application)
            stack.callback(made.stop)
            made.write(*configuration, **options)
            return made

        yield make


@pytest.fixture
def nginx(prepare):
    def start(*configuration, **options):
        made = prepare(*configuration, **options)
        made.start()
        return made

    return start


@pytest.fixture
def redis(tmp_path):
    with redis_servers.Server(tmp_path) as server:
        yield server


@pytest.fixture(params=["local", "redis"])
def store(request):
    """The line of the http block that chooses it."""
    return (
        ""
        if request.param == "local"
        else f"tidegate_store {request.getfixturevalue('redis').url};"
    )
