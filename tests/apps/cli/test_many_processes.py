import subprocess
import time

import pytest

ALGORITHMS = ["token_bucket", "leaky_bucket", "gcra burst 100", "fixed_window", "sliding_window"]


def xargs(command, count):
    items = "".join(f"{n}\n" for n in range(count))
    done = subprocess.run(
        ["xargs", "-P8", "-I{}", *command], input=items, capture_output=True, text=True
    )
    assert done.stderr == ""
    return done.stdout.splitlines()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_eight_processes_admit_exactly_the_limit(tidegate, algorithm):
    """They also race to create the store."""
    lines = xargs([tidegate.path, "acquire", "k", "--limit", f"100/366d {algorithm}"], 160)
    verdicts = [line.partition(":")[0] for line in lines]
    assert (verdicts.count("allowed"), verdicts.count("denied")) == (100, 60)


def test_parallel_jobs_start_no_faster_than_the_rate(tidegate):
    start = time.time()
    lines = xargs([tidegate.path, "run", "k", "--limit", "40/s gcra", "--", "date", "+%s.%N"], 24)
    starts = sorted(map(float, lines))
    assert len(starts) == 24
    assert all(started - start >= n / 40 for n, started in enumerate(starts))
