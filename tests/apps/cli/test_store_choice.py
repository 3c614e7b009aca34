"""Which store a command uses."""

import stat

import pytest

KEY = ("k", "--limit", "1/hour")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", ["plain", 'a b?c#d%41@e:"\\é\x1b'])
def test_the_default_is_a_private_file_in_the_state_directory(
    tidegate, tmp_path, monkeypatch, name
):
    directory = tmp_path / name / "deep" / "tidegate"
    monkeypatch.setenv("XDG_STATE_HOME", str(directory.parent))
    assert tidegate("acquire", *KEY, umask=0).returncode == 0
    assert (mode(directory), mode(directory / "store")) == (0o700, 0o600)
    assert tidegate("acquire", *KEY, "--store", tidegate.json("stats")["store"]).returncode == 1


@pytest.mark.parametrize("state", ["", "relative"])
def test_without_a_usable_state_directory_it_is_under_home(tidegate, tmp_path, monkeypatch, state):
    monkeypatch.setenv("XDG_STATE_HOME", state)
    monkeypatch.setenv("HOME", str(tmp_path))
    tidegate("acquire", *KEY)
    assert (tmp_path / ".local/state/tidegate/store").is_file()


def test_the_option_beats_the_variable_which_beats_the_default(tidegate, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_STORE", "")
    assert tidegate.json("stats")["store"].endswith("/state/tidegate/store")
    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{tmp_path}/variable")
    assert tidegate.json("stats")["store"].endswith("/variable")
    option = f"shared://{tmp_path}/option"
    assert tidegate.json("stats", "--store", option)["store"] == option


def test_an_inherited_memory_store_is_pointed_out(tidegate, monkeypatch):
    monkeypatch.setenv("TIDEGATE_STORE", "memory://")
    assert "TIDEGATE_STORE is a memory store" in tidegate("acquire", *KEY).stderr


def test_a_state_directory_that_cannot_be_made_is_an_error(tidegate, tmp_path):
    (tmp_path / "state").write_text("a file")
    assert f"cannot create {tmp_path}/state/tidegate" in tidegate.error("acquire", *KEY)


def test_a_foreign_file_is_refused_and_left_alone(tidegate, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep me\n")
    assert "notes.txt" in tidegate.error("acquire", *KEY, "--store", f"shared://{notes}")
    assert notes.read_text() == "keep me\n"
