#!/usr/bin/env bash
# Builds and tests the project's last commit on a system that has only Python. in_debian.sh provides one.
set -euo pipefail
project=$PWD
cd "$(mktemp -d)"
apt-get update --quiet
apt-get install --quiet --yes --no-install-recommends git >/dev/null
git config --global safe.directory '*'
git clone --quiet "$project" ember
python3 -m venv from-git
python3 -m venv from-wheel

echo "check: pip install git+URL names what is missing"
output=$(from-git/bin/pip install "git+file://$PWD/ember" 2>&1 || true)
[[ $output == *"cannot find a C++ compiler"* ]]

echo "check: it works once its advice is followed"
read -ra advised < <(sed -n 's/^ *sudo apt-get install //p' <<<"$output")
apt-get install --quiet --yes --no-install-recommends "${advised[@]}" >/dev/null
from-git/bin/pip install --quiet "git+file://$PWD/ember"

echo "check: the wheel's RocksDB and this system's open each other's data"
from-wheel/bin/pip install --quiet numpy
from-wheel/bin/pip install --quiet --no-index --find-links "$project/build/dist" emberps
from-wheel/bin/python ember/tests/packaging/exchange_data.py from-wheel/bin/ps_server from-git/bin/ps_server

echo "check: ./dev demo and ./dev test"
ember/dev demo
ember/dev test
ember/scripts/require_no_skips.sh

echo "check: the packages that this system builds"
ember/dev check packages
