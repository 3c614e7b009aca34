#!/bin/sh
# Usage: run.sh FUZZER [LIBFUZZER OPTION...]
# Starts from the fuzzer's seeds. What it finds goes in $CORPUS, or else is thrown away.
set -eu
fuzzer=$1
shift
seeds=$(dirname "$0")/seeds/${fuzzer##*fuzz_}
if [ -z "${CORPUS:-}" ]; then
  CORPUS=$(mktemp -d)
  trap 'rm -rf "$CORPUS"' EXIT
fi
"$fuzzer" -timeout=20 -artifact_prefix="$fuzzer-" "$@" "$CORPUS" "$seeds"
