"""Predictor, on the state that emberps.torch.save stores."""

import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import emberps
import emberps.torch
import pytest
import torch
from emberps.torch import Predictor, convert, save, to_plain
from torch import nn

from whole_model import IDS, Model, build, scores, train

pytestmark = pytest.mark.filterwarnings("error:Ember")

COPIES = ["fp32", "fp16", "bf16", "int8"]


@pytest.fixture(scope="module", params=["servers", "beside"])
def saved(request, tmp_path_factory):
    """The servers' flags, and the scores of each checkpoint. "plain" is a later one of ps.save."""
    flags, expected = {"checkpoint_dir": tmp_path_factory.mktemp("checkpoints"), "cache_mb": 16}, {}
    with emberps.LocalCluster(2, **flags) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizers, schedulers = build(ps, request.param)
        for name in ["1", "2", *COPIES]:
            train(model, optimizers, schedulers, steps=2)
            save(ps, name, model, optimizers, serving_copy=name if name in COPIES else None)
            expected[name] = scores(model)
        train(model, optimizers, schedulers)
        ps.save("plain")
    return flags, expected


def predictor_of(reader, **options):
    return Predictor(convert(Model(seed=1), reader), **options)


def test_each_checkpoint_and_serving_copy_gives_its_trained_scores(saved):
    flags, expected = saved
    with emberps.LocalCluster(3, serve="1", **flags) as cluster:
        reader = emberps.connect(cluster.servers, read_only=True)
        predictor = predictor_of(reader)
        for name in expected:
            reader.serve(name)
            assert predictor(IDS).tolist() == pytest.approx(expected[name], abs=0.05 if name in COPIES[1:] else 0)
        reader.serve("plain")
        with pytest.warns(UserWarning, match=r"frozen\.weight.* at the save of 'int8', but the servers may hold"):
            predictor(IDS)


def test_the_served_folder_may_be_removed(saved, tmp_path):
    flags, expected = saved
    shutil.copytree(flags["checkpoint_dir"] / "2", tmp_path / "2")
    with emberps.LocalCluster(serve="2", checkpoint_dir=tmp_path, cache_mb=16) as cluster:
        shutil.rmtree(tmp_path / "2")
        assert predictor_of(emberps.connect(cluster.servers, read_only=True))(IDS).tolist() == expected["2"]


def test_no_call_mixes_the_state_of_two_checkpoints(saved):
    flags, expected = saved
    with emberps.LocalCluster(2, serve="1", **flags) as cluster:
        reader, switcher = (emberps.connect(cluster.servers, read_only=True) for _ in range(2))
        predictor, done = predictor_of(reader), threading.Event()

        def predict_until_done():
            while not done.is_set():
                assert predictor(IDS).tolist() in (expected["1"], expected["2"])

        with ThreadPoolExecutor(2) as threads:
            readers = [threads.submit(predict_until_done) for _ in range(2)]
            try:
                for name in "212121":
                    switcher.serve(name)
                    assert predictor(IDS).tolist() == expected[name]
            finally:
                done.set()
        for each in readers:
            each.result()


def test_a_refresh_during_a_call_has_the_call_repeated(ps):
    class Sum(nn.Module):
        def __init__(self, value):
            super().__init__()
            self.register_buffer("value", torch.tensor(value))

        def forward(self, between):
            first = self.value.item()
            while between:
                between.pop()()
            return first, self.value.item()

    save(ps, "sum", Sum(1), overwrite=True)
    predictor = Predictor(Sum(0), ps=ps)
    assert predictor([]) == (1, 1)
    save(ps, "sum", Sum(2), overwrite=True)
    assert predictor([]) == (1, 1)
    assert predictor([predictor.refresh]) == (2, 2)


@pytest.mark.parametrize("dense", ["servers", "beside"])
def test_training_servers_and_followers_have_the_last_save(dense):
    with emberps.LocalCluster(cache_mb=16) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizers, schedulers = build(ps, dense)
        train(model, optimizers, schedulers)
        save(ps, "trained", model, optimizers)
        with emberps.LocalCluster(follow=cluster.servers[0], cache_mb=16) as follower:
            for servers in (cluster.servers, follower.servers):
                with emberps.connect(servers, read_only=True) as reader:
                    assert predictor_of(reader)(IDS).tolist() == scores(model)
        # The model that is being trained keeps its own state, which is newer.
        train(model, optimizers, schedulers)
        expected = scores(model)
        assert Predictor(model)(IDS).tolist() == expected


def test_what_the_servers_lack_is_named(servers, ps):
    train(*build(ps))
    with emberps.connect(servers, read_only=True) as reader:
        with pytest.warns(UserWarning, match=r"no values for 'floor', 'frozen\.weight.*running_mean.*torch\.save"):
            predictor_of(reader)(IDS)
        ps.drop("layers.2.bias")
        with pytest.raises(emberps.NotFoundError, match=r"layers\.2\.bias.*torch\.save"):
            predictor_of(reader)(IDS)


def test_saved_state_of_another_shape_is_refused(servers, ps):
    save(ps, "shape", build(ps, "beside")[0], overwrite=True)
    with emberps.connect(servers, read_only=True) as reader, pytest.raises(ValueError, match="has shape"):
        Predictor(convert(Model(hidden=5), reader))(IDS)


def test_a_model_that_outlives_its_optimizer_is_not_set_back_to_its_last_save(ps):
    model, optimizers, schedulers = build(ps, "behind")
    save(ps, "early", model, optimizers, overwrite=True)
    train(model, optimizers, schedulers)
    del optimizers, schedulers
    gc.collect()
    expected = scores(model)
    assert Predictor(model)(IDS).tolist() == expected


def test_a_later_checkpoint_that_holds_no_model_warns(tmp_path):
    flags = {"checkpoint_dir": tmp_path, "cache_mb": 16}
    with emberps.LocalCluster(**flags) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizers, schedulers = build(ps, "behind")
        save(ps, "early", model, optimizers)
        train(model, optimizers, schedulers)
        later = emberps.torch.Checkpoints(ps).state_dict()["checkpoint"]
    with emberps.LocalCluster(serve=later, **flags) as cluster, pytest.warns(UserWarning, match="save of 'early'"):
        predictor_of(emberps.connect(cluster.servers, read_only=True))(IDS)


def test_a_parameter_with_no_values_needs_no_table(ps):
    model = nn.Identity()
    model.where = nn.Parameter(torch.empty(0))
    assert Predictor(model, ps=ps)(3) == 3


def test_models_that_were_saved_together_are_served_apart(servers, ps):
    models = nn.ModuleList(convert(Model(seed), ps, prefix=f"{seed}.") for seed in (3, 4))
    models[1](IDS)
    save(ps, "both", models, overwrite=True)
    with emberps.connect(servers, read_only=True) as reader:
        assert Predictor(convert(Model(), reader, prefix="4."))(IDS).tolist() == scores(models[1])


@pytest.mark.parametrize("dense", ["servers", "behind"])
def test_to_plain_warns_until_a_readers_model_has_been_loaded(servers, ps, dense):
    model, optimizers, schedulers = build(ps, dense)
    train(model, optimizers, schedulers)
    save(ps, "trained", model, optimizers, overwrite=True)
    with emberps.connect(servers, read_only=True) as reader:
        with pytest.warns(UserWarning, match=r"layers\.2\.weight.*refresh"):
            to_plain(convert(Model(), reader))
        Predictor(served := convert(Model(seed=1), reader)).refresh()
        assert scores(to_plain(served)) == scores(model)
