"""Where the default store is kept, and when it is removed."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

import pytest

from tidegate import BackendFailure, MemoryStorage, Rule
from tidegate.limiter import Limiter, worker_files

OWN = f"tidegate-workers-{os.geteuid()}"


@pytest.fixture
def places(tmp_path, monkeypatch):
    ram, disk = tmp_path / "ram", tmp_path / "disk"
    ram.mkdir()
    disk.mkdir()
    monkeypatch.setattr(worker_files, "RAM", ram)
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    return ram, disk


def take(pid=None):
    return (
        Rule(worker_files.open_for(pid or os.getpid(), "app"), "9/day").acquire_sync("").remaining
    )


def test_it_works_without_dev_shm_and_later_workers_follow(places):
    ram, disk = places
    ram.rmdir()
    assert [take(), take()] == [8, 7]
    ram.mkdir()
    assert take() == 6
    assert len(list((disk / OWN).iterdir())) == 1


@pytest.mark.parametrize("kind", ["open", "link", "file"])
def test_a_directory_that_is_not_private_is_not_used(places, tmp_path, kind):
    ram, disk = places
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir(mode=0o700)
    if kind == "link":
        (ram / OWN).symlink_to(elsewhere)
    elif kind == "file":
        (ram / OWN).touch(mode=0o600)
    else:
        (ram / OWN).mkdir()
        (ram / OWN).chmod(0o777)
    take()
    assert [len(list(place.glob("*"))) for place in (ram / OWN, elsewhere, disk / OWN)] == [0, 0, 1]


def test_nowhere_to_share_is_an_error(places):
    for place in places:
        place.rmdir()
    with pytest.raises(BackendFailure, match="TIDEGATE_STORE"):
        take()


def test_only_the_stores_of_dead_masters_are_swept(places):
    directory = places[0] / OWN
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as master:
        take(master.pid)
        (dead,) = directory.iterdir()
        take()
        assert dead.exists()
    (own,) = set(directory.iterdir()) - {dead}
    boot, namespace, pid, start, app = own.name.split("-")
    gone = [f"{boot}-{namespace}-{pid}-{start}1-{app}", f"{boot}f-{namespace}-{pid}-{start}-{app}"]
    kept = [f"{boot}-{namespace}1-{master.pid}-1-{app}", "notes.txt"]
    for name in gone + kept:
        (directory / name).touch()
    assert take() == 7
    assert {path.name for path in directory.iterdir()} == {own.name, *kept}


def first_remaining():
    limiter = Limiter()
    work = limiter.limit("9/day", name="work")(lambda: None)
    work()
    return limiter.peek_sync(work).remaining


def test_limiters_and_parallel_test_runners_share_nothing():
    assert [first_remaining(), first_remaining()] == [8, 8]
    runners = [
        multiprocessing.get_context("fork").Process(target=lambda: sys.exit(first_remaining()))
        for _ in range(2)
    ]
    for runner in runners:
        runner.start()
        runner.join()
    assert [runner.exitcode for runner in runners] == [8, 8]


def test_an_argument_overrides_the_environment_which_overrides_the_default(monkeypatch, tmp_path):
    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{tmp_path}/store")
    assert [first_remaining(), first_remaining()] == [8, 7]
    storage = MemoryStorage()
    assert Limiter(storage=storage).storage is storage
    monkeypatch.setenv("TIDEGATE_STORE", "")
    assert first_remaining() == 8
    monkeypatch.setenv("TIDEGATE_STORE", "memcached://localhost")
    with pytest.raises(ValueError, match="memcached"):
        Limiter()
