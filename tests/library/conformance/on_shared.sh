#!/bin/sh
# Usage: on_shared.sh name|file COMMAND...
# Runs the command with the URL of a new shared store, and removes the store afterwards.
set -eu
directory=$(mktemp -d)
name=conformance-${directory##*.}
trap 'rm -rf "$directory" /dev/shm/tidegate-*/"$name"' EXIT
if [ "$1" = name ]; then url=shared://$name; else url=shared://$directory/store; fi
shift
"$@" "$url?timeout=1m"
