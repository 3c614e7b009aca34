"""Programs and package versions that the tests need beside their own, kept under build/."""

import asyncio
import fcntl
import re
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

INSTALLS = Path(__file__).resolve().parents[2] / "build/installs"


def _once(wanted, install):
    folder = INSTALLS / re.sub(r"[^\w.]+", "-", " ".join(wanted))
    INSTALLS.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if lock.seek(0, 2) == 0 or not folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            lock.write("done")
    return folder


def from_conda_forge(*specs):
    """The `bin` folder of what Debian does not package."""

    async def install(folder):
        system = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], specs, virtual_packages=system)
        await rattler.install(packages, folder, show_progress=False)

    return _once(specs, lambda folder: asyncio.run(install(folder))) / "bin"


def from_pypi(*requirements):
    """A folder to put first on PYTHONPATH."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *requirements]
    return _once(requirements, lambda folder: subprocess.run([*pip, "-t", folder], check=True))
