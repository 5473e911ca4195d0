#!/bin/bash
# Usage: gpu.sh [check] [sanitize] [time] [quantize]
#        gpu.sh --pack FOLDER
#
# Builds the CUDA back end, then checks and times it on this machine's GPU: the named parts, or all.
# Models are made up, so nothing is downloaded.
#
# --pack gathers the programs, their libraries and this script in FOLDER. That copy builds nothing,
# and so runs on a GPU machine that lacks the build's packages.
set -euo pipefail

readonly MODEL=random:llama-3.1-8b
here=$(dirname "$(realpath "$0")")

if [[ -x $here/bitmill ]]; then
  build=$here
  export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
else
  build=$(realpath -m "${BUILD:-$here/../build}")
  make -C "$here/.." cuda-tests BUILD="$build"
fi

pack() {
  mkdir -p "$1/tests" "$1/lib"
  for program in bitmill tests/cuda_test tests/cuda_products; do
    strip -o "$1/$program" "$build/$program"
  done
  # The C library has to be the machine's own, which its driver uses too.
  ldd "$build/bitmill" | awk '/=>/ && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ { print $3 }' |
    xargs cp --dereference --target-directory "$1/lib"
  cp "$0" "$1"
}

part_check() {
  "$build/tests/cuda_test" --gtest_brief=1 --gtest_filter='*/gpu*'
}

part_sanitize() {
  for tool in memcheck synccheck racecheck; do
    BITMILL_FEW_CASES=1 compute-sanitizer --tool "$tool" --num-cuda-barriers 256 --error-exitcode 1 \
      "$build/tests/cuda_test" --gtest_brief=1 --gtest_filter='*/gpu'
  done
}

part_time() {
  for target in Q3_K_M Q4_K_M; do
    echo "$MODEL as $target"
    "$build/bitmill" bench $MODEL --to $target --device cuda -p 16,32,64,512 -n 128 -r 10
  done
  "$build/tests/cuda_products"
}

part_quantize() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  "$build/bitmill" convert $MODEL --to BF16 -o "$work/original.gguf"
  time "$build/bitmill" quantize "$work/original.gguf" --to Q3_K_M -o "$work/" --device cuda
}

if [[ ${1:-} == --pack ]]; then
  pack "${2:?--pack needs a folder}"
  exit
fi
(($# > 0)) || set -- check sanitize time quantize
export BITMILL_REQUIRE_GPU=1
for part in "$@"; do
  echo "== $part"
  "part_$part"
done
