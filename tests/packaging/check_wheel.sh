#!/usr/bin/env bash
# Uses the wheel of build/dist/ on a system that has only Python. in_debian.sh provides one.
set -euo pipefail
project=$PWD
cd "$(mktemp -d)"
if command -v c++; then exit 1; fi

python3 -m venv venv
PATH=$PWD/venv/bin:$PATH
pip install --quiet numpy
time pip install --no-index --find-links "$project/build/dist" emberps

echo "check: a ps_train job learns"
ps_ctl launch --num_servers 2 --num_workers 2 -- ps_train | tee job.log
grep -Eq 'auc 0\.[7-9]' job.log

echo "check: the README's example, on PyPI's PyTorch"
pip install --quiet --no-cache-dir --no-compile torch safetensors grpcio pyarrow
python "$project/examples/quickstart.py" | tee example.log
grep -Eq '^loss 0\.0[0-9]+ with 1000 rows' example.log

echo "check: it works before and after each library that has its own gRPC or protobuf"
for other in torch grpc pyarrow.flight; do
  python "$project/tests/packaging/import_order.py" emberps "$other"
  python "$project/tests/packaging/import_order.py" "$other" emberps
done
