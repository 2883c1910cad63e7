#!/usr/bin/env bash
# Usage: bundle_wheel.sh WHEEL FOLDER
# Leaves in FOLDER a manylinux wheel that holds WHEEL, the Debian libraries that it needs, and their notices.
# The venv of wheel_requirements.txt must be first on PATH.
set -euo pipefail
shopt -s inherit_errexit
exec >&2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
auditwheel repair --zip-compression-level 0 --wheel-dir "$work" "$1"
wheel unpack --dest "$work" "$work"/*.whl
tree=$(echo "$work"/*/)
libraries=$tree/emberps.libs

# auditwheel counts on the system's zlib. Under a name of its own, our copy is never taken for another module's.
zlib=libz-00000000.so.1
cp "$(pkg-config --variable=libdir zlib)/libz.so.1" "$libraries/$zlib"
patchelf --set-soname "$zlib" "$libraries/$zlib"
patchelf --replace-needed libz.so.1 "$zlib" "$libraries"/* "$tree"/emberps/{_native*.so,bin/*}

# Prints the packages whose code the wheel holds: the one that is only headers, and the owners of the libraries.
packages() {
  echo libeigen3-dev
  for library in "$libraries"/*; do
    name=$(sed -E 's/-[0-9a-f]{8}(\.so)/\1/' <<<"${library##*/}")
    dpkg-query --search "*/$(uname -m)-linux-gnu/$name" | sed -n '1s/:.*//p'
  done
}

notices=$(echo "$tree"/*.dist-info)/licenses
mkdir -p "$notices/common-licenses"
cat >"$notices/NOTICES" <<'END'
This wheel holds code of the packages below, each with its version and its source package. The file of the same
name in this folder has a package's copyright notices and licence, and common-licenses/ has the texts that those cite.
`apt-get source NAME=VERSION` fetches one of Debian's. The shared libraries are in emberps.libs/, and may be replaced.

END
listed=$(packages | sort -u)
for package in $listed; do
  dpkg-query --show --showformat='${Package} ${Version}, from ${source:Package}=${source:Version}\n' "$package" \
    >>"$notices/NOTICES"
  cp "/usr/share/doc/$package/copyright" "$notices/$package"
done
pybind11=$(echo "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/pybind11-*.dist-info)
echo "pybind11 $(pybind11-config --version), from the Python package pybind11" >>"$notices/NOTICES"
cp "$pybind11/licenses/LICENSE" "$notices/pybind11"
for text in /usr/share/common-licenses/*; do
  if grep -qrF "$text" "$notices"; then cp "$text" "$notices/common-licenses/"; fi
done

wheel pack --dest-dir "$2" "$tree"
