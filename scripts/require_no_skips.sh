#!/usr/bin/env bash
# Fails if the last `./dev test` skipped a test although the real data sets are there. A skip would hide a broken test.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

data=$(scripts/test_data_dir.sh)
skipped=$(sed -n 's/.*<testcase name="\([^"]*\)".* status="notrun".*/\1/p' build/test-results.xml)
if [[ -d $data && -n $skipped ]]; then
  printf 'These tests were skipped although %s exists:\n%s\n' "$data" "$skipped" >&2
  exit 1
fi
