"""Real web servers, each in a process group of its own."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

SERVED = Path(__file__).parent / "served"
PATIENCE = 60


def eventually(attempt):
    deadline = time.monotonic() + PATIENCE
    while not (value := attempt()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


class Server:
    """`command` names its address as {socket}, a Unix socket, or as {port}.

    Unless it is given a `cwd`, it has one of its own, and so a default store of its own.
    """

    def __init__(self, command, source=SERVED, ready="/pid", cwd=None, overlays=(), **environment):
        self.ready = ready
        self.directory = Path(tempfile.mkdtemp(prefix="web"))
        self.cwd = cwd or self.directory
        self.environment = os.environ | environment
        self.environment |= {
            "XDG_RUNTIME_DIR": str(self.directory),
            "PYTHONPATH": ":".join(map(str, [*overlays, source])),
        }
        path = self.directory / "socket"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        words = command.format(
            socket=path, port=self.port, prefix=sys.prefix, source=source
        ).split()
        with open(self.directory / "log", "w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name(words[0]), *words[1:]],
                cwd=self.cwd,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.client = httpx.Client(
            transport=httpx.HTTPTransport(
                uds=str(path) if "{socket}" in command else None,
                limits=httpx.Limits(max_keepalive_connections=0),
                verify=False,
            ),
            base_url=f"http://127.0.0.1:{self.port}",
            timeout=PATIENCE,
            trust_env=False,
        )
        self.get = self.client.get

    def __enter__(self):
        try:
            eventually(lambda: self.attempt(self.ready))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        print(self.log)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        eventually(lambda: not any(map(self._is_ours, Path("/proc").glob("[0-9]*"))))
        self.client.close()
        shutil.rmtree(self.directory)

    def _is_ours(self, process):
        with contextlib.suppress(ProcessLookupError):
            group = os.getpgid(int(process.name))
            return group == self.process.pid and state_of(process.name) not in ("Z", None)

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def attempt(self, path, ok=False):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(httpx.TransportError):
            answer = self.get(path)
            return answer if answer.is_success or not ok else None

    def worker(self):
        return int(eventually(lambda: self.attempt("/pid")).text)

    def signal(self, worker, number):
        assert os.getpgid(worker) == self.process.pid
        os.kill(worker, number)

    def freeze(self, worker):
        self.signal(worker, signal.SIGSTOP)
        tasks = Path(f"/proc/{worker}/task")
        eventually(lambda: all(state_of(task.name) in ("T", None) for task in tasks.iterdir()))

    def admitted_by_each(self, count, requests):
        """Sends the requests to each worker in turn, by letting only that one run."""
        workers = []
        for _ in range(count):
            workers.append(self.worker())
            self.freeze(workers[-1])
        admitted = {}
        for worker in workers:
            self.signal(worker, signal.SIGCONT)
            answers = [self.get("/limited") for _ in range(requests)]
            assert {answer.status_code for answer in answers} <= {200, 429}
            admitted[worker] = sum(answer.text == str(worker) for answer in answers)
            self.freeze(worker)
        for worker in workers:
            self.signal(worker, signal.SIGCONT)
        return admitted
