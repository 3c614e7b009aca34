import csv
import io
import json
import subprocess
import sys

import pytest


class Replay:
    """Runs the command in a scratch folder. Unless it is an argument, the input is `in`."""

    def __init__(self, command, folder):
        self.command, self.folder = command, folder

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *arguments, status=0, stdin=b""):
        words = [self.command, "replay", *arguments]
        done = subprocess.run(words, cwd=self.folder, input=stdin, capture_output=True)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    def on(self, content, *options, limit="2/minute", status=0):
        self.write("in", content)
        rule = [] if "--config" in options else ["--limit", limit]
        return self.run("in", *rule, *options, status=status)

    def json(self, content, *options, **settings):
        return json.loads(self.on(content, "--json", *options, **settings).stdout)

    def decisions(self, content, *options, **settings):
        output = self.on(content, "--decisions", *options, **settings).stdout
        return list(csv.DictReader(io.StringIO(output)))

    def requests(self, content, *options):
        """The (time, key) of each request that was read."""
        return [(row["time"], row["key"]) for row in self.decisions(content, *options)]


@pytest.fixture
def replay(command, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Replay(command, tmp_path)


@pytest.fixture(scope="session")
def demo_log(root):
    return subprocess.check_output([sys.executable, root / "examples/demo/generate.py"])


@pytest.fixture(scope="session")
def line():
    """Makes a line of a Combined log. The usual time is 1773478800."""

    def make(client="203.0.113.7", time="14/Mar/2026:09:00:00 +0000", request="GET /", agent="a"):
        return f'{client} - - [{time}] "{request} HTTP/1.1" 200 5 "-" "{agent}"\n'

    return make
