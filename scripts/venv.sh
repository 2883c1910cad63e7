#!/usr/bin/env bash
# Makes build/venv, in which the Python tests and linters run, unless it is up to date.
set -euo pipefail
exec >&2
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=build/venv
cmp --silent scripts/requirements.txt "$venv/requirements.txt" && exit 0

# NumPy and PyTorch come from the system's packages, since pip's PyTorch brings gigabytes of CUDA.
python=$(scripts/system_python.sh)
echo "dev: making $venv"
"$python" -m venv --clear --system-site-packages "$venv"
"$venv/bin/python" -m pip install --quiet --requirement scripts/requirements.txt
packages=$("$venv/bin/python" -c "import site; print(site.getsitepackages()[0])")
echo "$PWD/build/python" >"$packages/emberps.pth"
cp scripts/requirements.txt "$venv/"
