"""The shape of the C sources, and the systems on which they build."""

import graphlib
import itertools
import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path


def assert_no_circle(root, dependencies):
    """Between the files, or between any two folders that have one parent."""
    folders = defaultdict(set)
    for path, others in dependencies.items():
        for other in others:
            common = Path(os.path.commonpath([path, other]))
            own, theirs = (common / each.relative_to(common).parts[0] for each in (path, other))
            if own.is_dir() and theirs.is_dir():
                folders[own].add(theirs)
    assert root / "src/table" in folders[root / "src/local"]
    for graph in dependencies, folders:
        graphlib.TopologicalSorter(graph).prepare()


def test_no_files_or_folders_include_each_other(root):
    trees = [root / name for name in ("src", "libs", "apps")]
    includes = {
        path: {
            tree / name
            for name in re.findall(r'#include "(.*)"', path.read_text())
            for tree in trees
            if (tree / name).exists()
        }
        for path in itertools.chain(*(tree.rglob("*.[ch]") for tree in trees))
    }
    assert_no_circle(root, includes)


def test_no_files_or_folders_call_each_other(root, build):
    definers, needs = {}, {}
    for unit in json.loads((build / "compile_commands.json").read_text()):
        path = Path(unit["file"])
        # These two take the place of other files in the lean builds.
        is_substitute = path.name in ("absent.c", "lean.c")
        if (
            path.relative_to(root).parts[0] in ("src", "libs", "apps", "nginx")
            and not is_substitute
        ):
            compiled = re.search(r" -o (\S+)", unit["command"])[1]
            table = subprocess.check_output(["nm", compiled], cwd=unit["directory"], text=True)
            definers |= dict.fromkeys(re.findall(r" T (\w+)", table), path)
            needs[path] = re.findall(r" U (\w+)", table)
    calls = {
        path: {definers[name] for name in names if name in definers}
        for path, names in needs.items()
    }
    assert_no_circle(root, calls)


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
