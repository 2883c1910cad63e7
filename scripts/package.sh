#!/usr/bin/env bash
# Usage: package.sh [PYTHON_VERSION...]
# Makes the Debian package of what build/ holds, and a wheel for each of those Pythons. pybind11 has no stable ABI, so
# one wheel cannot serve them all. By default it takes every supported Python that can be had here.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

mapfile -t supported < <(sed -n 's/^ *"Programming Language :: Python :: \(3\.[0-9]*\)",$/\1/p' pyproject.toml)
pythons=()
for version in "$@"; do
  if ! printf '%s\n' "${supported[@]}" | grep -qxFe "$version"; then
    printf 'dev: %q is none of the supported versions of Python: %s\n' "$version" "${supported[*]}" >&2
    exit 2
  fi
  pythons+=("$(scripts/find_python.sh "$version")")
done
if (($# == 0)); then
  for version in "${supported[@]}"; do
    if python=$(scripts/find_python.sh "$version"); then
      pythons+=("$python")
    else
      echo "dev: so there will be no wheel for Python $version" >&2
    fi
  done
fi

rm -f build/dist/*.deb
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
    --build-constraint scripts/wheel_requirements.txt \
    --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON . >&2
  # An earlier wheel for this Python may have another name. Those for other Pythons stay.
  rm -f build/dist/*-"$(basename "$work"/*.whl | cut -d - -f 3)"-*.whl
  PATH=$tools/bin:$PATH scripts/bundle_wheel.sh "$work"/*.whl build/dist
  rm "$work"/*.whl
done
ls build/dist/*
