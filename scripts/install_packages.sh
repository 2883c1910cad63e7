#!/usr/bin/env bash
# Usage: install_packages.sh GROUP...
# Installs what is missing from those groups of packages.txt. Elsewhere than on Debian 12 or 13 it only lists them.
set -euo pipefail
exec >&2

missing=()
while read -r group package; do
  [[ " $* " == *" $group "* ]] || continue
  state=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$state" || missing+=("$package")
done <"$(dirname "${BASH_SOURCE[0]}")/packages.txt"
((${#missing[@]} > 0)) || exit 0

if ! grep -Eqsx 'VERSION_CODENAME=(bookworm|trixie)' /etc/os-release; then
  echo "dev: this is not Debian 12 or 13, so nothing is installed. Ember needs this system's equivalents of:" \
    "${missing[*]}"
  exit 0
fi

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "dev: packages are missing and there is no sudo. As root, run: apt-get update && apt-get install ${missing[*]}"
    exit 1
  fi
  as_root=(sudo)
fi

echo "dev: installing ${missing[*]}"
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get --quiet --option DPkg::Lock::Timeout=300)
# One broken source among many fails the update, and need not fail the installation.
"${apt[@]}" update || echo "dev: apt-get update failed; going on with the package lists at hand"
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
