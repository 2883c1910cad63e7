"""Trains through Lightning or torch.distributed.checkpoint, alone or under torchrun, and prints its scores.

Arguments: the framework, the folder of its checkpoints, and "start" or "resume". A run that starts also resumes, on the
servers that have trained past the checkpoint.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import emberps
import torch
from framework_runs import fit, run_dcp

from whole_model import scores

warnings.filterwarnings("error", "Ember")
framework, folder, stage = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
torch.distributed.init_process_group("gloo")
with emberps.connect(mode="sync") as ps:
    results = []
    for resume in [False, True] if stage == "start" else [True]:
        if framework == "dcp":
            model = run_dcp(ps, folder, "beside", resume=resume)
        else:
            model = fit(ps, folder, "behind", resume=folder / "epoch=0.ckpt" if resume else None, devices=2)[1].model
        results.append(scores(model))
    os.write(1, (json.dumps({"rank": ps.rank, "scores": results}) + "\n").encode())
torch.distributed.destroy_process_group()
