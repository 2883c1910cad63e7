import copy
import pickle

import emberps
import emberps.torch
import pytest
import torch
from emberps.torch import convert, to_plain
from torch import nn
from torch.testing import assert_close

from support import MODES

pytestmark = pytest.mark.filterwarnings("error:Ember")

SGD = emberps.SGD(lr=0.1)
IDS = torch.tensor([[0, 2], [2, 5]])


class Model(nn.Module):
    def __init__(self, device=None):
        super().__init__()
        torch.manual_seed(0)
        self.items = nn.Embedding(8, 3, padding_idx=0, sparse=True, device=device)
        self.history = self.items
        self.tags = nn.EmbeddingBag(6, 3, mode="max", padding_idx=-1, include_last_offset=True, device=device)
        self.fixed = nn.Embedding(8, 3, device=device).requires_grad_(False)
        self.head = nn.Linear(3, 1)

    def forward(self, ids):
        tags = self.tags(ids.flatten(), torch.tensor([0, 2, 4]))
        return self.head(self.items(ids[:, 0]) + self.history(ids[:, 1]) * tags + self.fixed(ids).sum(1))


def train(model, optimizer):
    optimizer.zero_grad()
    model(IDS).tanh().sum().backward()
    optimizer.step()


def trained(ps, model, **arguments):
    optimizer = emberps.torch.Optimizer(ps, convert(model, ps, SGD, **arguments), dense=SGD)
    train(model, optimizer)
    return model, optimizer


def settings(model):
    return [
        (path, type(module), {name: value for name, value in vars(module).items() if not name.startswith("_")})
        for path, module in model.named_modules()
    ], [(name, each.requires_grad, each.dtype) for name, each in model.named_parameters()]


@pytest.mark.parametrize("mode", MODES)
def test_the_result_is_the_model_that_pytorch_would_have_trained(servers, mode):
    plain = Model().double()
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1))
    with emberps.connect(servers, mode=mode) as ps:
        model, _ = trained(ps, Model().double(), prefix="a.")
        model.tags.eval(), plain.tags.eval()
        assert to_plain(model) is model
    assert settings(model) == settings(plain)
    assert model.items is model.history
    assert_close(model.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-6)
    assert b"emberps" not in pickle.dumps(model)
    # The newest PyTorch has no TorchScript.
    captured = torch.jit.script(model) if hasattr(torch.jit, "script") else torch.export.export(model, (IDS,)).module()
    assert_close(captured(IDS), model(IDS))


def test_a_snapshot_leaves_the_original_and_the_random_state_alone(ps):
    model, optimizer = trained(ps, Model())
    expected, random_state = model(IDS).detach(), torch.get_rng_state()
    snapshot = to_plain(copy.deepcopy(model))
    assert torch.equal(torch.get_rng_state(), random_state)
    train(model, optimizer)
    ps.flush()
    assert isinstance(model.items, emberps.torch.Embedding)
    assert (model(IDS) < expected).all()
    assert_close(snapshot(IDS), expected)


def test_the_servers_no_longer_reach_the_result(ps):
    model, optimizer = trained(ps, Model())
    expected = to_plain(model)(IDS).detach()
    ps.dense_table("head.bias").assign([7])
    ps.flush()
    with pytest.raises(emberps.FailedPreconditionError, match="to_plain"):
        train(model, optimizer)
    assert_close(model(IDS), expected)


def test_rows_that_are_not_stored_are_those_that_eval_reads(ps, servers):
    model, _ = trained(ps, Model("meta"))
    ids = torch.arange(8)
    expected = model.eval().items(ids)
    assert expected[1:].all()
    with emberps.connect(servers, read_only=True) as reader, pytest.warns(UserWarning, match="only the rows"):
        assert_close(to_plain(convert(Model("meta"), reader)).items(ids), expected)
    assert_close(to_plain(model).items(ids), expected)


def test_a_lone_embedding_keeps_its_hooks_and_attributes(ps):
    plain = nn.Embedding(8, 3)
    plain.scale = 2
    plain.register_forward_hook(lambda module, _, output: output * module.scale)
    assert_close(to_plain(convert(copy.deepcopy(plain), ps))(IDS), plain(IDS))


def test_modules_of_one_table_share_a_weight(ps):
    model = nn.ModuleList([emberps.torch.Embedding(ps, "words", 3), emberps.torch.EmbeddingBag(ps, "words", 3)])
    model[0].table.assign([1], [[1, 2, 3]])
    model[0].num_embeddings = model[1].num_embeddings = 2
    to_plain(model)
    assert model[0].weight is model[1].weight
    assert model[0].weight.tolist() == [[0, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model: model.fixed.table.assign([8], [[1, 2, 3]]), "id 8.*would lose"),
        (lambda model: model.fixed.table.assign([-1], [[1, 2, 3]]), "id -1.*would lose"),
        (lambda model: setattr(model.fixed, "num_embeddings", None), "set its num_embeddings"),
        (lambda model: setattr(model.fixed, "num_embeddings", 10**14), "GB"),
        (lambda model: setattr(model.fixed, "padding_idx", -1), "padding_idx"),
        (lambda model: setattr(model, "more", emberps.torch.EmbeddingCollection()), "ModuleDict"),
    ],
)
def test_a_refusal_changes_nothing(ps, spoil, cause):
    model, optimizer = trained(ps, Model())
    spoil(model)
    modules, before = list(model.modules()), model(IDS).detach()
    with pytest.raises(emberps.Error, match=cause):
        to_plain(model)
    assert list(model.modules()) == modules
    train(model, optimizer)
    assert (model(IDS) < before).all()
