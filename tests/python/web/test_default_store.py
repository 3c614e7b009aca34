"""Which processes share the default store, and how long it lasts."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from python.web.servers import SERVED, Server, eventually, state_of
from support.redis_servers import Server as Redis
from tidegate import Limiter, MemoryStorage

BIN = Path(sys.executable).parent

APP = """
import tidegate
limiter = tidegate.Limiter()
work = limiter.limit("9/day", name="work")(lambda: None)

def take():
    work()
    print(limiter.peek_sync(work).remaining, flush=True)
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{SERVED}")
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def python(code, *before, **options):
    command = [*before, sys.executable, "-c", code]
    return subprocess.check_output(command, text=True, **options).split()


@contextlib.contextmanager
def running(code, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", f"{code}\ninput()"], **pipes, **options
    ) as process:
        yield process.stdout.readline().strip()
        process.communicate("\n")


TAKE = "import app; app.take()"


def test_it_is_shared_by_source_and_directory_while_a_process_lives(here):
    (here / "elsewhere").mkdir()
    shutil.copy("app.py", "other.py")
    with running(TAKE) as first:
        assert [first, *python(TAKE), *python(TAKE)] == ["8", "7", "6"]
        assert python(TAKE, cwd="elsewhere") == python("import other; other.take()") == ["8"]
        (path,) = python("import app; print(app.limiter.storage.url[9:])")
        assert Path(path).exists()
    assert python("import other") == [] and not Path(path).exists()
    assert python(TAKE) == ["8"]


FORK = """
import os
def fork(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    os.waitpid(child, 0)
def take():
    import app
    app.take()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_parent_keeps_it_between_its_workers(here, method):
    code = f"""
import multiprocessing
for _ in range(3):
    worker = multiprocessing.get_context({method!r}).Process(target=exec, args=[{TAKE!r}])
    worker.start()
    worker.join()
"""
    assert python(code) == python(code) == ["8", "7", "6"]


def test_so_does_one_that_forks_by_itself_but_not_one_that_runs_programs(here):
    assert python(f"{FORK}fork(take); fork(lambda: (os.setsid(), take()))") == ["8", "7"]
    run = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {TAKE!r}])\n"
    assert python(run * 2) == ["8", "8"]


DAEMON = f"""{FORK}
import time
starter = os.getpid()
if os.fork() == 0:
    {{leave}}
    while os.getppid() == starter:
        time.sleep(0.01)
    take()
"""

ADOPTER = """
import ctypes, os, subprocess, sys
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0  # PR_SET_CHILD_SUBREAPER
for _ in range(2):
    subprocess.run([sys.executable, "-c", {daemon!r}])
    os.wait()
"""


@pytest.mark.parametrize("leave", ["os.setsid()", "pass"])
def test_a_subreaper_that_adopts_a_daemon_does_not(here, leave):
    assert python(ADOPTER.format(daemon=DAEMON.format(leave=leave))) == ["8", "8"]


def in_namespaces(script):
    """With mounts and process IDs of its own, as the first process."""
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
    return [*unshare, "sh", "-ec", f'{script}; exec "$@"', "sh"]


def test_a_master_that_is_the_first_process_does(here):
    before = in_namespaces("mount -t tmpfs none /dev/shm")
    assert python(f"{FORK}fork(take); fork(take)", *before) == ["8", "7"]


def test_without_room_in_ram_it_is_in_the_temporary_directory(here, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(here / "a b%"))
    (here / "a b%").mkdir()
    before = in_namespaces("mount -t tmpfs -o size=8k none /dev/shm")
    remount = "os.system('mount -o remount,size=64m /dev/shm')"
    assert python(f"{FORK}fork(take); {remount}; fork(take)", *before) == ["8", "7"]
    assert list(here.glob("a b%/tidegate-0/.apps/app-*"))


def test_with_nowhere_to_share_a_worker_fails_and_a_lone_process_says_so(here, monkeypatch, capfd):
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    before = in_namespaces("mount -t tmpfs -o ro none /dev/shm")
    assert python(f"{FORK}take(); fork(take)", *before) == ["8", "7"]
    assert "no other program can share" in capfd.readouterr().err
    assert python(f"{FORK}fork(take)", *before) == []
    assert "cannot share a store, so name one" in capfd.readouterr().err


def test_apps_that_are_made_on_the_fly_do_not_pile_up(here):
    code = """
import gc, os, tidegate
for _ in range(150):
    url = tidegate.Limiter().storage.url
    gc.collect()
print(sum(name.startswith("app-") for name in os.listdir(os.path.dirname(url[9:]))))
"""
    assert python(code, *in_namespaces("mount -t tmpfs none /dev/shm")) == ["101"]


@pytest.mark.parametrize(
    "command",
    [
        "gunicorn --bind unix:{socket} -w 2 --chdir {source} on_flask:app",
        "uwsgi --http-socket {socket} --home {prefix} --master --chdir {source} -w on_flask:app",
    ],
)
def test_workers_that_move_to_a_new_release_keep_it(tmp_path, command):
    for release in "12":
        (tmp_path / release).mkdir()
        text = (SERVED / "on_flask.py").read_text().replace("/address", f"/release{release}")
        (tmp_path / release / "on_flask.py").write_text(text)
    current = tmp_path / "current"
    current.symlink_to("1")
    with Server(command, current) as server:
        assert server.get("/limited").headers["X-RateLimit-Remaining"] == "99"
        current.unlink()
        current.symlink_to("2")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.attempt("/release2", ok=True))
        assert server.get("/limited").headers["X-RateLimit-Remaining"] == "98"
        peek = (
            "import on_flask; print(on_flask.app.limiter.peek_sync('limited', 'unix:').remaining)"
        )
        assert python(peek, cwd=current) == ["98"]


def test_a_management_command_reaches_the_running_app(tmp_path):
    def manage(code, cwd=tmp_path):
        command = [BIN / "django-admin", "shell", "--no-imports", "-c"]
        command.append(f"from project.limits import limiter; {code}")
        return subprocess.run(command, cwd=cwd, env=server.environment, capture_output=True)

    command = "gunicorn --bind unix:{socket} -w 2 project.wsgi"
    with Server(command, cwd=tmp_path, DJANGO_SETTINGS_MODULE="project.settings") as server:
        assert [server.get("/login").status_code for _ in range(2)] == [200, 429]
        assert b"say which key" in manage("limiter.reset_sync('login')").stderr
        assert b"another directory" in manage("limiter.reset_sync('login', 'unix:')", "/").stderr
        assert server.get("/login").status_code == 429
        for code in "limiter.reset_sync('login', 'unix:')", "limiter.reset_all_sync()":
            done = manage(code)
            assert (done.returncode, done.stderr) == (0, b"")
            assert [server.get("/login").status_code for _ in range(2)] == [200, 429]


def test_twelve_rq_jobs(here):
    import redis
    from rq import Queue

    with Redis(here) as server:
        queue = Queue(connection=redis.from_url(server.url))
        for _ in range(12):
            queue.enqueue("jobs.send")
        subprocess.run([BIN / "rq", "worker", "--burst", "--quiet", "-u", server.url], check=True)
        assert (queue.finished_job_registry.count, queue.failed_job_registry.count) == (5, 7)


def test_two_celery_workers_and_the_denial_that_comes_back(here, monkeypatch):
    with Redis(here) as server, contextlib.ExitStack() as stack:
        monkeypatch.setenv("BROKER", server.url)
        for name in "ab":
            command = [BIN / "celery", "-A", "tasks", "worker", "-c1", "-Q", name, "-n", name]
            worker = subprocess.Popen([*command, "--without-mingle"], start_new_session=True)
            stack.callback(worker.wait)
            stack.callback(os.killpg, worker.pid, signal.SIGKILL)
        code = """
import tasks, tidegate
for queue in "ab" * 6:
    try:
        print(tasks.send.apply_async(queue=queue).get(60))
    except tidegate.RateLimitExceeded as denial:
        print(str(denial).startswith("rate limit exceeded: retry") and 650 < denial.retry_after)
"""
        assert python(code, cwd="/") == ["sent"] * 5 + ["True"] * 7
    eventually(lambda: state_of(worker.pid) is None)


def first_remaining():
    limiter = Limiter()
    work = limiter.limit("9/day", name="work")(lambda: None)
    work()
    return limiter.peek_sync(work).remaining


def test_under_a_test_runner_limiters_and_forks_share_nothing():
    assert [first_remaining(), first_remaining()] == [8, 8]
    runners = [
        multiprocessing.get_context("fork").Process(target=lambda: sys.exit(first_remaining()))
        for _ in range(2)
    ]
    for runner in runners:
        runner.start()
        runner.join()
    assert [runner.exitcode for runner in runners] == [8, 8]


TESTS = """
import os, unittest, app

class First(unittest.TestCase):
    def test(self):
        app.work()
        with open("left", "a") as file:
            print(os.getpid(), app.limiter.peek_sync("work").remaining, file=file)

class Second(First): ...

if __name__ == "__main__":
    unittest.main()
"""


@pytest.mark.parametrize(
    "runner",
    [
        "-m pytest",
        "-m pytest -n2",
        "-m unittest",
        "test_app.py",
        "-m django test --settings=site_settings",
        "-m django test --settings=site_settings --parallel=2",
    ],
)
def test_each_test_process_starts_clean_beside_the_running_app(here, runner, monkeypatch):
    monkeypatch.delenv("PYTEST_VERSION")
    (here / "test_app.py").write_text(TESTS)
    (here / "site_settings.py").write_text("import app")
    with running(TAKE):
        subprocess.run([sys.executable, *runner.split()], check=True)
        assert python(TAKE) == ["7"]
    left = {}
    for pid, remaining in map(str.split, (here / "left").read_text().splitlines()):
        left.setdefault(pid, []).append(remaining)
    assert list(left.values()) in ([["8", "7"]], [["8"], ["8"]])


def test_merely_importing_a_test_runner_changes_nothing(here, monkeypatch):
    monkeypatch.delenv("PYTEST_VERSION")
    with running(TAKE):
        assert python(f"import pytest, unittest.mock, django.test; {TAKE}") == ["7"]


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
