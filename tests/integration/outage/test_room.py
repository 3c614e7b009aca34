"""Default stores in a container whose /dev/shm is small."""

import subprocess
import sys

START = """
import os, tidegate
limiter = tidegate.Limiter()
@limiter.limit("1/day; ban 1d", name="login", key_func=lambda key: key)
def log_in(key): ...
def is_banned(key):
    try:
        log_in(key)
    except tidegate.RateLimitExceeded as denial:
        return denial.result.banned
def ban(count):
    assert all(not is_banned(key) and is_banned(key) for key in range(count))
    print(sum(limiter.peek_sync(log_in, key).banned for key in range(count)))
"""


def run_with(size, program, folder):
    (folder / "app.py").write_text(START + program)
    setup = f'mount -t tmpfs -o size={size} none /dev/shm; TMPDIR=$PWD exec "$@"'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-ec", setup, "sh", sys.executable]
    return int(subprocess.check_output([*words, "app.py"], cwd=folder))


def test_the_store_is_put_where_it_has_room(tmp_path):
    assert run_with("64m", "ban(300_000)", tmp_path) == 300_000


def test_it_has_some_room_of_its_own_if_others_fill_the_rest(tmp_path):
    program = """
is_banned(-1)
room = os.statvfs("/dev/shm")
assert "/dev/shm" in limiter.storage.url
os.system(f"mount -o remount,size={(room.f_blocks - room.f_bfree) * room.f_frsize} /dev/shm")
assert os.statvfs("/dev/shm").f_bavail == 0
ban(20_000)
"""
    assert run_with("1g", program, tmp_path) == 20_000
