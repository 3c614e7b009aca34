"""Installs glibc 2.28's headers and libraries from conda-forge, and prints where they are.

A wheel that is built against them runs on any Linux of 2018 or later.

    python packaging/sysroot.py DIRECTORY
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(directory: Path) -> Path:
    spec = f"sysroot_{rattler.Platform.current()} 2.28.*"
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=system)
    await rattler.install(packages, directory, show_progress=False)
    return next(directory.glob("*/sysroot"))


if __name__ == "__main__":
    print(asyncio.run(install(Path(sys.argv[1]))), flush=True)
    # rattler's threads cannot be joined, and one that outlives the interpreter aborts the process.
    os._exit(0)
