"""The help, the man page and docs/shell.md say what the command does."""

import re
import subprocess

import pytest

from support.transcripts import blocks, check_transcript

COMMANDS = [
    "acquire",
    "run",
    "pace",
    "peek",
    "reset",
    "adjust",
    "pause",
    "top",
    "rules",
    "block",
    "unblock",
    "blocks",
    "override",
    "overrides",
    "stats",
    "replay",
    "serve",
    "check-config",
]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


@pytest.fixture(scope="module")
def man_page(build):
    return build / "packaging" / "tidegate.1"


def test_help_lists_every_command(tidegate):
    assert re.findall(r"^  (\S+) ", tidegate("--help").stdout, re.M) == COMMANDS
    bare = tidegate()
    assert (bare.returncode, bare.stdout, bare.stderr) == (2, "", tidegate("--help").stdout)


def test_version_is_the_headers(tidegate, root):
    version = tidegate("--version").stdout.removeprefix("tidegate ").strip()
    assert f'TIDEGATE_VERSION "{version}"' in (root / "include" / "tidegate.h").read_text()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(tidegate, name):
    done = tidegate(name, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.lower().startswith(f"usage: tidegate {name}")
    assert f"tidegate {name}" in done.stdout.partition("Examples:")[2]
    assert tidegate("help", name).stdout == done.stdout


def test_the_man_page_is_well_formed(man_page):
    lint = subprocess.run(["mandoc", "-Tlint", "-Wwarning", man_page], capture_output=True)
    assert (lint.returncode, lint.stdout) == (0, b"")


def test_the_man_page_has_the_commands_and_options_of_the_help(tidegate, man_page):
    text = man_page.read_text().replace(r"\-", "-")
    assert re.findall(r"^\.SS (\S+)$", text, re.M) == COMMANDS
    helps = [tidegate(name, "--help").stdout.partition("Examples:")[0] for name in COMMANDS]
    described = options_in(re.sub(r"\\f[BIRP]", "", text))
    assert described == options_in("".join(helps)) | {"--help", "--version"}


def test_the_examples_of_the_shell_page(tidegate, root, tmp_path):
    check_transcript("".join(blocks((root / "docs/shell.md").read_text(), "console")), tmp_path)
