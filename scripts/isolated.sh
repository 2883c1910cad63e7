#!/usr/bin/env bash
# Usage: isolated.sh COMMAND...
# Runs a command as root in network, mount and process namespaces of its own. Nothing that it starts can reach this
# machine's network, or outlive it.
set -euo pipefail

as_root=()
((EUID == 0)) || as_root=(sudo --preserve-env)
# shellcheck disable=SC2016 # The inner shell expands it.
exec "${as_root[@]}" env "PATH=$PATH:/usr/sbin:/sbin" PYTHONDONTWRITEBYTECODE=1 \
  unshare --net --mount --pid --kill-child --mount-proc bash -ec '
    ip link set lo up
    "$@"
    exit' isolated "$@"
