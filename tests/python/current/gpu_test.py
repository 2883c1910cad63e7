"""A converted model on a GPU."""

import json
import re

import emberps
import emberps.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torch_support import LR, assert_same_training, assert_same_weights, optimizers, train, twins

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("error:Ember"),
]


def batches(count, size=64):
    return list(torch.randint(10, (count, size, 3), generator=torch.Generator().manual_seed(1)).cuda())


def mixed(m, ids):
    first = torch.cat([m.a(ids[:, 0]).unsqueeze(1), m.b(ids.int()), m.bag(ids)[:, None]], 1)
    return m.head(first.mean(1) * m.a(ids[:, 0]))


def on_gpu(ps, forward=mixed):
    return [each.cuda() for each in twins(ps, forward)]


def test_it_trains_and_evaluates_as_pytorch_does(ps):
    model, plain = on_gpu(ps)
    assert_same_training(ps, model, plain, batches(5))
    with torch.no_grad():
        assert_close(model.eval()(*batches(1)), plain.eval()(*batches(1)))
    assert {each.device.type for each in model.parameters()} == {"cuda"}


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_it_compiles_whole(ps, mode):
    torch.compiler.reset()
    model, plain = on_gpu(ps)
    ours, theirs = optimizers(ps, model, plain)
    train(torch.compile(model, fullgraph=True, mode=mode), ours, batches(5))
    train(plain, theirs, batches(5))
    assert_same_weights(model, plain)


@pytest.mark.parametrize("local", [False, True])
def test_mixed_precision_with_scaling_accumulating_and_clipping(ps, local):
    model, plain = on_gpu(ps)
    dense = torch.optim.SGD(model.head.parameters(), lr=LR) if local else emberps.SGD(lr=LR)
    ours, theirs = emberps.torch.Optimizer(ps, model, dense=dense), torch.optim.SGD(plain.parameters(), lr=LR)
    for each, optimizer in ((model, ours), (plain, theirs)):
        scaler = torch.amp.GradScaler(init_scale=256)
        for factor in (1, 1e30, 1):
            optimizer.zero_grad()
            for ids in batches(2):
                with torch.autocast("cuda", torch.float16):
                    loss = each(ids).float().square().mean() * factor
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(each.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 128
    assert_same_weights(model, plain)


def test_only_distinct_rows_cross_the_bus_once_each_way(ps, tmp_path):
    model = emberps.torch.convert(nn.ModuleList(nn.Embedding(10, 256) for _ in range(8)), ps)
    model = nn.Sequential(Joined(model), nn.Linear(8 * 256, 1)).cuda()
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.SGD())
    ids = torch.randint(10, (4096,), device="cuda")
    train(model, optimizer, [ids] * 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        train(model, optimizer, [ids])
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    copies = [(each["name"], each["args"]["bytes"]) for each in events if re.match("Memcpy (HtoD|DtoH)", each["name"])]
    rows, dense, indices = 8 * 10 * 256 * 4, (8 * 256 + 1) * 4, 8 * 4096 * 8
    # Reading a flag or a count is no copy of rows.
    assert [each for each in copies if each[1] > 64] == [
        ("Memcpy DtoH (Device -> Pinned)", indices),
        ("Memcpy HtoD (Pinned -> Device)", rows),
        ("Memcpy HtoD (Pinned -> Device)", indices),
        ("Memcpy DtoH (Device -> Pinned)", rows + dense),
        ("Memcpy HtoD (Pinned -> Device)", dense),
    ]


class Joined(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, ids):
        return torch.cat([table(ids) for table in self.tables], 1)


def test_a_whole_model_is_saved_loaded_served_and_made_plain():
    with emberps.LocalCluster(cache_mb=16) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, plain = on_gpu(ps)
        ours, theirs = optimizers(ps, model, plain)
        train(model, ours, batches(2)), train(plain, theirs, batches(2))
        emberps.torch.save(ps, "two", model, ours)
        train(model, ours, batches(2))
        emberps.torch.load(ps, "two", model, ours)
        assert_same_weights(model, plain)
        with emberps.connect(cluster.servers, read_only=True) as reader:
            assert_close(emberps.torch.Predictor(on_gpu(reader)[0])(*batches(1)), plain(*batches(1)))
        assert_close(emberps.torch.to_plain(model).state_dict(), plain.state_dict())
