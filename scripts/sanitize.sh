#!/usr/bin/env bash
# Usage: sanitize.sh address|thread
# Runs tests under AddressSanitizer and UBSan, or under ThreadSanitizer. The servers that they start are instrumented
# too, and end at their first finding.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tree=build-$1

# Usage: run FOLDER [ctest flags]
run() {
  ctest --test-dir "$tree/tests/$1" --parallel 2 --output-on-failure --no-tests=error "${@:2}"
}

if [[ $1 == address ]]; then
  scripts/unity_tree.sh address {common,config,server,service,worker,communicator,serving,transfer,ps_train}_tests
  export UBSAN_OPTIONS=print_stacktrace=1
  for folder in common config server service worker worker/{communicator,serving} tools/ps_train; do
    run "$folder"
  done
else
  scripts/unity_tree.sh thread communicator_tests server_tests
  suppressions=$PWD/$tree/suppressions.txt
  {
    cat scripts/tsan_suppressions.txt
    ldd "$tree/bin/ps_server" | sed -En 's/^\s*(libabsl_\w+\.so).*/called_from_lib:\1/p'
  } >"$suppressions"
  export TSAN_OPTIONS="halt_on_error=1 suppressions='$suppressions'"
  run worker/communicator
  run server --tests-regex '(^|/)Concurrent'
fi
