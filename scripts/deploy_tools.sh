#!/usr/bin/env bash
# Provides the tools that check deploy/ and that Debian lacks, and prints a PATH that has them.
set -euo pipefail
prefix=$(realpath --canonicalize-missing "$(dirname "${BASH_SOURCE[0]}")/../build/deploy-tools")
PATH=$prefix/bin:$PATH

programs=(helm kubectl kube-apiserver kube-controller-manager kube-scheduler etcd etcdctl docker-compose grpcurl)
packages=(kubernetes-helm=4 kubernetes-client=1.34 kubernetes-server=1.34 etcd docker-compose grpcurl)
if ! hash "${programs[@]}" 2>/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "dev: this check needs ${programs[*]} on PATH. Install them, or micromamba, with which ./dev takes" \
      "them from conda-forge: ${packages[*]}" >&2
    exit 1
  fi
  echo "dev: installing ${packages[*]} into $prefix" >&2
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "${packages[@]}" >&2
fi
echo "$PATH"
