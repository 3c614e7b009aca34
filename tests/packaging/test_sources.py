"""The shape of the C sources, and the systems on which they build."""

import graphlib
import re
import subprocess
from collections import defaultdict

import pytest


@pytest.mark.parametrize("tree", ["src", "apps"])
def test_no_files_or_folders_include_each_other(root, tree):
    files, folders = defaultdict(set), defaultdict(set)
    for path in (root / tree).rglob("*.[ch]"):
        for name in re.findall(r'#include "(.*)"', path.read_text()):
            other = next((f for f in (path.parent / name, root / tree / name) if f.exists()), None)
            if other:
                files[path].add(other)
                own, theirs = (each.relative_to(root / tree).parts[0] for each in (path, other))
                folders[own] |= {theirs} - {own}
    assert len(folders) > 3
    for graph in files, folders:
        graphlib.TopologicalSorter(graph).prepare()


def test_the_library_builds_and_shares_a_store_on_musl(root, tmp_path):
    options = ["-DCMAKE_C_COMPILER=musl-gcc", "-DTIDEGATE_REDIS=OFF", "-DTIDEGATE_APPS=OFF"]
    options += ["-DCMAKE_BUILD_TYPE=Debug", "-DTIDEGATE_WERROR=ON"]
    subprocess.run(["cmake", "-G", "Ninja", "-S", root, "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--target", "tidegate_static"], check=True)
    source = (root / "examples/c/acquire.c").read_text()
    (tmp_path / "app.c").write_text(
        source.replace("memory://", f"shared://{tmp_path}/store").replace("/minute", "/day")
    )
    [library] = tmp_path.rglob("libtidegate.a")
    subprocess.run(["musl-gcc", f"-I{root}/include", "app.c", library], cwd=tmp_path, check=True)
    first, second = (subprocess.check_output(tmp_path / "a.out") for _ in "ab")
    assert (first, second) == (b"allowed=1 remaining=99\n", b"allowed=1 remaining=98\n")
