#!/usr/bin/env bash
# Makes the Debian package of what build/ holds, and the wheel.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

rm -rf build/dist
cpack --config build/CPackConfig.cmake -B build/dist >&2
rm -r build/dist/_CPack_Packages

venv=build/wheel-venv
[[ -x $venv/bin/pip ]] || "$(scripts/system_python.sh)" -m venv --clear "$venv"
# With the compiler and the flags of build/, ccache has nearly every object already.
CXX=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/CMakeCache.txt) \
CMAKE_BUILD_PARALLEL_LEVEL=$(scripts/jobs.sh) \
  "$venv/bin/pip" wheel --no-deps --wheel-dir build/dist \
  --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON . >&2
ls build/dist/*
