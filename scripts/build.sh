#!/usr/bin/env bash
# Usage: build.sh [--with-tests] [--with-peers] TARGET...
# Configures build/ if need be, and builds the targets. Standard output is left to the program that runs next.
set -euo pipefail
exec >&2
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# These parts stay off until they are asked for, because they need packages of their own.
options=()
[[ -f build/build.ninja ]] || options+=(-DEMBERPS_BUILD_TESTS=OFF)
turn_on() {
  grep -qsx "EMBERPS_BUILD_$1:BOOL=ON" build/CMakeCache.txt && [[ -f build/build.ninja ]] && return
  options+=("-DEMBERPS_BUILD_$1=ON" "${@:2}")
}
if [[ $1 == --with-tests ]]; then
  shift
  scripts/venv.sh
  turn_on TESTS
  turn_on PYTHON "-DPython_EXECUTABLE=$PWD/build/venv/bin/python"
fi
if [[ $1 == --with-peers ]]; then
  shift
  turn_on PEERS
fi

((${#options[@]} == 0)) || cmake -S . -B build -G Ninja --log-level=WARNING "${options[@]}"
cmake --build build --parallel "$(scripts/jobs.sh)" --target "$@"
