#!/usr/bin/env bash
# Usage: check.sh NAME [pytest flags]
# One of the checks that need more time, tools or rights than `./dev test`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

isolated_tests() {
  scripts/isolated.sh build/venv/bin/python -m pytest --quiet -rP "$@"
}

# Runs the tests that use PyTorch, and those of tests/python/NAME/, in the venv of that name.
pytorch_tests() {
  local python files log=build/pytorch-$1.log
  python=$(scripts/pytorch_venv.sh "$1")
  "$python" -c "import torch; print('dev: PyTorch', torch.__version__)"
  mapfile -t files < <(grep -l torch tests/python/*_test.py)
  "$python" -m pytest --quiet -rfEs --color=no "${files[@]}" "tests/python/$1" "${@:2}" | tee "$log"
  # These venvs have all that the tests need, so any other skip would hide a test that never runs.
  if grep '^SKIPPED' "$log" | grep -vE 'GPU|CUDA' | grep -vF "$EMBERPS_TEST_DATA"; then
    echo "dev: only a test that lacks a GPU or a real data set may be skipped" >&2
    exit 1
  fi
}

name=${1:-}
shift || true
case $name in
  address | thread)
    scripts/install_packages.sh build test "$name"
    scripts/sanitize.sh "$name"
    ;;
  packages)
    scripts/install_packages.sh package
    version=$("$(scripts/system_python.sh)" -c 'import sysconfig; print(sysconfig.get_python_version())')
    ./dev package "$version"
    scripts/install_packages.sh test
    tests/packaging/check_cpp.sh
    tests/packaging/check_python.sh build/dist/*-"cp${version/./}"-*.whl
    ;;
  wheels)
    scripts/install_packages.sh systems
    ./dev package 3.11 3.13
    tests/packaging/in_debian.sh bookworm tests/packaging/check_wheel.sh
    tests/packaging/in_debian.sh trixie tests/packaging/check_wheel.sh
    ;;
  debian13)
    scripts/install_packages.sh systems
    ./dev package 3.13
    tests/packaging/in_debian.sh trixie tests/packaging/check_source.sh
    ;;
  pytorch)
    scripts/install_packages.sh build test
    scripts/build.sh --with-tests emberps_python
    EMBERPS_TEST_DATA=$(scripts/test_data_dir.sh)
    export EMBERPS_TEST_DATA
    pytorch_tests current "$@"
    pytorch_tests torchrec "$@"
    ;;
  release)
    scripts/install_packages.sh build test
    scripts/build.sh --with-tests ps_server ps_ctl ps_train ps_bench emberps_worker_shared emberps_python \
      ps_exact_sums ps_sync_step
    EMBERPS_TEST_DATA=$(scripts/test_data_dir.sh)
    export EMBERPS_TEST_DATA
    build/venv/bin/python -m pytest --verbose tests/release "$@"
    ;;
  hosts | soak)
    scripts/install_packages.sh build test hosts
    scripts/build.sh --with-tests emberps_python
    if [[ $name == soak ]]; then
      isolated_tests tests/hosts/soak_test.py "$@"
    else
      isolated_tests tests/hosts/{faults,partitions}_test.py "$@"
    fi
    ;;
  deploy)
    scripts/install_packages.sh build test package hosts deploy
    scripts/build.sh --with-tests ps_server ps_ctl ps_train ps_bench emberps_worker_shared emberps_python
    PATH=$(scripts/deploy_tools.sh)
    isolated_tests tests/deploy "$@"
    scripts/isolated.sh build/venv/bin/python deploy/monitoring/check.py build/bin
    ;;
  *)
    printf 'dev: there is no check named %q; see ./dev --help\n' "$name" >&2
    exit 2
    ;;
esac
