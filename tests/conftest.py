import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    """The CMake build under test."""
    return ROOT / os.environ.get("TIDEGATE_BUILD", "build/test")


@pytest.fixture(scope="session")
def command(build):
    """The path of the tidegate command."""
    path = build / "bin" / "tidegate"
    assert path.exists(), f"{path} is not built: run `make test`"
    return path


@pytest.fixture(autouse=True)
def _no_user_state(tmp_path, monkeypatch):
    monkeypatch.delenv("TIDEGATE_STORE", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
