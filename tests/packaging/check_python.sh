#!/usr/bin/env bash
# Usage: check_python.sh WHEEL_OR_URL
# Installs the package into a new environment outside the checkout, and runs the README's first Python example there.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
package=$1
[[ ! -e $package ]] || package=$(realpath "$package")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

echo "check: with nothing but its own dependencies"
"$("$root/scripts/system_python.sh")" -m venv venv
venv/bin/pip install --quiet "$package"
venv/bin/ps_server --version
venv/bin/ps_ctl launch -- venv/bin/python -c '
import emberps, importlib.resources
assert emberps.connect().sparse_table("users", dim=4).pull([1, 2]).shape == (2, 4)
assert all((importlib.resources.files(emberps) / name).is_file() for name in ("py.typed", "_native.pyi"))'

echo "check: the advice on a missing library names the package of each one that is linked"
advised=$(venv/bin/python -c 'from emberps._programs import _LIBRARIES; print(_LIBRARIES)')
needed=$(readelf --dynamic venv/lib/*/site-packages/emberps/{_native*.so,bin/*} |
  sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u)
[[ -n $needed ]]
for library in $needed; do
  owner=$(dpkg-query --search "*/$(uname -m)-linux-gnu/$library" | sed -n '1s/:.*//p')
  # apt itself needs these three.
  if [[ " $advised libc6 libgcc-s1 libstdc++6 " != *" $owner "* ]]; then
    echo "check: _LIBRARIES in _programs.py lacks $owner, which has $library" >&2
    exit 1
  fi
done

echo "check: the README's example, with the system's PyTorch and the NumPy that it was built for"
venv/bin/pip uninstall --quiet --yes numpy
sed -i 's/^include-system-site-packages = false/include-system-site-packages = true/' venv/pyvenv.cfg
awk '/^```/ && inside { exit } inside; /^```python$/ { inside = 1 }' "$root/README.md" >example.py
diff "$root/examples/quickstart.py" example.py
venv/bin/python example.py
