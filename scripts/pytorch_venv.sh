#!/usr/bin/env bash
# Usage: pytorch_venv.sh current|torchrec
# Brings build/venv-NAME up to date, and prints its Python. Each takes about 6 GB, since PyPI's PyTorch brings CUDA.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

name=${1:-}
requirements=scripts/pytorch/$name.txt
if [[ ! -f $requirements ]]; then
  echo "usage: pytorch_venv.sh current|torchrec" >&2
  exit 2
fi
venv=$PWD/build/venv-$name

pip_install() {
  "$venv/bin/python" -m pip install --quiet "$@" >&2
}

if ! cmp --silent "$requirements" "$venv/requirements.txt"; then
  echo "dev: making $venv" >&2
  "$(scripts/system_python.sh)" -m venv --clear "$venv" >&2
  pip_install --requirement "$requirements"
  # A requirements file has no way to say this of one package.
  sed -n 's/^# --no-deps //p' "$requirements" | while read -r package; do pip_install --no-deps "$package"; done
  packages=$("$venv/bin/python" -c "import site; print(site.getsitepackages()[0])")
  echo "$PWD/build/python" >"$packages/emberps.pth"
  cp "$requirements" "$venv/requirements.txt"
elif [[ $name == current ]]; then
  pip_install --upgrade --requirement "$requirements"
fi
echo "$venv/bin/python"
