#!/usr/bin/env bash
# Usage: check_cpp.sh [--slow]
# Uses the C++ library as another project would. `./dev package` must have run.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/examples" .

# Usage: run_example PREFIX PROGRAM
run_example() {
  diff <(echo "user-3 scores 3.00") <("$1/bin/ps_ctl" launch --num_servers 2 --num_workers 2 -- "$2" || echo failed)
}

echo "check: cmake --install, and find_package"
cmake --install "$root/build" --prefix "$work/installed" >/dev/null
cmake -S examples -B with-cmake -G Ninja --log-level=WARNING "-DCMAKE_PREFIX_PATH=$work/installed"
cmake --build with-cmake
run_example installed with-cmake/regression
diff --exclude CMakeLists.txt "$root/proto" installed/share/emberps/proto

echo "check: the library exports every function that its headers declare"
library=$(find installed -name libemberps_worker.so)
classes=$(sed -n 's/^class \([A-Za-z]*\) .*{$/\1/p' installed/include/emberps/*.h | paste -sd '|')
functions() { sed -n "s/^[0-9a-f]* T \(emberps::\($classes\)::.*\)/\1/p" | sort -u; }
diff <(nm --demangle "$root/build/worker/libemberps_worker_core.a" | functions) <(nm -D --demangle "$library" | functions)

echo "check: the Debian package, and pkg-config"
dpkg-deb --extract "$root"/build/dist/emberps_*.deb deb
[[ $(dpkg-deb --field "$root"/build/dist/emberps_*.deb Depends) == *librocksdb* ]]
PKG_CONFIG_PATH=$(dirname "$(find "$work/deb" -name emberps.pc)")
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs emberps)
c++ -std=c++20 examples/regression.cc "${flags[@]}" "-Wl,-rpath,$PKG_CONFIG_PATH/.." -o with-pkg-config
run_example deb/usr ./with-pkg-config

echo "check: FetchContent, which calls add_subdirectory"
mkdir parent
cat >parent/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(emberps SOURCE_DIR ${EMBER})
FetchContent_MakeAvailable(emberps)
add_subdirectory(../examples examples)
END
cmake -S parent -B with-source -G Ninja --log-level=WARNING "-DEMBER=$root"
# Linking compiles the whole library again, which takes minutes.
if [[ ${1:-} == --slow ]]; then
  cmake --build with-source --target regression --parallel "$("$root/scripts/jobs.sh")"
  run_example installed with-source/examples/regression
else
  cmake --build with-source --target examples/CMakeFiles/regression.dir/regression.cc.o
fi

echo "check: a missing library names the packages to install"
output=$(PKG_CONFIG_LIBDIR=$work cmake -S "$root" -B without-libraries -G Ninja 2>&1 || true)
[[ $output == *"cannot find"*rocksdb*"apt-get install"*librocksdb-dev* ]]

echo "check: so does a missing compiler, and the same folder then takes one with arguments"
output=$(CXX=$work/absent cmake -S "$root" -B without-compiler -G Ninja 2>&1 || true)
[[ $output == *"cannot find a C++ compiler"*"apt-get install"*g++* ]]
CXX="c++ -DFROM_CXX" cmake -S "$root" -B without-compiler -G Ninja --log-level=WARNING -DEMBERPS_BUILD_TESTS=OFF
grep -q FROM_CXX without-compiler/compile_commands.json
