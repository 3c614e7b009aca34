#!/bin/sh
# Provides Traefik for the proxy tests. Debian does not package it, so it comes from conda-forge.
set -eu

prefix=$(cd "$(dirname "$0")/../.." && pwd)/build/traefik

if [ -x "$prefix/bin/traefik" ] || command -v traefik >/dev/null; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        exec "$installer" create --quiet --yes --prefix "$prefix" \
            --override-channels --channel conda-forge 'traefik>=3,<4'
    fi
done
cat >&2 <<'END'
The Traefik tests will fail, because Debian does not package Traefik 3. Do one of these:
  - put a `traefik` program on your PATH;
  - install micromamba, mamba or conda, with which this script fetches it from conda-forge;
  - leave those tests out: set PYTEST_ADDOPTS='-k "not traefik"'.
END
