"""Types at real shells, presses Tab, and sees what the line became."""

import os
import pty
import re
import select
import subprocess

import pytest

# How to start each shell, and load the completion into it.
SHELLS = {
    "bash": (["bash", "--norc", "-i"], ". {0}/tidegate.bash"),
    "bash-completion": (
        ["bash", "--norc", "-i"],
        ". /usr/share/bash-completion/bash_completion; . {0}/tidegate.bash",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        "bindkey -e; mkdir f; cp {0}/tidegate.zsh f/_tidegate; fpath=($PWD/f $fpath); "
        "autoload compinit; compinit -u -D",
    ),
    "fish": (["fish", "--no-config", "-i"], "source {0}/tidegate.fish"),
}

COMPLETIONS = {
    "acq": "acquire",
    "check": "check-config",
    "acquire k --ti": "acquire k --timeout",
    "pace --nu": "pace --null",
    "stats --wa": "stats --wa",
    "acquire lim": "acquire lim",
    "acquire k --name lim": "acquire k --name lim",
    "peek k --config lim": "peek k --config limits.yaml",
    "peek k --config=lim": "peek k --config=limits.yaml",
    "check-config lim": "check-config limits.yaml",
    "replay --json lim": "replay --json limits.yaml",
    "replay --comp": "replay --compare",
    "replay x --html lim": "replay x --html limits.yaml",
    "serve --proxy ng": "serve --proxy nginx",
    "run k -- sha512s": "run k -- sha512sum",
    "run k -- cat lim": "run k -- cat limits.yaml",
}


def type_line(terminal, keys):
    """Returns what the line printed between << and >>."""
    os.write(terminal, keys.encode() + b"\r")
    screen = b""
    while not (found := re.search(rb"<<(.*)>>", screen)):
        assert select.select([terminal], [], [], 30)[0], screen
        screen += os.read(terminal, 65536)
    return found[1].decode()


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(tidegate, root, tmp_path, shell):
    (tmp_path / "limits.yaml").touch()
    show = tmp_path / "show"
    show.write_text('#!/bin/sh\necho "<<$*>>"\n')
    show.chmod(0o700)
    program, setup = SHELLS[shell]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "vt100"}
    terminal, inner = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *program], stdin=inner, stdout=inner, stderr=inner, env=environment
    ) as process:
        try:
            type_line(terminal, setup.format(root / "packaging" / "completion") + "; ./show")
            # Ctrl-A goes back to the start of the line.
            lines = {t: type_line(terminal, f"tidegate {t}\t\x01./show ") for t in COMPLETIONS}
        finally:
            process.kill()
            os.close(terminal)
            os.close(inner)
    completed = {typed: line.removeprefix("tidegate ").rstrip("=") for typed, line in lines.items()}
    assert completed == COMPLETIONS
