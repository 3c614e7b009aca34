#!/bin/sh
# Usage: tests/arm64.sh [CTEST OPTION...]
# Builds the library and its C tests for arm64 in build/arm64, and runs them under qemu-user.
# Run it as root, or under `unshare --map-root-user --map-auto`.
# On Debian it needs: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
set -eu
cd "$(dirname "$0")/.."
build=$PWD/build/arm64
sysroot=$build/sysroot
# The loader is run by name, since qemu's -L would also redirect the root directory.
libc=/usr/aarch64-linux-gnu/lib

# Unpacks cmocka for arm64 with package lists of its own, so that the system's stay as they are.
fetch_cmocka() (
  mkdir -p "$build/apt/lists/partial"
  cd "$build/apt"
  set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State::Lists="$PWD/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD"
  apt-get "$@" update
  apt-get "$@" download libcmocka0 libcmocka-dev
  for package in ./*.deb; do
    dpkg-deb --extract "$package" "$sysroot"
  done
)

[ -e "$sysroot/usr/include/cmocka.h" ] || fetch_cmocka

export PKG_CONFIG_SYSROOT_DIR="$sysroot"
export PKG_CONFIG_LIBDIR="$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig"
cmake --preset test -B "$build" -DTIDEGATE_APPS=OFF -DTIDEGATE_REDIS=OFF \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
  -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;$libc/ld-linux-aarch64.so.1;--library-path;$libc"
cmake --build "$build"

# qemu-user has no ptrace.
ctest --test-dir "$build" --output-on-failure --exclude-regex '^crash_steps$' "$@"
