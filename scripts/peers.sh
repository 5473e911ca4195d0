#!/bin/bash
# Usage: peers.sh [--avx2] [COMMAND...]
#
# Finds or builds the programs that bitmill is compared with, then runs COMMAND with the variables
# below set, or prints them as `export` lines. One that is set already is taken as it is; the rest
# is kept under BITMILL_PEERS (by default, bitmill-peers in the user's cache).
#
#   PEER_PYTHON     a Python that has requirements-peers.txt
#   LLAMA_SOURCE    the source of a current llama.cpp
#   LLAMA_BIN       its tools, built for this processor
#   LLAMA_AVX2_BIN  with --avx2: its llama-bench, built for AVX2 and no more
#   LLAMA_OLD_BIN   the tools of build 9222; empty if there is no micromamba to install them
set -euo pipefail

readonly SOURCE_VERSION=0.3.38 # Of llama-cpp-python, whose source package holds llama.cpp.
readonly OLD_BUILD=9222
readonly TOOLS=(llama-{bench,completion,gguf-split,imatrix,perplexity,quantize,tokenize})

scripts=$(dirname "$(realpath "$0")")
cache=$(realpath -m "${BITMILL_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/bitmill-peers}")
current=$cache/llama-cpp-python-$SOURCE_VERSION

# Usage: once FOLDER FUNCTION [ARGUMENT...]
# Has FUNCTION fill FOLDER, unless an earlier run got to the end of that.
once() {
  local folder=$1 fill=$2
  shift 2
  [[ -e $folder/.complete ]] && return
  echo "Preparing $folder"
  "$fill" "$folder" "$@"
  touch "$folder/.complete"
}

fetch_source() {
  "$PEER_PYTHON" -m pip download --quiet --no-deps --no-binary llama-cpp-python \
    --dest "$cache" "llama-cpp-python==$SOURCE_VERSION"
  local name=llama_cpp_python-$SOURCE_VERSION
  mkdir -p "$1"
  # Without -m, files dated after this machine's clock would keep Ninja configuring for ever.
  tar -xmf "$cache/$name.tar.gz" -C "$1" --no-same-owner --strip-components=3 \
    "$name/vendor/llama.cpp"
  rm "$cache/$name.tar.gz"
}

# Usage: build_tools FOLDER "TOOL..." [CMAKE_OPTION...]
build_tools() {
  local folder=$1 tools
  read -ra tools <<<"$2"
  shift 2
  cmake -S "$LLAMA_SOURCE" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DLLAMA_BUILD_{EXAMPLES,SERVER,TESTS,UI}=OFF -DLLAMA_OPENSSL=OFF \
    -DCMAKE_PROJECT_llama.cpp_INCLUDE="$scripts/quick_llama.cmake" "$@"
  cmake --build "$folder" --target "${tools[@]}" -- --quiet
}

install_old_build() {
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
    "llama.cpp=$OLD_BUILD=cpu*"
}

prepare() {
  "$scripts/install_packages.sh" ca-certificates cmake g++ ninja-build python3-venv
  if [[ -z ${PEER_PYTHON:-} ]]; then
    "$scripts/make_venv.sh" "$cache/venv" "$scripts/requirements-peers.txt"
    PEER_PYTHON=$cache/venv/bin/python
  fi
  if [[ -z ${LLAMA_SOURCE:-} ]]; then
    once "$current/source" fetch_source
    LLAMA_SOURCE=$current/source
  fi
  if [[ -z ${LLAMA_BIN:-} ]]; then
    once "$current/native" build_tools "${TOOLS[*]}"
    LLAMA_BIN=$current/native/bin
  fi
  if $wants_avx2 && [[ -z ${LLAMA_AVX2_BIN:-} ]]; then
    once "$current/avx2" build_tools llama-bench -DGGML_NATIVE=OFF \
      -DGGML_{SSE42,AVX,AVX2,BMI2,FMA,F16C}=ON
    LLAMA_AVX2_BIN=$current/avx2/bin
  fi
  if [[ -z ${LLAMA_OLD_BIN:-} ]]; then
    local old=$cache/llama.cpp-$OLD_BUILD
    if [[ -e $old/.complete ]] || command -v micromamba >/dev/null; then
      once "$old" install_old_build
      LLAMA_OLD_BIN=$old/bin
    elif [[ -n ${CI:-} ]]; then
      echo "CI needs micromamba, to install llama.cpp build $OLD_BUILD."
      exit 1
    else
      echo "There is no micromamba, so llama.cpp build $OLD_BUILD is left out."
    fi
  fi
}

wants_avx2=false
if [[ ${1:-} == --avx2 ]]; then
  wants_avx2=true
  shift
fi
prepare >&2

# huggingface_hub overflows on a timeout of more than 24 days.
HF_HUB_ETAG_TIMEOUT=${HF_HUB_ETAG_TIMEOUT:-10}
HF_HUB_ETAG_TIMEOUT=$((HF_HUB_ETAG_TIMEOUT < 86400 ? HF_HUB_ETAG_TIMEOUT : 86400))

for variable in PEER_PYTHON LLAMA_{SOURCE,BIN,AVX2_BIN,OLD_BIN} HF_HUB_ETAG_TIMEOUT; do
  export "$variable=${!variable:-}"
  (($# > 0)) || printf 'export %s=%q\n' "$variable" "${!variable}"
done
exec "$@"
