#!/usr/bin/env bash
# Usage: check_python.sh WHEEL
# Installs the package into a new environment outside the checkout, and runs the README's first Python example there.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
package=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

echo "check: with nothing but its own dependencies"
"$("$root/scripts/system_python.sh")" -m venv venv
venv/bin/pip install --quiet "$package"
venv/bin/ps_server --version
venv/bin/ps_ctl launch --num_workers 2 -- ps_train
venv/bin/ps_ctl launch -- venv/bin/python -c '
import emberps, importlib.resources
assert emberps.connect().sparse_table("users", dim=4).pull([1, 2]).shape == (2, 4)
assert all((importlib.resources.files(emberps) / name).is_file() for name in ("py.typed", "_native.pyi"))'

echo "check: it takes nothing from the system but the C and C++ runtimes"
installed=$(echo "$work"/venv/lib/*/site-packages)
loaded=$(ldd "$installed"/emberps/{_native*.so,bin/*} | grep -F ' => ')
[[ $loaded == *"$installed"/*/librocksdb* ]]
if grep -vF " => $installed/" <<<"$loaded" | grep -vE '^\s*lib(c|m|pthread|stdc\+\+|gcc_s)\.so'; then exit 1; fi

echo "check: it has the notices of what it bundles"
for bundled in abseil csv eigen grpc openssl protobuf pybind11 rocksdb zlib; do
  name=$(grep -m 1 ", from .*$bundled" "$installed"/emberps-*.dist-info/licenses/NOTICES | cut -d ' ' -f 1)
  grep -qi copyright "$installed"/emberps-*.dist-info/licenses/"$name"
done

echo "check: the README's example, with the system's PyTorch and the NumPy that it was built for"
venv/bin/pip uninstall --quiet --yes numpy
sed -i 's/^include-system-site-packages = false/include-system-site-packages = true/' venv/pyvenv.cfg
awk '/^```/ && inside { exit } inside; /^```python$/ { inside = 1 }' "$root/README.md" >example.py
diff "$root/examples/quickstart.py" example.py
venv/bin/python example.py
