#!/usr/bin/env bash
# Prints the Python that sees the system's packages, which need not be the first on PATH.
set -euo pipefail

PATH=/usr/bin:$PATH command -v python3
