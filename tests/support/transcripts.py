"""The examples of a page of the manual."""

import re
import subprocess


def blocks(page, language=r"\w+"):
    """The text of each fenced block in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def check_transcript(transcript, folder, environment=None):
    """Types the commands into one shell, and expects the output that is shown.

    "$ " starts a command, "> " continues it, and "..." stands for any text within a line. A file
    that is shown with `cat` is written first.
    """
    steps = re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", transcript, re.M)
    assert steps
    for typed, shown in steps:
        if name := re.fullmatch(r"cat (\S+)\n", typed):
            (folder / name[1]).write_text(shown)
    script = "".join(typed.replace("\n> ", "\n") for typed, _ in steps)
    output = subprocess.check_output(
        ["sh", "-ec", f"exec 2>&1\n{script}"], cwd=folder, env=environment, encoding="utf-8"
    )
    expected = "".join(shown for _, shown in steps)
    assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), output), output
