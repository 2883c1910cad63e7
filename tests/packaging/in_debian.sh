#!/usr/bin/env bash
# Usage: in_debian.sh SUITE COMMAND...
# Runs a command as root in a new, minimal Debian that has only Python. The command starts in the project, which is
# read-only there. The system is removed afterwards, and nothing that the command starts can outlive it.
set -euo pipefail
((EUID == 0)) || exec sudo --preserve-env "$0" "$@"
project=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
data=$("$project/scripts/test_data_dir.sh")
PATH=$PATH:/usr/sbin:/sbin

system=$(mktemp --directory "$project/build/debian-XXXXXX")
trap 'rm -rf --one-file-system "$system"' EXIT
chmod 755 "$system"
echo "check: making a minimal Debian $1"
unshare --mount debootstrap --variant=minbase --include=python3-venv "$1" "$system" >"$project/build/debootstrap.log"
# It finds and trusts the servers of packages as this machine does, and installing one starts no service.
cp /etc/hosts /etc/resolv.conf "$system/etc/"
cp /etc/ssl/certs/ca-certificates.crt "$system/etc/trusted.crt"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$system/usr/sbin/policy-rc.d"

mounts=("$project:/project:ro" /dev:/dev:rw)
[[ ! -d $data ]] || mounts+=("$data:/data:ro")
mapfile -t passed < <(env | grep -iE '^(https?_proxy|no_proxy|PIP_INDEX_URL)=')
export system
# shellcheck disable=SC2016 # The inner shell expands these.
MOUNTS=$(printf '%s\n' "${mounts[@]}") setpriv --pdeathsig KILL unshare --mount --pid --kill-child bash -ec '
  mount --bind "$system" "$system"
  while IFS=: read -r from to access; do
    mount --mkdir --rbind -o "$access" "$from" "$system$to"
  done <<<"$MOUNTS"
  mount -t proc proc "$system/proc"
  mount -t sysfs -o ro sysfs "$system/sys"
  # Some tests make user namespaces, which the kernel refuses after a chroot.
  cd "$system"
  pivot_root . mnt
  /usr/bin/umount --lazy /mnt
  /usr/bin/env --ignore-environment --chdir=/project HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin \
    PIP_CERT=/etc/trusted.crt EMBERPS_TEST_DATA=/data "$@"
  exit' in_debian "${passed[@]}" "${@:2}"
