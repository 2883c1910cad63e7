"""The optimizer under the parts of PyTorch that version 1.13 lacks."""

import contextlib
import copy

import emberps
import emberps.torch
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.testing import assert_close

from support import run_workers

pytestmark = pytest.mark.filterwarnings("error:Ember")

IDS = torch.arange(6)
DENSE = {
    "servers": lambda model: emberps.Adam(lr=0.1),
    "adam": lambda model: torch.optim.Adam(model.parameters(), lr=0.1),
    "sgd": lambda model: torch.optim.SGD(model.parameters(), lr=0.1),
}


def plain_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(6, 3), nn.Linear(3, 1))


def train(model, optimizer):
    optimizer.zero_grad()
    model(IDS).square().mean().backward()
    optimizer.step()


@pytest.mark.parametrize("dense", DENSE)
@pytest.mark.parametrize("flatten", [False, True])
def test_a_distributed_checkpoint_takes_no_step_on_the_servers(ps, tmp_path, dense, flatten):
    options = StateDictOptions(flatten_optimizer_state_dict=flatten)
    model = emberps.torch.convert(plain_model(), ps, emberps.SGD(lr=0.1))
    first = emberps.torch.Optimizer(ps, model, dense=DENSE[dense](model))
    for _ in range(3):
        train(model, first)
    first.zero_grad()
    first.param_groups[0]["lr"] = 0.25
    dcp.save(get_optimizer_state_dict(model, first, options=options), checkpoint_id=tmp_path)

    second = emberps.torch.Optimizer(ps, model, dense=DENSE[dense](model))
    dcp.load(state := get_optimizer_state_dict(model, second, options=options), checkpoint_id=tmp_path)
    set_optimizer_state_dict(model, second, state, options=options)
    assert (ps.stats().batches, model[0].table.lr) == (3, 0.1)
    # Some releases load an empty entry for a parameter that has no state.
    assert_close(*({key: its for key, its in each.state_dict()["state"].items() if its} for each in (second, first)))
    train(model, second)
    assert model[0].table.lr == 0.25


def test_a_warm_up_from_rate_zero_takes_its_first_step(ps):
    plain = plain_model()
    model = emberps.torch.convert(copy.deepcopy(plain), ps, emberps.Adam(lr=0.1))
    ours = emberps.torch.Optimizer(ps, model, dense=DENSE["adam"](model))
    for each, optimizer in [(model, ours), (plain, DENSE["adam"](plain))]:
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 3)
        for _ in range(4):
            train(each, optimizer)
            scheduler.step()
    assert_close(model(IDS), plain(IDS))


@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_grad_scaler_reaches_a_local_optimizer(ps, unscale_first):
    plain = plain_model()
    model = emberps.torch.convert(copy.deepcopy(plain), ps, emberps.SGD(lr=0.1))
    ours = emberps.torch.Optimizer(ps, model, dense=DENSE["sgd"](model))
    for each, optimizer in [(model, ours), (plain, DENSE["sgd"](plain))]:
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1, 1e38, 1):
            optimizer.zero_grad()
            scaler.scale(factor * each(IDS).square().mean()).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
    assert_close(model(IDS), plain(IDS))


def test_a_compiled_model_accumulates_before_its_first_step(ps):
    plain = plain_model()
    model = emberps.torch.convert(copy.deepcopy(plain), ps, emberps.SGD(lr=0.1))
    ours = emberps.torch.Optimizer(ps, model, dense=emberps.SGD(lr=0.1))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for each, optimizer in [(compiled, ours), (plain, DENSE["sgd"](plain))]:
        for _ in range(2):
            each(IDS).sum().backward()
        optimizer.step()
    assert_close(model(IDS), plain(IDS))


@pytest.mark.parametrize("kind", [torch.optim.Adafactor, torch.optim.Muon])
def test_an_optimizer_that_divides_by_a_size_steps_after_embers(ps, kind):
    model = emberps.torch.convert(plain_model(), ps)
    dense = kind([each for each in model.parameters() if each.dim() == 2])
    before = model[1].weight.clone()
    train(model, emberps.torch.Optimizer(ps, model))
    dense.step()
    assert not torch.equal(model[1].weight, before)


def test_compiled_and_checkpointed_parts_keep_their_names(ps):
    model = emberps.torch.convert(plain_model(), ps)
    model[1] = checkpoint_wrapper(torch.compile(model[1], backend="eager"))
    emberps.torch.Optimizer(ps, torch.compile(model, backend="eager"), dense=emberps.SGD())
    assert [table.name for table in ps.tables()] == ["0", "1.bias", "1.weight"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_replicas_are_warned_of_unless_ddp_holds_them(servers, tmp_path, monkeypatch, wrapped):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        models = [nn.Linear(2, 1) for _ in range(2)]
        _wrappers = [nn.parallel.DistributedDataParallel(model) for model in models if wrapped]

        def work(ps):
            emberps.torch.Optimizer(ps, models[ps.rank], dense=DENSE["sgd"](models[ps.rank])).step()
            return ps.stats().batches

        with contextlib.nullcontext() if wrapped else pytest.warns(UserWarning, match="drift apart"):
            assert run_workers(servers, work) == [1, 1]
    finally:
        torch.distributed.destroy_process_group()
