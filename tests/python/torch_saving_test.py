"""emberps.torch.save and load."""

import collections
import copy
import pickle
import random
import uuid

import emberps
import emberps.torch
import numpy as np
import pytest
import torch
from emberps.torch import _serialization, _state_tables, load, save
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

from support import run_workers, table_names
from whole_model import Model, build, scores, train

pytestmark = pytest.mark.filterwarnings("error:Ember")


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.mark.parametrize("dense", ["servers", "behind", "beside"])
def test_a_resumed_run_equals_one_that_was_not_stopped(tmp_path, dense):
    options = {"checkpoint_dir": tmp_path, "cache_mb": 16}
    with emberps.LocalCluster(2, **options) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizers, schedulers = build(ps, dense)
        for epoch in range(3):
            train(model, optimizers, schedulers)
            save(ps, f"e{epoch}", model, optimizers, scheduler=schedulers, incremental=True, keep=2, epoch=epoch)
        assert [(each.name, each.incremental) for each in ps.checkpoints()] == [("e1", True), ("e2", True)]
        assert not [table for table in ps.tables() if "emberps" in table.name]
        assert "emberps.torch/training" not in table_names(cluster.servers)
        train(model, optimizers, schedulers)
        expected = scores(model), random.random(), np.random.random()

        assert load(ps, "e1", model, optimizers, scheduler=schedulers) == {"epoch": 1}
        train(model, optimizers, schedulers, steps=6)
        assert (scores(model), random.random(), np.random.random()) == expected
    with emberps.LocalCluster(3, **options) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizers, schedulers = build(ps, dense, seed=1)
        assert load(ps, ps.latest_checkpoint(), model, optimizers, scheduler=schedulers) == {"epoch": 2}
        train(model, optimizers, schedulers)
        assert scores(model) == expected[0]


@pytest.mark.parametrize("settings", [{"mode": "async", "wire_type": "bf16"}, {"mode": "geo"}, {"mode": "half_async"}])
@pytest.mark.parametrize("dense", ["servers", "beside"])
def test_a_model_loads_without_its_optimizer_in_any_mode(servers, name, dense, settings):
    with emberps.connect(servers, **settings) as ps:
        model, optimizers, schedulers = build(ps, dense)
        train(model, optimizers, schedulers)
        save(ps, name, model, optimizers, noise=(noise := torch.rand(5000)))
        expected = scores(model)
        train(model, optimizers, schedulers)
        other = emberps.torch.convert(Model(seed=1), ps, if_exists="resume")
        generator = torch.get_rng_state()
        assert torch.equal(load(ps, name, other)["noise"], noise)
        assert scores(other) == expected
        assert torch.equal(torch.get_rng_state(), generator)


def test_every_dtype_and_plain_data_come_back(ps, name):
    tensors = [torch.tensor([0, 1, 100]).to(each) for each in (torch.bool, torch.int8, torch.bfloat16, torch.complex64)]
    tensors += [torch.tensor([torch.inf, torch.nan]).half(), torch.tensor(2**62 + 1), torch.empty(0, 3)]
    tensors += [torch.rand(3, 4).double().T[1:], torch.rand(4)[::4], torch.eye(3).to_sparse()]
    model, other = nn.Module(), nn.Module()
    for index, tensor in enumerate(tensors):
        model.register_buffer(f"b{index}", tensor)
        other.register_buffer(f"b{index}", torch.zeros_like(tensor))
    extras = {"best": float("inf"), "seen": collections.Counter({(1, "a"): 2}), "auc": np.float32(0.5), "raw": b"\0"}
    save(ps, name, model, array=np.arange(6).reshape(2, 3), **extras)
    loaded = load(ps, name, other)
    assert loaded.pop("array").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert loaded == extras and type(loaded["auc"]) is np.float32
    assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0, equal_nan=True)


def test_tied_and_lazy_parameters_come_back(ps, name):
    def make():
        model = nn.Sequential(nn.LazyLinear(3), nn.Linear(3, 3), nn.Linear(3, 3))
        model[2].weight = model[1].weight
        return model

    model, other, inputs = make(), make(), torch.rand(2, 5)
    expected = model(inputs)
    optimizer = emberps.torch.Optimizer(ps, model[1:], dense=emberps.SGD())
    save(ps, name, model, optimizer)
    load(ps, name, other)
    assert torch.equal(other(inputs), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_that_has_the_prefix_of_its_original_comes_back(ps, name, order):
    model = emberps.torch.convert(Model(), ps, prefix="student.")
    average = copy.deepcopy(model)
    both = nn.ModuleList([model, average][::order])
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.SGD(lr=0.1))
    train(model, [optimizer], [])
    save(ps, name, both, optimizer)
    expected = [copy.deepcopy(each.layers[0].state_dict()) for each in both]
    train(model, [optimizer], [])
    average.layers[0].bias.data.fill_(7)
    load(ps, name, both, optimizer)
    assert_close([each.layers[0].state_dict() for each in both], expected, rtol=0, atol=0)
    train(model, [optimizer], [])


def test_a_dense_part_on_the_meta_device_is_refused(ps, name):
    save(ps, name, nn.Linear(2, 2))
    declared = nn.Linear(2, 2, device="meta")
    for call in (lambda: load(ps, name, declared), emberps.torch.Predictor(declared, ps=ps).refresh):
        with pytest.raises(emberps.FailedPreconditionError, match="meta.*to_empty"):
            call()


def test_state_beyond_the_limit_of_extra(ps, name):
    model = nn.Linear(2000, 1000)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.rand(1, 2000)).sum().backward()
    optimizer.step()
    save(ps, name, model, optimizer)
    other = nn.Linear(2000, 1000)
    load(ps, name, other, other_optimizer := torch.optim.AdamW(other.parameters()))
    assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(other_optimizer.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda each: lr_scheduler.OneCycleLR(each, 0.1, total_steps=10, cycle_momentum=False),
        lambda each: lr_scheduler.LambdaLR(each, lambda step: 1 / (1 + step)),
        lambda each: lr_scheduler.SequentialLR(
            each, [lr_scheduler.LinearLR(each), lr_scheduler.MultiStepLR(each, [2, 3])], [2]
        ),
    ],
)
def test_schedulers_go_on(ps, name, schedule):
    model = emberps.torch.convert(Model(), ps)
    runs = []
    for resumed in (False, True):
        optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.SGD())
        scheduler = schedule(optimizer)
        if resumed:
            load(ps, name, model, optimizer, scheduler=scheduler)
        else:
            train(model, [optimizer], [scheduler])
            save(ps, name, model, optimizer, scheduler=scheduler)
        train(model, [optimizer], [scheduler])
        runs.append((optimizer.param_groups[0]["lr"], scores(model)))
    assert runs[0] == runs[1]


def test_a_checkpoint_that_does_not_fit_changes_nothing(ps, name):
    model, optimizers, schedulers = build(ps, "beside")
    save(ps, name, model, optimizers, scheduler=schedulers)
    train(model, optimizers, schedulers)
    expected = scores(model)

    def refused(cause, other=model, *arguments, **keywords):
        with pytest.raises(emberps.InvalidArgumentError, match=cause):
            load(ps, name, other, *arguments, **keywords)
        assert scores(model) == expected

    refused(r"frozen.weight has shape \[6, 8\]", emberps.torch.convert(Model(hidden=5), ps, if_exists="resume"))
    refused("has state that the model lacks: 'floor'", model.ids)
    larger = copy.deepcopy(model)
    larger.more = nn.Linear(1, 1)
    refused("lacks: 'more.weight', 'more.bias'", larger)
    larger.more = emberps.torch.Embedding(ps, "more", 2)
    refused("tables that .* lacks: 'more'", larger)
    refused("has the optimizers", model, optimizers[::-1])
    refused("another order", model, [optimizers[0], torch.optim.AdamW(list(model.layers.parameters())[::-1])])
    refused("has the schedulers", model, optimizers, scheduler=schedulers[0])
    refused("nn.Module itself", model.state_dict())
    refused("optimizer must be", model, schedulers[0])
    ps.drop("ids")
    with pytest.raises(emberps.InvalidArgumentError, match=r"'ids' has optimizer Adam in .* but SGD"):
        load(ps, name, emberps.torch.convert(Model(), ps, emberps.SGD()))


def test_other_checkpoints_are_refused(ps, name):
    model, optimizers, _ = build(ps)
    with pytest.raises(emberps.NotFoundError, match="no checkpoint"):
        load(ps, None, model)
    ps.save(name, b"my own")
    with pytest.raises(emberps.FailedPreconditionError, match=r"not made by emberps\.torch\.save.*ps\.restore"):
        load(ps, name, model)
    with pytest.raises(emberps.AlreadyExistsError):
        save(ps, name, model, optimizers)
    save(ps, name, model, optimizers, overwrite=True, serving_copy="int8")
    with pytest.raises(emberps.InvalidArgumentError, match="is a serving copy"):
        load(ps, name, model)
    ps.save(name, ps.read_extra(name).replace(b'"version": 1', b'"version": 2'), overwrite=True)
    with pytest.raises(emberps.FailedPreconditionError, match=r"format 2.*upgrade"):
        load(ps, name, model)


def test_reading_calls_nothing_that_the_bytes_name(ps, capsys):
    class Talker:
        def __reduce__(self):
            return print, ("called",)

    _state_tables.ModelTable(ps).write(pickle.dumps(Talker()))
    with pytest.raises(emberps.InvalidArgumentError, match=r"needs builtins\.print"):
        emberps.torch.Predictor(nn.BatchNorm1d(1), ps=ps)(torch.ones(1, 1))
    assert capsys.readouterr().out == ""
    with pytest.raises(emberps.InvalidArgumentError, match=r"cannot save it: it needs builtins\.print"):
        _serialization.dumps(Talker(), "it")


def test_each_rank_gets_its_own_state_back(servers, name):
    def make(ps, number):
        model = nn.Sequential(emberps.torch.Embedding(ps, "ids", 2), nn.BatchNorm1d(2))
        model[1].running_mean.fill_(number)
        return model

    def save_and_load(ps):
        save(ps, name, make(ps, 10 + ps.rank), position=ps.rank)
        return only_load(ps)

    def only_load(ps):
        extras = load(ps, name, model := make(ps, 0))
        return model[1].running_mean[0].item(), extras["position"]

    assert run_workers(servers, save_and_load) == [(10, 0), (11, 1)]
    assert run_workers(servers, only_load, world_size=3) == [(10, 0), (11, 1), (10, 0)]


def test_in_geo_the_servers_dense_values_are_the_ones_that_come_back(servers, name):
    def work(ps):
        model, optimizers, _ = build(ps)
        train(model, optimizers, [])
        save(ps, name, model, optimizers)
        load(ps, name, model, optimizers)
        assert model.layers[2].bias.tolist() == ps.dense_table("layers.2.bias").lookup().tolist()
        ps.barrier()
        train(model, optimizers, [])
        ps.barrier()
        # What Predictor loads is no edit of the user's, so the next step has nothing to warn of.
        emberps.torch.Predictor(model).refresh()
        train(model, optimizers, [], steps=1)

    run_workers(servers, work, mode="geo")


def test_a_save_by_one_of_two_workers_is_not_silent(servers, name):
    def save_on(rank):
        run_workers(servers, lambda ps: (ps.barrier(), ps.rank == rank and save(ps, name, nn.Linear(2, 2))))

    with pytest.raises(emberps.FailedPreconditionError, match="rank 0 has left"):
        save_on(1)
    with pytest.warns(UserWarning, match="only 1 of 2 workers"):
        save_on(0)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_on_one_rank_ends_the_call_on_all(servers, name, failing):
    def work(ps):
        model, errors = nn.Linear(2, 2), []
        for call in (
            lambda: save(ps, name, model, note=object() if ps.rank == failing else None),
            lambda: save(ps, name, model),
            lambda: load(ps, name, nn.Linear(2, 3) if ps.rank == failing else model),
            lambda: load(ps, name, model),
        ):
            try:
                call()
            except emberps.Error as error:
                errors.append(str(error))
        return errors

    errors = run_workers(servers, work)
    assert [each[:22] for each in errors[failing]] == ["cannot save the extras", "weight has shape [2, 2"]
    assert errors[1 - failing] == [
        f"{each} failed on rank {failing}, whose error says why" for each in ("saving", "loading")
    ]
