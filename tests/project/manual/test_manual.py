"""The README and the pages that no one interface owns."""

import os
import re
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient


@pytest.fixture(scope="module")
def pages(root):
    return [*root.glob("*.md"), *root.glob("docs/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere(pages):
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {link}"


def test_the_readme_lists_every_page(root):
    readme = (root / "README.md").read_text()
    assert [page.name for page in root.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_readme_shows_the_c_example_that_is_run(root):
    assert (root / "examples/c/acquire.c").read_text() in (root / "README.md").read_text()


def test_the_c_page_names_real_functions(root):
    header = "".join(path.read_text() for path in root.glob("include/**/*.h"))
    names = set(re.findall(r"`(tidegate_\w+)`", (root / "docs/c.md").read_text()))
    assert {name for name in names if not re.search(rf"\b{name}\b", header)} == set()


def test_the_pictures_are_what_the_library_decides(root, tmp_path):
    subprocess.run([sys.executable, root / "scripts/draw_algorithms.py", tmp_path], check=True)
    drawn = {path.name: path.read_text() for path in tmp_path.glob("*.svg")}
    assert len(drawn) == 6
    assert drawn == {name: (root / "docs/images" / name).read_text() for name in drawn}


def readme_block(root, language, heading):
    section = (root / "README.md").read_text().partition(heading)[2]
    return re.search(rf"```{language}\n(.*?)```", section, flags=re.S)[1]


def test_the_readmes_shell_example_runs(root, command):
    done = subprocess.run(
        ["sh", "-ec", readme_block(root, "sh", "## Shell")],
        env={**os.environ, "PATH": f"{command.parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert sorted(done.stdout.splitlines()[1:]) == [
        "fetch 1",
        "fetch 2",
        "fetch 3",
        "the disk is full",
    ]


def test_the_readmes_endpoint_is_limited(root):
    program = {"__name__": "readme"}
    exec(readme_block(root, "python", "On a web endpoint"), program)
    with TestClient(program["app"]) as client:
        statuses = [client.post("/login").status_code for _ in range(7)]
    # The sixth may fall just inside a new minute, where the estimate has room for one more.
    assert (statuses[:5], statuses[6]) == ([200] * 5, 429)
