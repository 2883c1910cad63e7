#!/usr/bin/env bash
# Prints how many compilers to run at once: one per core, as far as there is a gigabyte of memory for each.
set -euo pipefail

cores=$(nproc)
gigabytes=$(awk '/^MemTotal:/ { print int($2 / 1000000) }' /proc/meminfo)
jobs=$((cores < gigabytes ? cores : gigabytes))
echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
