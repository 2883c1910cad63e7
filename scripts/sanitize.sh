#!/usr/bin/env bash
# Usage: sanitize.sh address|thread
# Runs tests under AddressSanitizer and UBSan, or under ThreadSanitizer. The servers that they start are instrumented
# too, and end at their first finding.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tree=build-$1

# Usage: programs_in FOLDER...
programs_in() {
  grep -rhoP --include=CMakeLists.txt '^emberps_tests\(\K\w+' "$@"
}

# Usage: run PROGRAMS [ctest flags]
run() {
  ctest --test-dir "$tree" --label-regex "^(${1//$'\n'/|})$" --parallel 2 --output-on-failure --no-tests=error "${@:2}"
}

if [[ $1 == address ]]; then
  programs=$(programs_in tests | grep -vxE 'e2e_tests|ps_ctl_tests')
  xargs scripts/check_tree.sh address <<<"$programs"
  export UBSAN_OPTIONS=print_stacktrace=1
  export LSAN_OPTIONS="suppressions='$PWD/scripts/lsan_suppressions.txt':print_suppressions=0"
  run "$programs"
else
  mapfile -t folders < <(grep -rl --include='*.cc' Concurrent tests/server | xargs dirname)
  programs=$(programs_in "${folders[@]}")
  xargs scripts/check_tree.sh thread communicator_tests <<<"$programs"
  suppressions=$PWD/$tree/suppressions.txt
  {
    cat scripts/tsan_suppressions.txt
    ldd "$tree/bin/ps_server" | sed -En 's/^\s*(libabsl_\w+\.so).*/called_from_lib:\1/p'
  } >"$suppressions"
  export TSAN_OPTIONS="halt_on_error=1 suppressions='$suppressions'"
  run communicator_tests
  run "$programs" --tests-regex '(^|/)Concurrent'
fi
