import copy
from unittest.mock import Mock

import emberps
import emberps.torch
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from support import run_workers

SGD = emberps.SGD(lr=1)


def rows_of(module, count):
    return torch.from_numpy(module.table.lookup(range(count)))


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)])
def test_a_bag_matches_pytorch(ps, mode, weighted, padding_idx):
    torch.manual_seed(0)
    plain = nn.EmbeddingBag(6, 3, mode=mode, padding_idx=padding_idx)
    ours = emberps.torch.convert(copy.deepcopy(plain), ps, SGD)
    # The second bag is empty, and the third all padding.
    ids, offsets = torch.tensor([1, 2, 1, 2, 5, 0], dtype=torch.int32), torch.tensor([0, 3, 3, 4], dtype=torch.int32)
    results = []
    for bag, optimizer in [(ours, emberps.torch.Optimizer(ps, ours)), (plain, torch.optim.SGD([plain.weight], lr=1))]:
        weights = torch.linspace(1, 2, 6, requires_grad=True)
        output = bag(ids, offsets, weights if weighted else None)
        output.square().sum().backward()
        optimizer.step()
        results.append([output, weights.grad])
    assert_close(*results)
    assert_close(rows_of(ours, 6), plain.weight)


def test_padding_reads_as_zeros_and_is_never_stored(ps):
    users = emberps.torch.Embedding(ps, "users", 2, padding_idx=-1)
    optimizer = emberps.torch.Optimizer(ps, users)
    output = users(torch.tensor([[-1, 7], [-1, -1]]))
    assert output.any(dim=2).tolist() == [[False, True], [False, False]]
    (output.sum() + users([-1]).sum() + users([]).sum()).backward()
    optimizer.step()
    assert len(users.table) == 1


def test_eval_looks_up_and_changes_nothing(ps):
    users = emberps.torch.Embedding(ps, "users", 2)
    users.table.assign(["ann"], [[1, 2]])
    assert users(["bob"]).all()
    output = users.eval().double()(["ann", "bob"])
    assert_close(output, torch.tensor([[1, 2], [0, 0]], dtype=torch.float64))
    assert not output.requires_grad
    with pytest.raises(ValueError, match="float"):
        users(torch.tensor([1.0]))


def test_a_collection_makes_one_pull(ps):
    tables = emberps.torch.EmbeddingCollection(
        {"user": emberps.torch.Embedding(ps, "users", 2), "tags": emberps.torch.EmbeddingBag(ps, "tags", 3)}
    )
    features = {"user": torch.arange(40), "tags": (torch.arange(40), torch.tensor([0, 9]))}
    ps.pull = Mock(wraps=ps.pull)
    outputs = tables(features)
    assert ps.pull.call_count == 1
    assert_close(outputs, {"user": tables["user"](features["user"]), "tags": tables["tags"](*features["tags"])})

    ps.pull = Mock(wraps=ps.pull)
    tables.prefetch(features)
    assert_close(tables(features), outputs)
    assert ps.pull.call_count == 1
    with pytest.raises(ValueError, match="age"):
        tables({"age": [1]})


@pytest.mark.parametrize(("steps", "seen"), [(0, 0), (1, 0), (2, -2)])
def test_prefetched_rows_miss_at_most_one_step(ps, steps, seen):
    users = emberps.torch.Embedding(ps, "users", 1, SGD, emberps.Zeros())
    optimizer = emberps.torch.Optimizer(ps, users)
    users.prefetch([1, 2])
    for _ in range(steps):
        users([1]).sum().backward()
        optimizer.step()
    assert users([1, 2])[0].item() == seen
    assert users([1, 2])[0].item() == -steps


def filled(value):
    model = nn.Linear(5000, 1)
    for parameter in model.parameters():
        nn.init.constant_(parameter, value)
    return model


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_a_broadcast_gives_everyone_the_roots_values_once(servers, optimizer_first):
    def work(ps):
        model = filled(1 + ps.rank)
        optimizer = emberps.torch.Optimizer(ps, model, dense=SGD) if optimizer_first else None
        emberps.torch.broadcast_parameters(model, root_rank=1, ps=ps)
        assert_close(model.state_dict(), filled(2).state_dict())
        (optimizer or emberps.torch.Optimizer(ps, model, dense=SGD)).step()
        assert_close(model.state_dict(), filled(2).state_dict())
        model.bias.data.fill_(ps.rank)
        emberps.torch.broadcast_parameters(model, root_rank=1, ps=ps)
        return model.bias.item()

    assert run_workers(servers, work) == [0, 1]


def test_the_first_step_takes_what_rank_0_has_loaded_since(servers):
    def work(ps):
        model = filled(1)
        optimizer = emberps.torch.Optimizer(ps, model, dense=SGD)
        model.load_state_dict(filled(7 + ps.rank).state_dict())
        ps.barrier()
        optimizer.step()
        return model.bias.item()

    assert run_workers(servers, work) == [7, 7]


def small_model(ps):
    return nn.Sequential(emberps.torch.Embedding(ps, "users", 2), nn.Linear(2, 3), nn.BatchNorm1d(3))


def small_plain():
    return nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 3), nn.BatchNorm1d(3))


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_a_warm_start_overwrites_an_earlier_job(servers, tmp_path, optimizer_first):
    with emberps.connect(servers) as ps:
        earlier = small_model(ps)
        emberps.torch.Optimizer(ps, earlier, dense=SGD)
        earlier[0].table.assign([1], [[9, 9]])
    plain, ids = small_plain(), torch.arange(4)
    plain(ids)
    save_file(plain.eval().state_dict(), tmp_path / "model.safetensors")

    def work(ps):
        model = small_model(ps)
        optimizer = emberps.torch.Optimizer(ps, model, dense=SGD) if optimizer_first else None
        assert emberps.torch.warm_start(model, tmp_path / "model.safetensors") == []
        (optimizer or emberps.torch.Optimizer(ps, model, dense=SGD)).step()
        assert_close(model.eval()(ids), plain(ids))

    run_workers(servers, work)


def test_a_warm_start_checks_first_and_logs_what_is_missing(ps, caplog):
    model = small_model(ps)
    with pytest.raises(ValueError, match=r"1\.weight has shape \(2, 3\) in the source, but \(3, 2\)"):
        emberps.torch.warm_start(model, {"0.weight": torch.ones(4, 2), "1.weight": torch.ones(2, 3)})
    with pytest.raises(ValueError, match=r"0\.weight has shape \(4, 5\) in the source, but \(any, 2\)"):
        emberps.torch.warm_start(model, {"0.weight": torch.ones(4, 5), "1.bias": torch.ones(3)})
    assert len(model[0].table) == 0
    assert model[1].bias.max() < 1
    assert "0.weight" in emberps.torch.warm_start(model, {"1.bias": torch.ones(3)})
    assert "0.weight" in caplog.text
    assert model[1].bias.tolist() == [1, 1, 1]


def test_a_warm_start_that_a_table_refuses_fails_on_every_rank(servers):
    def work(ps):
        model = torch.nn.Sequential(emberps.torch.Embedding(ps, "half", 2, value_type="fp16"))
        with pytest.raises(ValueError, match="rank 0" if ps.rank else "outside the range"):
            emberps.torch.warm_start(model, {"0.weight": torch.full((4, 2), 1e6)})

    run_workers(servers, work)


def test_a_converted_model_resumes_and_serves(servers):
    ids = torch.arange(4)
    with emberps.connect(servers, mode="sync") as ps:
        model = emberps.torch.convert(small_plain(), optimizer=SGD)
        optimizer = emberps.torch.Optimizer(ps, model, dense=SGD)
        model[:2](ids).square().sum().backward()
        optimizer.step()
        trained, rows = model.eval()(ids), rows_of(model[0], 4)
    with emberps.connect(servers, read_only=True) as reader:
        served = emberps.torch.convert(small_plain().eval(), reader)
        emberps.torch.load_parameters(served)
        assert_close(served(ids), trained)
    with emberps.connect(servers) as ps:
        ps.sparse_table("0").remove([3])
        ps.sparse_table("0").assign([2], rows[2:3].zero_().numpy())
        fresh = small_plain()
        rows[3] = fresh[0].weight.detach()[3]
        assert_close(rows_of(emberps.torch.convert(fresh, ps)[0], 4), rows)


def test_convert_keeps_shared_and_frozen_modules(ps):
    shared = nn.Embedding.from_pretrained(torch.ones(3, 2))
    model = emberps.torch.convert(nn.ModuleDict({"a": shared, "b": shared}), ps)
    assert model["a"] is model["b"]
    assert isinstance(model["b"], emberps.torch.Embedding)
    assert not model["a"]([1]).requires_grad


def test_convert_refuses_what_would_change_the_model(ps):
    tied = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    tied[1].weight = tied[0].weight
    padded = nn.Embedding.from_pretrained(torch.ones(3, 2), padding_idx=0)
    for model, cause in [(tied, "tied"), (nn.Embedding(3, 2, max_norm=1), "max_norm"), (padded, "padding")]:
        with pytest.raises(ValueError, match=cause):
            emberps.torch.convert(model, ps)


def test_empty_bags_give_zeros(ps):
    tags = emberps.torch.EmbeddingBag(ps, "tags", 2)
    output = tags(torch.empty(0, dtype=torch.int64), torch.tensor([0, 0]))
    assert output.tolist() == [[0, 0], [0, 0]]
    output.sum().backward()
    nn.utils.clip_grad_norm_(tags.parameters(), 1, norm_type="inf")
    emberps.torch.Optimizer(ps, tags).step()
    assert len(tags.table) == 0


def test_a_dropped_table_fails_only_its_own_model(ps):
    optimizer = emberps.torch.Optimizer(ps, nn.Linear(2, 1), dense=SGD)
    ps.drop("bias")
    ps.barrier()
    with pytest.raises(emberps.NotFoundError, match="bias"):
        optimizer.step()
