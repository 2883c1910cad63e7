#!/usr/bin/env bash
# Prints the absolute path of the folder of real data sets, which need not exist. Tests run in other folders.
set -euo pipefail

realpath --canonicalize-missing -- "${EMBERPS_TEST_DATA:-$(dirname "${BASH_SOURCE[0]}")/../../shared/data}"
