#!/bin/bash
# Usage: fuzz.sh BUILD [LIBFUZZER_OPTION...]
#
# Fuzzes each parser with the program that `make fuzz` built. What a run learns is kept in
# BUILD/corpus, and an input that crashes, hangs or asks for too much memory in BUILD/findings.
set -euo pipefail

build=$1
shift

fuzz() {
  local build=$1 parser=$2 log=$1/$2.log
  shift 2
  mkdir -p "$build/corpus/$parser" "$build/findings"
  # The timeout leaves a template time to reach its own limit on steps, unoptimized.
  if ! "$build/tests/fuzz_parsers" --parser="$parser" -timeout=120 -malloc_limit_mb=512 \
    -artifact_prefix="$build/findings/$parser-" "$@" "$build/corpus/$parser" 2>"$log"; then
    tail -n 60 "$log"
    return 1
  fi
  echo "$parser: $(tail -n 1 "$log")"
}
export -f fuzz

# Without a parser's name, the program lists them and fails.
parsers=$("$build/tests/fuzz_parsers" 2>&1 | sed -n 's/^--parser=//p' || true)
[[ -n $parsers ]]
xargs -P "$(nproc)" -I PARSER bash -c 'fuzz "$@"' - "$build" PARSER "$@" <<<"$parsers"
