#!/usr/bin/env bash
# Usage: find_python.sh VERSION
# Prints a Python of that version, such as 3.13: the system's, one on PATH, or one that micromamba puts into build/.
set -euo pipefail

version=$1
prefix=$(realpath --canonicalize-missing "$(dirname "${BASH_SOURCE[0]}")/../build/python-$version")

# It must run, since a version manager has a stub on PATH for each Python that it could select.
PATH=/usr/bin:$prefix/bin:$PATH "python$version" -c 'import sys; print(sys.executable)' 2>/dev/null && exit
if ! command -v micromamba >/dev/null; then
  echo "dev: python$version is not on PATH, nor is micromamba, with which ./dev would take it from conda-forge" >&2
  exit 1
fi
echo "dev: installing Python $version into $prefix" >&2
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "python=$version" >&2
echo "$prefix/bin/python$version"
