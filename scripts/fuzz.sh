#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS [NAME...]]
# Each fuzzer's corpus, log and findings stay in build-address/fuzz/NAME/. `build-address/test_bin/NAME_fuzzer FILE`
# repeats a finding. With 0 seconds, each runs only its seeds and its corpus.
#
# The server's fuzzers run every input on a light server, which has no RocksDB of its own, and one in 1,000 on a whole
# server too. With 0 seconds, or when a finding is repeated, every input gets both.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

seconds=${1:-60}
if [[ ! $seconds =~ ^[0-9]+$ ]]; then
  printf 'dev: fuzz takes a number of seconds first, not %q\n' "$seconds" >&2
  exit 2
fi
limit=-max_total_time=$seconds
((10#$seconds > 0)) || limit=-runs=0
names=("${@:2}")
((${#names[@]} > 0)) || mapfile -t names < <(basename --suffix=_fuzzer.cc tests/fuzz/*_fuzzer.cc)
scripts/check_tree.sh address "${names[@]/%/_fuzzer}"

# Most inputs become files, which the product syncs.
TMPDIR=$(mktemp --directory --tmpdir=/dev/shm)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR UBSAN_OPTIONS=print_stacktrace=1
# The allocator's defaults are slow. A finding that is repeated by hand has them, and so shows whole stacks.
export ASAN_OPTIONS=malloc_context_size=2:quarantine_size_mb=32${ASAN_OPTIONS:+:$ASAN_OPTIONS}
for name in "${names[@]}"; do
  folder=build-address/fuzz/$name
  mkdir -p "$folder/corpus"
  # libFuzzer's entropic schedule searches a list for each feature of each input, which can take longer than the input.
  if ! "build-address/test_bin/${name}_fuzzer" "$limit" -timeout=60 -max_len=8192 -entropic=0 -print_funcs=0 \
    "-artifact_prefix=$folder/" "$folder/corpus" 2>"$folder/log"; then
    grep -av '^#[0-9]' "$folder/log" >&2
    exit 1
  fi
  echo "$name: $(grep -a DONE "$folder/log")"
done
