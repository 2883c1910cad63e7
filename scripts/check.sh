#!/usr/bin/env bash
# Usage: check.sh NAME [pytest flags]
# One of the checks that need more time, tools or rights than `./dev test`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

isolated_tests() {
  scripts/isolated.sh build/venv/bin/python -m pytest --quiet -rP "$@"
}

name=${1:-}
shift || true
case $name in
  address | thread)
    scripts/install_packages.sh build test "$name"
    scripts/sanitize.sh "$name"
    ;;
  packages)
    ./dev package
    scripts/install_packages.sh test
    tests/packaging/check_cpp.sh
    tests/packaging/check_python.sh build/dist/*.whl
    ;;
  release)
    scripts/install_packages.sh build test
    scripts/build.sh ps_server ps_ctl ps_exact_sums ps_sync_step
    "$(scripts/system_python.sh)" tools/ps_bench/check_release.py
    ;;
  hosts | soak)
    scripts/install_packages.sh build test hosts
    scripts/build.sh --with-tests emberps_python
    isolated_tests "tests/hosts/${name/hosts/faults}_test.py" "$@"
    ;;
  deploy)
    scripts/install_packages.sh build test package hosts deploy
    scripts/build.sh --with-tests ps_server ps_ctl ps_train ps_bench emberps_worker_shared
    PATH=$(scripts/deploy_tools.sh)
    isolated_tests tests/deploy "$@"
    scripts/isolated.sh build/venv/bin/python deploy/monitoring/check.py build/bin
    ;;
  *)
    printf 'dev: there is no check named %q; see ./dev --help\n' "$name" >&2
    exit 2
    ;;
esac
