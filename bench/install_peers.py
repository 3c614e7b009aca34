"""Installs and builds the native peers in the user's cache directory, outside the source tree.

python bench/install_peers.py [governor] [go] [folly]
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidegate-bench"
FOLLY_VERSION = "2026.01.19.00"


class MissingPeerError(Exception):
    """A peer could not be installed. The message says why."""


def _run(directory: Path, *command: str) -> None:
    if not shutil.which(command[0]):
        raise MissingPeerError(f"`{command[0]}` is not on PATH")
    if subprocess.run(command, cwd=directory, stdout=sys.stderr, check=False).returncode:
        raise MissingPeerError(f"`{command[0]}` failed")


def _build_governor(directory: Path) -> None:
    _run(directory, "cargo", "build", "--quiet", "--release", "--target-dir", "target")
    shutil.copy(directory / "target/release/contestant", directory)


def _build_go(directory: Path) -> None:
    _run(directory, "go", "build", "-buildvcs=false", "-o", "contestant")


def _build_folly(directory: Path) -> None:
    prefix = CACHE / f"conda-folly-{FOLLY_VERSION}"
    if not (prefix / "lib/libfolly.so").exists():
        _run(
            directory,
            *("micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix)),
            *("--override-channels", "--channel", "conda-forge"),
            f"folly={FOLLY_VERSION}=*_jemalloc",
        )
    _run(
        directory,
        *("c++", "-std=c++20", "-O3", "-DNDEBUG", "-DGLOG_USE_GLOG_EXPORT", "-pthread"),
        *("-isystem", f"{prefix}/include", "main.cpp", "-o", "contestant"),
        *(
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            "-lfolly",
            "-lglog",
            "-lfmt",
            "-ljemalloc",
        ),
    )


BUILDERS: dict[str, Callable[[Path], None]] = {
    "governor": _build_governor,
    "go": _build_go,
    "folly": _build_folly,
}


def install(peer: str) -> Path:
    """Returns the peer's program, which is built anew when its sources or this recipe change."""
    inputs = [
        Path(__file__),
        *sorted(path for path in (SOURCES / peer).iterdir() if path.is_file()),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    directory = CACHE / peer
    stamp = directory / "built"
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Building {peer} in {directory}", file=sys.stderr)
        shutil.copytree(SOURCES / peer, directory, dirs_exist_ok=True, copy_function=shutil.copy)
        BUILDERS[peer](directory)
        stamp.write_text(digest)
    return directory / "contestant"


if __name__ == "__main__":
    for name in sys.argv[1:] or BUILDERS:
        try:
            print(install(name))
        except MissingPeerError as error:
            sys.exit(f"{name} is missing: {error}")
