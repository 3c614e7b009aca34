import json
import os
import subprocess
import time

import pytest


class Tidegate:
    """Runs the command, and ends whatever a test leaves running."""

    def __init__(self, path):
        self.path = path
        self.started = []

    def __call__(self, *arguments, **options):
        options = {"text": True, "timeout": 60, "errors": "surrogateescape"} | options
        return subprocess.run([self.path, *arguments], capture_output=True, **options)

    def json(self, *arguments, **options):
        done = self(*arguments, "--json", **options)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def error(self, *arguments, status=2, **options):
        """The message of a command that must fail with one line and no output."""
        done = self(*arguments, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert done.stderr.startswith("tidegate: ")
        assert done.stderr.count("\n") == 1
        return done.stderr

    def start(self, *arguments, under=(), **options):
        options = {"stdout": subprocess.PIPE, "text": True} | options
        self.started.append(subprocess.Popen([*under, self.path, *arguments], **options))
        return self.started[-1]

    def hours_owed(self, *target):
        return round(self.json("peek", *target)["reset_after"] / 3600)

    def await_hours_owed(self, hours, *target):
        """Waits for other processes to book their turns."""
        deadline = time.monotonic() + 60
        while self.hours_owed(*target) != hours:
            assert time.monotonic() < deadline, f"the key never came to owe {hours} hours"
            time.sleep(0.005)


@pytest.fixture
def tidegate(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{command.parent}{os.pathsep}{os.environ['PATH']}")
    runner = Tidegate(command)
    yield runner
    for process in runner.started:
        with process:
            process.kill()
