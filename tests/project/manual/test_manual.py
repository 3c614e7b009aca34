"""The README and the pages that no one interface owns."""

import re
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from support.transcripts import blocks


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


def test_the_c_page_shows_the_example_that_is_run(root):
    assert (root / "examples/c/acquire.c").read_text() in (root / "docs/c.md").read_text()


def test_the_c_page_names_real_functions(root):
    header = "".join(path.read_text() for path in root.glob("include/**/*.h"))
    names = set(re.findall(r"`(tidegate_\w+)`", (root / "docs/c.md").read_text()))
    assert {name for name in names if not re.search(rf"\b{name}\b", header)} == set()


def test_the_pictures_are_what_the_library_decides(root, tmp_path):
    subprocess.run([sys.executable, root / "scripts/draw_algorithms.py", tmp_path], check=True)
    drawn = {path.name: path.read_text() for path in tmp_path.glob("*.svg")}
    assert len(drawn) == 6
    assert drawn == {name: (root / "docs/images" / name).read_text() for name in drawn}


def test_the_readmes_endpoint_is_limited(root):
    program = {"__name__": "readme"}
    exec(blocks((root / "README.md").read_text(), "python")[0], program)
    with TestClient(program["app"]) as client:
        assert [client.post("/login").status_code for _ in range(6)] == [401] * 5 + [429]


def test_the_architecture_names_real_files_and_functions(root):
    names = re.findall(r"`([^`\s]+)`", prose(root / "docs/architecture.md"))
    tracked = subprocess.check_output(["git", "ls-files"], cwd=root, text=True)
    paths = [name for name in names if re.search(r"/|\.(c|h|py)$", name)]
    assert len(paths) > 40
    assert [name for name in paths if name not in tracked] == []
    sources = [*root.glob("src/**/*.h"), *root.glob("include/**/*.h")]
    declared = set(re.findall(r"\w+", "".join(path.read_text() for path in sources)))
    assert {name for name in names if name.startswith(("tg_", "tidegate_"))} <= declared
