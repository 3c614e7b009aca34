"""What the command of release 0.1.0 stored, and still stores, as this version finds it."""

import json
import subprocess

import pytest

from support.redis_servers import Cluster, Server, wait_until

RELEASE = "6be70d2"
ACL = "~tidegate:* +eval +evalsha +time +mget +set +del +setrange"
ALGORITHMS = ["token_bucket", "sliding_window", "fixed_window", "gcra burst 9", "leaky_bucket"]
RULES = [
    ["--limit", f"9/366d {algorithm}", *name]
    for algorithm in ALGORITHMS
    for name in ([], ["--name", "plan"])
]


def build_release(root, commit):
    folder = root / "build/installs" / commit
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "-C", root, "archive", commit])
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    for arguments in ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Debug", "-B", "out"], ["--build", "out"]:
        subprocess.run(["cmake", *arguments], cwd=folder, check=True)
    return folder / "out/bin/tidegate"


@pytest.fixture(scope="module")
def old(root):
    return build_release(root, RELEASE)


@pytest.fixture(params=["file", "server", "cluster"])
def url(request, tmp_path):
    if request.param == "file":
        yield f"shared://{tmp_path}/store"
    elif request.param == "server":
        with Server(tmp_path) as server:
            server.call("ACL", "SETUSER", "app", "on", ">secret", *ACL.split())
            yield f"redis://app:secret@{server.address}"
    else:
        with Cluster(tmp_path) as cluster:
            yield cluster.url


def ask(program, url, *words):
    done = subprocess.run([program, *words, "--store", url, "--json"], capture_output=True)
    assert done.returncode < 2, done.stderr
    return json.loads(done.stdout)


def test_every_key_goes_on_from_where_it_was(old, command, url):
    for rule in RULES:
        for key, cost in ("spent", "9"), ("used", "4"), ("reset", "9"):
            assert ask(old, url, "acquire", key, *rule, "--cost", cost)["allowed"]
    for rule in RULES:
        assert not ask(command, url, "acquire", "spent", *rule)["allowed"]
        assert [ask(command, url, "acquire", "used", *rule)["remaining"] for _ in "ab"] == [4, 3]
        ask(command, url, "reset", "reset", *rule)
        assert ask(command, url, "acquire", "reset", *rule)["remaining"] == 8


def test_a_pause_holds_and_a_bucket_that_was_carried_over_takes_new_numbers(old, command, url):
    plan = ["--name", "plan", "--limit"]
    ask(old, url, "pause", "paused", "1h", *plan, "100/day")
    ask(old, url, "acquire", "used", *plan, "100/day", "--cost", "49")
    assert ask(command, url, "acquire", "paused", *plan, "100/day")["retry_after"] > 3000
    assert ask(command, url, "acquire", "used", *plan, "100/day")["remaining"] == 50
    assert ask(command, url, "peek", "used", *plan, "10/day")["remaining"] == 5


def test_a_process_of_that_release_goes_on_beside_this_one(old, command, url):
    rule = ["--limit", "50/366d", "--name", "plan"]
    words = [old, "pace", "key", "--limit", "50/366d token_bucket", *rule[2:], "--store", url]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as pace:

        def take(count):
            pace.stdin.write(b"line\n" * count)
            assert [pace.stdout.readline() for _ in range(count)] == [b"line\n"] * count

        take(10)
        assert ask(command, url, "peek", "key", *rule)["remaining"] == 40
        take(10)
        assert ask(command, url, "acquire", "key", *rule)["remaining"] == 29
        take(30)
        assert ask(command, url, "acquire", "key", *rule)["remaining"] == 28
        pace.stdin.close()
        wait_until(lambda: pace.poll() is not None, "the old process")
    assert pace.returncode == 0


def test_that_release_refuses_an_upgraded_file_and_leaves_it_alone(old, command, tmp_path):
    path = tmp_path / "store"
    for program in old, command:
        ask(program, f"shared://{path}", "acquire", "key", *RULES[0])
    upgraded = path.read_bytes()
    words = [old, "acquire", "key", *RULES[0], "--store", f"shared://{path}"]
    assert "newer tidegate" in subprocess.run(words, capture_output=True, text=True).stderr
    assert path.read_bytes() == upgraded
