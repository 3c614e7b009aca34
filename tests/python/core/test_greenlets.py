"""Waiting under gevent, which replaces the locks that threads sleep on."""

import subprocess
import sys

import pytest

PATCH, IMPORT = "from gevent import monkey; monkey.patch_all()", "import tidegate"

TAKING_TURNS = """
import gevent, time
rule, inside, seen = tidegate.Rule("memory://", "1000/second gcra; 2 concurrent"), set(), []

def work(number):
    for _ in range(10):
        with rule.hold_sync("key", block=True):
            inside.add(number)
            seen.append(len(inside))
            time.sleep(0.01)
            inside.remove(number)

gevent.joinall([gevent.spawn(work, number) for number in range(10)], raise_error=True)
print(len(seen), max(seen))
"""


@pytest.mark.parametrize(
    "start", [(PATCH, IMPORT), (IMPORT, PATCH)], ids=["patched first", "imported first"]
)
def test_greenlets_wait_for_each_other(start):
    command = [sys.executable, "-c", "\n".join([*start, TAKING_TURNS])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == "100 2\n", done.stderr
