#!/usr/bin/env bash
# Usage: unity_tree.sh address|thread|lint TARGET...
# Builds the targets in build-address/, build-thread/ or build-lint/. There all the sources of a target are compiled as
# one file, since most of a compiler's time goes to the same headers. Names in anonymous namespaces must therefore
# differ within a target.
set -euo pipefail
exec >&2
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Warnings are the ordinary build's business: compilers add false ones when they instrument.
sanitized=(-DCMAKE_BUILD_TYPE=Sanitized -DEMBERPS_INSTALL=OFF)
flags='-O1 -g1 -DNDEBUG -w'
case $1 in
  address)
    # The fuzzers share this tree. Debian's gRPC is not instrumented, and its structs must keep their layout.
    flags+=' -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-omit-frame-pointer'
    # Debian's RocksDB has no type information for vptr, and a null pointer crashes without a check.
    flags+=' -fno-sanitize=vptr,null -D_GLIBCXX_ASSERTIONS -DGRPC_ASAN_SUPPRESSED'
    options=("${sanitized[@]}" -DCMAKE_C_COMPILER=clang-16 -DCMAKE_CXX_COMPILER=clang++-16 "-DCMAKE_CXX_FLAGS=$flags")
    ;;
  thread)
    options=("${sanitized[@]}" "-DCMAKE_CXX_FLAGS=$flags -fsanitize=thread")
    ;;
  lint)
    options=(-DEMBERPS_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$(scripts/system_python.sh)" -DEMBERPS_BUILD_PEERS=ON)
    ;;
esac
cmake -S . -B "build-$1" -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DEMBERPS_BUILD_TESTS=ON "${options[@]}"
cmake --build "build-$1" --parallel "$(scripts/jobs.sh)" --target "${@:2}"
