"""The oldest, the newest and the free-threaded Python, and the least version of each extra."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from support.installs import from_conda_forge, from_pypi

OLDEST, NEWEST = "python 3.11.*", "python >=3.14"

MANY_CALLS = """
import sys, tidegate
rule = tidegate.Rule(sys.argv[1], "1000000/366d")
for _ in range(17_000):
    result = rule.acquire_sync("key")
    assert result != 0 and not result.degraded
print(sys.version_info[:2] == (3, 11))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("builder", "runner"), [(NEWEST, OLDEST), (OLDEST, NEWEST)])
def test_a_wheel_runs_on_another_python(builder, runner, root, new_url, tmp_path):
    pip = [from_conda_forge(builder, "pip") / "python", "-m", "pip", "--quiet"]
    environment = os.environ | {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"}
    run(*pip, "wheel", "--no-deps", "--no-cache-dir", "-w", tmp_path, root, env=environment)
    base, python = from_conda_forge(runner, "pip") / "python", tmp_path / "venv/bin/python"
    run(base, "-m", "venv", "--without-pip", tmp_path / "venv")
    (wheel,) = tmp_path.glob("*-cp311-abi3-*.whl")
    wanted = [f"{wheel}[redis]", "pytest", "pytest-timeout"]
    run(base, "-m", "pip", "--quiet", "--python", python, "install", "--no-compile", *wanted)

    assert run(python, "-c", MANY_CALLS, new_url("single")) == f"{runner == OLDEST}\n"
    tests = [f"tests/python/core/test_{name}.py" for name in ("arguments", "interface", "tls")]
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=root)


def test_it_runs_on_free_threaded_python_with_no_gil(root, tmp_path):
    base = from_conda_forge("python-freethreading >=3.14", "pip") / "python"
    python = tmp_path / "venv/bin/python"
    run(base, "-m", "venv", "--without-pip", tmp_path / "venv")
    wanted = [f"{root}[redis,prometheus]", "pytest", "pytest-timeout", "trio"]
    environment = os.environ | {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"}
    pip = [base, "-m", "pip", "--quiet", "--python", python]
    run(*pip, "install", "--no-compile", *wanted, env=environment)

    probe = "import sys, tidegate; tidegate.RedisStorage(); print(sys._is_gil_enabled())"
    assert run(python, "-c", probe) == "False\n"
    topics = "threads", "arguments", "interface", "holding", "waiting"
    tests = [f"tests/python/core/test_{topic}.py" for topic in topics]
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=root)


def test_the_least_version_of_each_extra(root):
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    least = sorted({each.replace(">=", "==") for extra in extras.values() for each in extra})
    assert all("==" in each for each in least)
    adapters = "".join(path.read_text() for path in root.glob("python/tidegate/adapters/*.py"))
    required = re.findall(r'^require\("(\w+)", (.*)\)', adapters, re.M)
    assert len(required) == 4
    assert {f"{name}=={numbers.replace(', ', '.')}" for name, numbers in required} <= set(least)

    tests = [
        f"tests/python/web/test_{name}.py" for name in ("endpoints", "django", "flask", "logins")
    ]
    tests += ["tests/python/core/test_tls.py", "tests/python/core/test_redis_clients.py"]
    tests += ["tests/python/clients/test_calls.py::test_a_refusal_is_sent_again_and_costs_nothing"]
    environment = os.environ | {"PYTHONPATH": str(from_pypi(*least, "werkzeug==2.2.*", "blinker"))}
    run(sys.executable, "-m", "pytest", "-q", *tests, cwd=root, env=environment)


@pytest.mark.parametrize(
    ("old", "cause"),
    [("fastapi==0.89.1", "needs fastapi 0.91 or later"), ("django==3.2", "needs django 4.2")],
)
def test_an_older_framework_is_refused_on_import(old, cause):
    command = [sys.executable, "-c", f"import tidegate.adapters.{old.partition('=')[0]}"]
    environment = os.environ | {"PYTHONPATH": str(from_pypi(old))}
    assert cause in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
