#!/usr/bin/env bash
# Usage: check_tree.sh address|thread|lint|lint-files TARGET...
# Builds the targets in the tree of a check, such as build-address/. Except in build-lint-files/, all the sources of a
# target are one batch.
set -euo pipefail
exec >&2
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Warnings are the ordinary build's business: compilers add false ones when they instrument.
sanitized=(-DCMAKE_BUILD_TYPE=Sanitized -DEMBERPS_INSTALL=OFF)
clang=(-DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19)
flags='-O1 -g1 -DNDEBUG -w'
case $1 in
  address)
    # The fuzzers share this tree. Debian's gRPC is not instrumented, and its structs must keep their layout.
    flags+=' -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-omit-frame-pointer'
    # Debian's RocksDB has no type information for vptr, and a null pointer crashes without a check.
    flags+=' -fno-sanitize=vptr,null -D_GLIBCXX_ASSERTIONS -DGRPC_ASAN_SUPPRESSED'
    options=("${sanitized[@]}" "${clang[@]}" "-DCMAKE_CXX_FLAGS=$flags")
    ;;
  thread)
    options=("${sanitized[@]}" "-DCMAKE_CXX_FLAGS=$flags -fsanitize=thread")
    ;;
  lint | lint-files)
    options=("${clang[@]}" -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DEMBERPS_BUILD_PEERS=ON -DEMBERPS_BUILD_PYTHON=ON
      "-DPython_EXECUTABLE=$(scripts/system_python.sh)")
    [[ $1 == lint ]] || options+=(-DCMAKE_UNITY_BUILD=OFF)
    ;;
esac
cmake -S . -B "build-$1" -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DEMBERPS_BUILD_TESTS=ON \
  "${options[@]}"
cmake --build "build-$1" --parallel "$(scripts/jobs.sh)" --target "${@:2}"
