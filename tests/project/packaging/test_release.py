"""Makes the release files once, then uses them as a stranger would, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.proxies import find
from support.transcripts import blocks

pytestmark = pytest.mark.timeout(900)

APP = Path(__file__).with_name("app.c")
STRICT = "-Wall -Wextra -Wpedantic -Werror"


def run(*command, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def only(paths):
    (path,) = paths
    return path


def needed_by(program):
    """The libraries, without the loader."""
    return re.findall(r"\(NEEDED\).*\[(lib.*)\]", run("readelf", "-d", program))


@pytest.fixture(scope="module")
def version(root):
    return re.search(r'TIDEGATE_VERSION "(.*)"', (root / "include/tidegate.h").read_text())[1]


@pytest.fixture(scope="module")
def snippet(root):
    """Finds the block of docs/install.md that holds some text."""
    examples = blocks((root / "docs/install.md").read_text())
    return lambda text: only(block for block in examples if text in block)


@pytest.fixture(scope="module")
def dist(root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run(root / "packaging/dist.sh", directory)
    return directory


@pytest.fixture(scope="module")
def from_archive(dist, version, tmp_path_factory):
    """An installed tree that has been moved, and whose source and build are gone."""
    place = tmp_path_factory.mktemp("archive")
    run("tar", "xf", dist / f"tidegate-{version}-source.tar.gz", cwd=place)
    source = place / f"tidegate-{version}"
    run("cmake", "-S", ".", "-B", "build", cwd=source)
    run("cmake", "--build", "build", "--parallel", str(os.cpu_count()), cwd=source)
    run("cmake", "--install", "build", "--prefix", place / "first", cwd=source)
    shutil.rmtree(source)
    return (place / "first").rename(place / "moved")


@pytest.fixture(scope="module")
def from_package(dist, tmp_path_factory):
    place = tmp_path_factory.mktemp("package")
    run("dpkg-deb", "--extract", only(dist.glob("tidegate_*.deb")), place)
    return place / "usr"


@pytest.fixture(params=["from_archive", "from_package"])
def prefix(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def library(prefix):
    return only(prefix.rglob("libtidegate.so"))


def test_five_files_have_the_headers_version(dist, version):
    assert len(list(dist.iterdir())) == 5
    assert (
        run("dpkg-deb", "--field", only(dist.glob("tidegate_*.deb")), "Version") == f"{version}\n"
    )
    with tarfile.open(dist / f"tidegate-{version}.tar.gz") as sdist:
        assert f"tidegate-{version}/PKG-INFO" in sdist.getnames()
    with zipfile.ZipFile(only(dist.glob("*.whl"))) as wheel:
        assert f"tidegate-{version}.dist-info/METADATA" in wheel.namelist()


def test_the_wheel_needs_no_compiler_and_no_glibc_after_2_28(dist, tmp_path):
    wheel = only(dist.glob("*-cp311-abi3-manylinux_2_28_*.whl"))
    run(sys.executable, "-m", "venv", tmp_path)
    bare = {"PATH": tmp_path / "bin", "PYTHONPATH": ""}
    run(tmp_path / "bin/pip", "install", "--no-index", wheel, **bare)
    program = (
        "import tidegate; print(tidegate.Rule('memory://', '5/day').acquire_sync(1).remaining)"
    )
    assert run(tmp_path / "bin/python", "-c", program, cwd=tmp_path, **bare) == "4\n"
    symbols = run("nm", "--dynamic", only(tmp_path.rglob("_native.abi3.so")))
    assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", symbols))) <= 28


def test_the_archive_holds_only_sources(dist, version):
    with tarfile.open(dist / f"tidegate-{version}-source.tar.gz") as archive:
        paths = [Path(name).parts for name in archive.getnames()]
    assert {path[0] for path in paths} == {f"tidegate-{version}"}
    assert not {path[1] for path in paths} & {".git", "build", "dist"}


def test_the_package_depends_on_each_library_it_loads(dist, from_package):
    depends = run("dpkg-deb", "--field", only(dist.glob("tidegate_*.deb")), "Depends")
    for soname in needed_by(from_package / "libexec/tidegate/tidegate"):
        owners = run("dpkg-query", "--search", f"*/{soname}").splitlines()
        assert {owner.partition(":")[0] for owner in owners} & set(re.split("[ ,\n]", depends))


def test_the_package_holds_the_changelog_manual_and_examples(from_package, root):
    docs = from_package / "share/doc/tidegate"
    assert run("zcat", docs / "changelog.gz") == (root / "CHANGELOG.md").read_text()
    for name in ["copyright", "docs/proxies.md", "examples/proxies/nginx.conf"]:
        assert (docs / name).is_file()


def test_the_command_limits_and_replays_even_through_a_link(prefix, tmp_path):
    command = tmp_path / "link"
    command.symlink_to(prefix / "bin/tidegate")
    assert run(command, "run", "k", "--limit", "1/hour", "--", "echo", "ran") == "ran\n"
    trace = tmp_path / "trace.csv"
    trace.write_text("time,key\n1,a\n2,a\n3,a\n3,b\n")
    report = only(json.loads(run(command, "replay", trace, "--limit", "2/minute", "--json")))
    assert (report["allowed"], report["denied"]) == (3, 1)


def test_the_front_program_loads_only_libc(prefix):
    assert needed_by(prefix / "bin/tidegate") == ["libc.so.6"]
    assert "--listen" in run(prefix / "bin/tidegate", "serve", "--help")


def test_the_command_alone_says_what_it_lacks(from_archive, tmp_path):
    alone = shutil.copy(from_archive / "bin/tidegate", tmp_path)
    done = subprocess.run([alone, "replay"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "libexec/tidegate/tidegate" in done.stderr


def test_the_man_page_and_completions_are_installed(prefix):
    for pattern in [
        "man/man1/tidegate.1*",
        "bash-completion/completions/tidegate",
        "zsh/*/_tidegate",
        "fish/vendor_completions.d/tidegate.fish",
    ]:
        assert only((prefix / "share").glob(pattern)).stat().st_size


def test_the_soname_is_versioned(library):
    soname = "libtidegate.so.1"
    assert f"Library soname: [{soname}]" in run("readelf", "-d", library)
    assert library.with_name(soname).exists()


def test_the_library_exports_exactly_the_headers_functions(prefix, library):
    header = "".join(path.read_text() for path in prefix.glob("include/**/*.h"))
    declared = set(re.findall(r"^TIDEGATE_API[^(;]*\b(tidegate_\w+)\(", header, re.M))
    assert "tidegate_acquire" in declared
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    assert set(exported.split()) == declared


def test_the_static_library_keeps_to_its_prefixes(library):
    names = run("nm", "-g", "--defined-only", "--just-symbols", library.with_suffix(".a")).split()
    assert "tidegate_acquire" in names
    assert [name for name in names if not name.startswith(("tidegate_", "tg_"))] == []


def check_programs(shared, static, library, version):
    assert any(name.startswith("libtidegate") for name in needed_by(shared))
    assert not any(name.startswith("libtidegate") for name in needed_by(static))
    assert run(shared, LD_LIBRARY_PATH=library.parent) == f"{version} remaining=99\n"
    assert run(static) == f"{version} remaining=99\n"


@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -std=c++11 -x c++"])
def test_linking_through_pkg_config(library, version, snippet, tmp_path, compiler):
    search = {"PKG_CONFIG_PATH": library.parent / "pkgconfig"}
    assert run("pkg-config", "--modversion", "tidegate", **search) == f"{version}\n"
    shutil.copy(APP, tmp_path)
    script = snippet("cc app.c").replace("cc app.c", f"{compiler} {STRICT} app.c")
    run("sh", "-ec", script, cwd=tmp_path, **search)
    check_programs(tmp_path / "app", tmp_path / "app-static", library, version)


@pytest.mark.parametrize(("language", "source"), [("C", "app.c"), ("CXX", "app.cpp")])
def test_linking_through_cmake(prefix, library, version, snippet, tmp_path, language, source):
    shutil.copy(APP, tmp_path / source)
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(app {language})\n"
        f"add_executable(app {source})\nadd_executable(app-static {source})\n"
        f"{snippet('find_package')}"
        "target_link_libraries(app-static PRIVATE tidegate::static)\n"
    )
    run("cmake", "-S", ".", "-B", "build", cwd=tmp_path, CMAKE_PREFIX_PATH=prefix)
    run("cmake", "--build", "build", cwd=tmp_path)
    check_programs(tmp_path / "build/app", tmp_path / "build/app-static", library, version)


def check_module(module, tmp_path):
    (tmp_path / "nginx.conf").write_text(
        f"load_module {module}; pid pid; events {{}}"
        "http { access_log off; tidegate_limit 5/fortnite; }"
    )
    command = [find("nginx"), "-t", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    assert "unknown unit" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_nginx_package_holds_a_module_and_enables_it(dist, tmp_path):
    package = only(dist.glob("libnginx-mod-http-tidegate_*.deb"))
    assert "nginx-abi-" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path)
    link = only((tmp_path / "etc/nginx/modules-enabled").iterdir())
    loaded = (tmp_path / link.readlink().relative_to("/")).read_text().split()[1].rstrip(";")
    check_module(tmp_path / "usr/lib/nginx" / loaded, tmp_path)


def test_nginx_builds_the_module_itself(root, tmp_path):
    source = shutil.copytree("/usr/share/nginx/src", tmp_path / "nginx")
    run("./configure", "--with-compat", f"--add-dynamic-module={root}/nginx", cwd=source)
    run("make", "-j2", "-f", "objs/Makefile", "modules", cwd=source)
    check_module(source / "objs/ngx_http_tidegate_module.so", tmp_path)
