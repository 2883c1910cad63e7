#!/usr/bin/env bash
# Usage: package.sh [PYTHON_VERSION...]
# Makes the Debian package of what build/ holds, and a wheel for each of those Pythons. pybind11 has no stable ABI, so
# one wheel cannot serve them all. By default it takes every supported Python that can be had here.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

pythons=()
if (($# > 0)); then
  for version in "$@"; do pythons+=("$(scripts/find_python.sh "$version")"); done
else
  mapfile -t versions < <(sed -n 's/^ *"Programming Language :: Python :: \(3\.[0-9]*\)",$/\1/p' pyproject.toml)
  for version in "${versions[@]}"; do
    if python=$(scripts/find_python.sh "$version"); then
      pythons+=("$python")
    else
      echo "dev: so there will be no wheel for Python $version" >&2
    fi
  done
fi

rm -rf build/dist
cpack --config build/CPackConfig.cmake -B build/dist >&2
rm -r build/dist/_CPack_Packages

tools=$PWD/build/wheel-venv
if ! cmp --silent scripts/wheel_requirements.txt "$tools/requirements.txt"; then
  "$(scripts/system_python.sh)" -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --requirement scripts/wheel_requirements.txt >&2
  cp scripts/wheel_requirements.txt "$tools/requirements.txt"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for python in "${pythons[@]}"; do
  # With the compiler and the flags of build/, ccache has nearly every object already.
  CXX=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/CMakeCache.txt) \
  CMAKE_BUILD_PARALLEL_LEVEL=$(scripts/jobs.sh) \
    "$tools/bin/pip" --python "$python" wheel --no-deps --wheel-dir "$work" \
    --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON . >&2
  PATH=$tools/bin:$PATH scripts/bundle_wheel.sh "$work"/*.whl build/dist
  rm "$work"/*.whl
done
ls build/dist/*
