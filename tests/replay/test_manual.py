import re
import subprocess


def test_the_sessions_in_the_manual(replay, root, command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(command.parent), prepend=":")
    (tmp_path / "examples").symlink_to(root / "examples")
    manual = (root / "docs/replay.md").read_text()
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", manual, re.M | re.S))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", sessions, re.M)
    assert len(steps) >= 6
    for typed, shown in steps:
        if typed.startswith("cat "):
            replay.write(typed.removeprefix("cat "), shown)
        output = subprocess.check_output(
            typed, shell=True, cwd=tmp_path, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        assert output == shown, typed
