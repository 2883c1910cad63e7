"""Follows the client of docs/formats.md with stock grpcio, in a process that never imports emberps."""

import os
import re
import subprocess
import sys

import numpy as np

from support import PATIENCE_S, ROOT


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[1]


def test_a_generated_client_looks_rows_up(ps, servers, tmp_path):
    ids = [0, 2**64 - 1, 5, 5, *range(100, 130), 404]
    table = ps.sparse_table("users", dim=3)
    table.assign(ids[:-1], np.random.default_rng(0).random((len(ids) - 1, 3)))

    protos = str(ROOT / "proto")
    environment = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "PROTOS": protos}
    options = {"cwd": tmp_path, "env": environment, "check": True, "timeout": PATIENCE_S}
    subprocess.run(["sh", "-ec", block("sh")], **options)
    source = f"{block('python')}\nnp.save('rows.npy', lookup({servers}, 'users', {ids}))"
    subprocess.run([sys.executable, "-c", source], **options)
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), table.lookup(ids))
