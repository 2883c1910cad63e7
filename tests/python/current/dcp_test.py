"""Resuming through torch.distributed.checkpoint."""

import contextlib

import emberps
import emberps.torch
import pytest
import torch.distributed.checkpoint as dcp
from framework_runs import run_dcp

from whole_model import build, scores, train

pytestmark = [pytest.mark.filterwarnings("error:Ember"), pytest.mark.filterwarnings("ignore:torch.distributed is")]


@contextlib.contextmanager
def fresh_servers(folder):
    with emberps.LocalCluster(2, checkpoint_dir=folder / "ember", cache_mb=16) as cluster:
        yield emberps.connect(cluster.servers, mode="sync")


# PyTorch loads in the order of the keys, so the servers come before or after the model.
@pytest.mark.parametrize(
    ("dense", "key", "save"),
    [
        ("servers", "a", dcp.save),
        ("servers", "z", dcp.async_save),
        ("behind", "z", dcp.save),
        ("beside", "a", dcp.save),
    ],
)
def test_a_resumed_run_equals_one_that_was_not_stopped(tmp_path, dense, key, save):
    with fresh_servers(tmp_path) as ps:
        expected = scores(run_dcp(ps, tmp_path / "dcp", dense, resume=False, key=key, save=save))
        assert scores(run_dcp(ps, tmp_path / "dcp", dense, resume=True, key=key)) == expected
    with fresh_servers(tmp_path) as ps:
        assert scores(run_dcp(ps, tmp_path / "dcp", dense, resume=True, key=key)) == expected
        assert len(ps.checkpoints()) == 1


def test_keep_removes_old_checkpoints_only_in_a_save(tmp_path):
    with fresh_servers(tmp_path) as ps:
        model, optimizers, schedulers = build(ps)
        ember = emberps.torch.Checkpoints(ps, keep=2, incremental=True)
        state, expected = {"model": model, "optimizer": optimizers[0], "ember": ember}, []
        for step in range(3):
            train(model, optimizers, schedulers)
            dcp.save(state, checkpoint_id=tmp_path / str(step))
            expected.append(scores(model))
        assert len(ps.checkpoints()) == 2
        with pytest.raises(emberps.NotFoundError, match="no checkpoint"):
            dcp.load(state, checkpoint_id=tmp_path / "0")

        # The load that failed had already written to the dense parameters.
        with pytest.warns(UserWarning, match="was lost"):
            by_hand = {"model": model.state_dict(), "ember": ember.state_dict()}
        dcp.load(by_hand, checkpoint_id=tmp_path / "1")
        model.load_state_dict(by_hand["model"])
        ember.load_state_dict(by_hand["ember"])
        assert scores(model) == expected[1]
        with pytest.raises(emberps.InvalidArgumentError, match="at least 2"):
            emberps.torch.Checkpoints(ps, keep=1)
