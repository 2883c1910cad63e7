"""Resuming and testing through Lightning."""

import contextlib
import shutil

import emberps
import emberps.torch
import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from framework_runs import fit, loader, make_module, make_trainer

from support import run_script, run_workers
from whole_model import IDS, scores

pytestmark = pytest.mark.filterwarnings("error:Ember")


@contextlib.contextmanager
def fresh_servers(folder):
    with emberps.LocalCluster(2, checkpoint_dir=folder / "ember", cache_mb=16) as cluster:
        yield emberps.connect(cluster.servers, mode="sync")


@pytest.mark.parametrize(("dense", "package"), [("servers", pl), ("behind", pl), ("servers", pytorch_lightning)])
def test_a_resumed_run_equals_one_that_was_not_stopped(tmp_path, dense, package):
    def run(ps, **options):
        return scores(fit(ps, tmp_path / "files", dense, package=package, **options)[1].model)

    with fresh_servers(tmp_path) as ps:
        expected = run(ps)
        assert run(ps, resume=tmp_path / "files/epoch=0.ckpt") == expected
    with fresh_servers(tmp_path) as ps:
        assert run(ps, resume=tmp_path / "files/epoch=1.ckpt") == expected


def test_a_run_goes_on_from_the_end_of_validation(ps, tmp_path):
    def run(**options):
        return scores(fit(ps, tmp_path, "behind", check_val_every_n_epoch=2, **options)[1].model)

    assert run() == run(resume=tmp_path / "epoch=1.ckpt")


def test_workers_that_choose_different_epochs_are_refused(servers, tmp_path):
    def work(ps):
        module = make_module(pl, ps, "servers")
        module.losses = [(3, 1, 2), (3, 4, 1)][ps.rank]
        with pytest.raises(emberps.Error, match=["failed on rank 1", "different epochs"][ps.rank]):
            make_trainer(pl, ps, tmp_path / str(ps.rank), {"monitor": "loss"}).fit(module, loader(), loader())

    run_workers(servers, work)


def test_dropout_goes_on_from_the_middle_of_an_epoch(ps, tmp_path):
    def run(resume):
        module = make_module(pl, ps, "servers")
        saving = {"filename": "{step}", "every_n_train_steps": 2, "save_top_k": -1}
        trainer = make_trainer(pl, ps, tmp_path, saving, max_epochs=1, limit_val_batches=0)
        # Lightning starts a loader again from its beginning, so all batches are the same.
        trainer.fit(module, torch.utils.data.DataLoader([IDS] * 5, batch_size=None), ckpt_path=resume)
        return scores(module.model)

    assert run(None) == run(tmp_path / "step=2.ckpt")


@pytest.mark.parametrize("saving", [{"save_last": True}, {"save_last": "link"}, {"save_weights_only": True}])
def test_the_best_outlives_later_checkpoints_whose_number_is_bounded(tmp_path, saving):
    with fresh_servers(tmp_path) as ps:
        expected = scores(fit(ps, tmp_path / "short", "servers", saving={"save_top_k": 0}, max_epochs=2)[1].model)
    with fresh_servers(tmp_path) as ps:
        saving = {"monitor": "loss", "save_top_k": 2, **saving}
        trainer, module = fit(ps, tmp_path / "files", "servers", saving=saving, max_epochs=6, incremental=True)
        files = [each for each in (tmp_path / "files").iterdir() if not each.is_symlink()]
        assert len(ps.checkpoints()) <= len(files) + 1
        for path in [*files, "best"]:
            trainer.test(module, loader(), ckpt_path=path, verbose=False)
        assert scores(module.model) == expected
        with emberps.connect(ps._servers, read_only=True) as reader:
            served = make_module(pl, reader, "servers", seed=1)
            served.forward = served.model.forward
            assert emberps.torch.Predictor(served)(IDS).tolist() == expected


def test_resuming_again_and_again_leaves_no_more_checkpoints(tmp_path):
    last, saving = tmp_path / "files/last.ckpt", {"save_last": True, "save_top_k": 1, "filename": "only"}
    with fresh_servers(tmp_path) as ps:
        counts = []
        for epochs in range(1, 5):
            resume = last if last.exists() else None
            fit(ps, last.parent, "servers", saving=saving, resume=resume, max_epochs=epochs)
            counts.append(len(ps.checkpoints()))
        assert counts[1:] == [counts[1]] * 3


def test_a_moved_file_keeps_its_rows_and_a_stale_copy_is_refused(tmp_path):
    class Meddler(pl.Callback):
        def on_train_epoch_start(self, trainer, _):
            if trainer.current_epoch == 1:
                shutil.move(tmp_path / "files/epoch=0.ckpt", tmp_path / "moved.ckpt")
            if trainer.current_epoch == 2:
                shutil.copy(tmp_path / "files/epoch=1.ckpt", tmp_path / "copied.ckpt")

    with fresh_servers(tmp_path) as ps:
        module = make_module(pl, ps, "servers")
        trainer = make_trainer(pl, ps, tmp_path / "files", {}, max_epochs=5)
        trainer.callbacks.insert(0, Meddler())
        trainer.fit(module, loader(), loader())
        trainer.test(module, loader(), ckpt_path=tmp_path / "moved.ckpt", verbose=False)
        with pytest.raises(emberps.FailedPreconditionError, match="has been overwritten"):
            trainer.test(module, loader(), ckpt_path=tmp_path / "copied.ckpt", verbose=False)


def test_the_search_for_a_rate_leaves_the_rows_as_they_were(ps, tmp_path):
    module = make_module(pl, ps, "behind")
    before = scores(module.model)
    trainer = make_trainer(pl, ps, tmp_path, {}, default_root_dir=tmp_path)
    pl.tuner.Tuner(trainer).lr_find(module.train(), loader(), num_training=15, update_attr=False)
    assert scores(module.model) == before


def test_one_worker_saves_on_an_exception(ps, tmp_path):
    module = make_module(pl, ps, "servers")
    module.fail_at = 3
    trainer = make_trainer(pl, ps, tmp_path, {"save_on_exception": True})
    with pytest.raises(KeyError, match="planted"):
        trainer.fit(module, loader(), loader())
    expected = scores(module.model)
    module.fail_at = None
    with pytest.warns(UserWarning, match="goes on from the state"):
        make_trainer(pl, ps, tmp_path / "later", {}, max_epochs=1).fit(module.train(), loader(), loader())
    assert scores(module.model) != expected
    trainer.test(module, loader(), ckpt_path=tmp_path / "epoch=0.ckpt", verbose=False)
    assert scores(module.model) == expected


def test_one_of_several_workers_does_not_wait_for_the_others_on_an_exception(servers, tmp_path):
    def work(ps):
        if ps.rank == 0:
            module = make_module(pl, ps, "behind")
            module.fail_at = 0
            trainer = make_trainer(pl, ps, tmp_path, {})
            trainer.callbacks.append(pl.callbacks.OnExceptionCheckpoint(tmp_path))
            with pytest.raises(KeyError, match="planted"), pytest.warns(UserWarning, match="needs every worker"):
                trainer.fit(module, loader(), loader())
        # A save would have met this call, and made it fail.
        return ps.sum([1, 1, 1]).tolist()

    assert run_workers(servers, work) == [[2, 2, 2]] * 2
    assert not list(tmp_path.glob("*.ckpt"))


def test_a_file_without_the_servers_checkpoint_warns(ps, tmp_path):
    trainer, module = fit(ps, tmp_path, "servers", max_epochs=2)
    checkpoint = torch.load(tmp_path / "epoch=0.ckpt")
    del checkpoint["callbacks"]["emberps.Checkpoints"]
    torch.save(checkpoint, tmp_path / "bare.ckpt")
    with pytest.warns(UserWarning, match="holds no rows"):
        trainer.test(module, loader(), ckpt_path=tmp_path / "bare.ckpt", verbose=False)


def test_only_its_own_module_imports_lightning():
    assert run_script("import sys, emberps.torch; print([m for m in sys.modules if 'lightning' in m])") == "[]\n"
