"""Each way of installing gives a package that runs the manual's example outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

# The installs differ only in how the source gets there, so they need no optimising.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    """The files as they stand, committed to a repository of their own."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        root,
        copy,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".git", "build", "dist", ".venv"),
    )
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "-c", "commit.gpgsign=false", "commit", "-qm", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(repository):
    run(sys.executable, "-m", "build", cwd=repository)
    return repository / "dist"


def test_contents(root, dist):
    version = re.search(r'TIDEGATE_VERSION "(.*)"', (root / "include/tidegate.h").read_text())[1]
    (wheel,) = dist.glob(f"tidegate-{version}-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(f"tidegate-{version}.dist-info/METADATA").decode()
    assert {f"tidegate/{n}" for n in ("_native.abi3.so", "_native.pyi", "py.typed")} <= set(names)
    assert {name.split("/")[0] for name in names} == {"tidegate", f"tidegate-{version}.dist-info"}
    assert all("extra ==" in line for line in re.findall("Requires-Dist:.*", metadata))
    with tarfile.open(dist / f"tidegate-{version}.tar.gz") as archive:
        assert not [name for name in archive.getnames() if re.search("/tests/|pycache", name)]


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_install(source, root, repository, dist, tmp_path):
    target = f"git+file://{repository}" if source == "git" else next(dist.glob(source))
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir"]
    run(*install, target, cwd=tmp_path)

    example = re.search(r"```python\n(.*?)```", (root / "docs/python.md").read_text(), re.DOTALL)[1]
    assert run(python, "-c", example, cwd=tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert all(path.name.startswith("tidegate") for path in packages.iterdir())
    libraries = run("ldd", packages / "tidegate/_native.abi3.so", cwd=tmp_path)
    assert not re.search("tidegate|hiredis|ssl|python", libraries)
