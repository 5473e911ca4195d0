#!/bin/bash
# Usage: build_example.sh BUILD
# Installs the library, then builds and runs a copy of examples/cpp that knows only the installation.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$1" --prefix "$work/prefix"
cp -r "$(dirname "$0")/../examples/cpp" "$work/example"
cmake -S "$work/example" -B "$work/build" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build "$work/build"
"$work/build/shrink" random:tiny "$work/tiny.gguf" | grep -a 'bytes, KL 0\.'
"$work/prefix/bin/bitmill" inspect "$work/tiny.gguf" | grep Sound
if "$work/build/shrink" random:tiny "$work/tiny.gguf" 2>"$work/log"; then exit 1; fi
grep 'already exists' "$work/log"
