"""Times `tidegate acquire`, from start to exit, against a program that does nothing."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping

import harness

RUNS = 500
ALLOWANCE = 1_000_000


def microseconds(command: tuple[str, ...], environment: Mapping[str, str]) -> float:
    """The mean of RUNS runs. posix_spawn adds the least to both sides of the ratio."""
    with open(os.devnull, "wb") as null:
        output = [(os.POSIX_SPAWN_DUP2, null.fileno(), 1)]
        start = time.perf_counter()
        for _ in range(RUNS):
            child = os.posix_spawn(command[0], command, environment, file_actions=output)
            if os.waitpid(child, 0)[1]:
                raise SystemExit(f"{' '.join(command)} failed")
        return (time.perf_counter() - start) / RUNS * 1e6


def main() -> None:
    tidegate = str(harness.BIN / "tidegate")
    true = shutil.which("true") or "/bin/true"
    target = ["user-00000001", "--limit", f"{ALLOWANCE}/366d fixed_window"]

    with tempfile.TemporaryDirectory() as state:
        environment = {"XDG_STATE_HOME": state}

        def remaining() -> int:
            peek = [tidegate, "peek", *target, "--json"]
            return int(json.loads(subprocess.check_output(peek, env=environment))["remaining"])

        def time_taking(*command: str) -> float:
            before = remaining()
            mean = microseconds(command, environment)
            harness.check_admitted(command[1], before - remaining(), RUNS, RUNS)
            return mean

        times = harness.interleave(
            {
                "tidegate acquire": lambda: time_taking(tidegate, "acquire", *target),
                "tidegate run -- true": lambda: time_taking(tidegate, "run", *target, "--", true),
                "true": lambda: microseconds((true,), environment),
            }
        )
    harness.figures("A command on the default store, start to exit", "µs", times)
    harness.score("startup", "acquire", harness.ratio(times["tidegate acquire"], times["true"]))


if __name__ == "__main__":
    main()
