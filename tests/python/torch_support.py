"""A plain model and its converted twin, whose forward pass each test writes."""

import contextlib
import copy

import emberps
import emberps.torch
import torch
from torch import nn
from torch.testing import assert_close

ROWS = 10
LR = 0.1


class Tables(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a = nn.Embedding(ROWS, 4)
        self.b = nn.Embedding(ROWS, 4, padding_idx=0)
        self.bag = nn.EmbeddingBag(ROWS, 4, mode="sum", padding_idx=2)
        self.head = nn.Linear(4, 1)
        self.compute = forward

    def forward(self, ids):
        return self.compute(self, ids)


def twins(ps, forward, **keywords):
    torch.manual_seed(0)
    plain = Tables(forward)
    return emberps.torch.convert(copy.deepcopy(plain), ps, emberps.SGD(lr=LR), **keywords), plain


def optimizers(ps, model, plain):
    return emberps.torch.Optimizer(ps, model, dense=emberps.SGD(lr=LR)), torch.optim.SGD(plain.parameters(), lr=LR)


def train(model, optimizer, batches):
    outputs = []
    for ids in batches:
        optimizer.zero_grad()
        outputs.append(model(ids))
        outputs[-1].square().mean().backward()
        optimizer.step()
    return outputs


def assert_same_weights(model, plain):
    for name in ("a", "b", "bag"):
        rows = torch.from_numpy(getattr(model, name).table.lookup(range(ROWS)))
        assert_close(rows, getattr(plain, name).weight.float().cpu(), rtol=1e-4, atol=1e-5)
    assert_close(model.head.state_dict(), plain.head.state_dict())


def assert_same_training(ps, model, plain, batches, wrap=lambda model: model):
    ours, theirs = optimizers(ps, model, plain)
    assert_close(train(wrap(model), ours, batches), train(plain, theirs, batches), rtol=1e-4, atol=1e-5)
    assert_same_weights(model, plain)


@contextlib.contextmanager
def round_trips(ps):
    """Yields a function that gives the round trips for rows within the block."""
    counts = [ps.stats().pull_round_trips]
    yield lambda: counts[1] - counts[0]
    counts.append(ps.stats().pull_round_trips)
