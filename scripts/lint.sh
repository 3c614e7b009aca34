#!/bin/sh
# Runs every linter. `make lint` first sets up the build and the environment that this reads.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/build/venv/bin:$PATH

files() {
  git ls-files -z -- "$@"
}

files '*.c' '*.h' '*.cc' '*.cpp' | xargs -0 clang-format --dry-run -Werror
files '*.sh' '*.bash' .ci/run nginx/config | xargs -0 shellcheck
ruff check
ruff format --check
mypy

# The analyzer follows a function's paths until it has spent this budget, which sets the time.
# Clang refuses the options that only GCC has.
tidy() {
  mkdir -p "$1/tidy"
  sed 's/ -mstringop-strategy=libcall//; s/ -fno-fat-lto-objects//' "$1/compile_commands.json" \
    >"$1/tidy/compile_commands.json"
  xargs -0 -P "$(nproc)" -n 1 clang-tidy --quiet -p "$1/tidy" --extra-arg=-Xclang \
    --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes=40000
}

files '*.c' ':!python' | tidy build/test
cmake -S . -B build/python -G Ninja -DSKBUILD=2 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON >/dev/null
files 'python/*.c' | tidy build/python
