"""Store files that belong to a master process, and are removed once it is gone."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from tidegate.core.errors import BackendFailure
from tidegate.core.storage import SharedStorage, Storage

RAM = Path("/dev/shm")

# A PID means one process only together with the boot, the PID namespace and the start time.
_NAME = re.compile(r"(?P<boot>[0-9a-f]+)-(?P<namespace>\d+)-(?P<pid>\d{1,9})-(?P<start>\d+)-.+")


def open_for(pid: int, app: str) -> Storage:
    """The store of one app under one master. Every worker that asks gets the same."""
    name = f"{_boot()}-{_namespace()}-{pid}-{_start(pid) or 0}-{app}"
    directories = _directories()
    for directory in directories:
        _sweep(directory)

    failures = []
    # A worker follows the first one to wherever it found room.
    for directory in sorted(directories, key=lambda place: not _holds_store(place / name)):
        try:
            return SharedStorage(directory / name)
        except BackendFailure as failure:
            failures.append(str(failure))
    cause = "; ".join(failures) or "no private directory can be made"
    raise BackendFailure(
        f"the workers have nowhere to share a store ({cause}): set storage= or TIDEGATE_STORE"
    )


def _holds_store(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _directories() -> list[Path]:
    """Those that only this user can enter: anyone may have taken the name first."""
    parents = [RAM]
    with suppress(FileNotFoundError):
        parents.append(Path(tempfile.gettempdir()))
    found = []
    for parent in parents:
        directory = parent / f"tidegate-workers-{os.geteuid()}"
        with suppress(OSError):
            directory.mkdir(mode=0o700, exist_ok=True)
            status = directory.lstat()
            private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
            if private and stat.S_ISDIR(status.st_mode):
                found.append(directory)
    return found


def _sweep(directory: Path) -> None:
    boot, namespace = _boot(), _namespace()
    for path in directory.iterdir():
        owner = _NAME.fullmatch(path.name)
        # Whether a process in another container is alive cannot be seen from here.
        if owner and (
            owner["boot"] != boot
            or (owner["namespace"] == namespace and _is_gone(int(owner["pid"]), owner["start"]))
        ):
            with suppress(OSError):
                path.unlink()


def _is_gone(pid: int, start: str) -> bool:
    if (present := _start(pid)) is not None:
        return present != start
    try:
        os.kill(pid, 0)  # /proc may hide another user's processes
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _start(pid: int) -> str | None:
    """In clock ticks since the boot. The fields are counted from the end of the command's name."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    except OSError:
        return None


def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return "0"


def _namespace() -> str:
    try:
        return str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "0"
