from support.transcripts import blocks, check_transcript


def test_the_examples_of_the_replay_page(replay, root, command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(command.parent), prepend=":")
    (tmp_path / "examples").symlink_to(root / "examples")
    check_transcript("".join(blocks((root / "docs/replay.md").read_text(), "console")), tmp_path)
