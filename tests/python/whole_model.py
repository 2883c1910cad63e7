"""A small model with every kind of state, for the tests of saving, loading and serving."""

import emberps
import emberps.torch
import torch
from torch import nn

IDS = torch.arange(24).view(12, 2) % 20


class Calls(nn.Module):
    """Its output depends on its extra state."""

    count = 0

    def forward(self, values):
        self.count += self.training
        return values + self.count / 100

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


class Model(nn.Module):
    def __init__(self, seed=0, hidden=6):
        super().__init__()
        torch.manual_seed(seed)
        self.ids = nn.Embedding(20, 4)
        self.frozen = nn.Linear(8, hidden).requires_grad_(False)
        self.layers = nn.Sequential(nn.BatchNorm1d(hidden), nn.Dropout(0.3), nn.Linear(hidden, 1), Calls())
        self.register_buffer("floor", torch.tensor([-torch.inf, seed - 50.0], dtype=torch.float64))

    def forward(self, ids):
        return self.layers(self.frozen(self.ids(ids).flatten(1))).squeeze(1).clamp(min=self.floor.max().item())


def build(ps, dense="servers", seed=0, **options):
    """Returns the model, a list of optimizers and a list of schedulers."""
    model = emberps.torch.convert(Model(seed, **options), ps, emberps.Adam(lr=0.05), if_exists="resume")
    if dense == "servers":
        optimizers = [emberps.torch.Optimizer(ps, model, dense=emberps.Adam(lr=0.05))]
    elif dense == "behind":
        optimizers = [emberps.torch.Optimizer(ps, model, dense=torch.optim.AdamW(model.layers.parameters(), lr=0.05))]
    else:
        optimizers = [emberps.torch.Optimizer(ps, model), torch.optim.AdamW(model.layers.parameters(), lr=0.05)]
    return model, optimizers, [torch.optim.lr_scheduler.StepLR(each, 1, gamma=0.8) for each in optimizers]


def train(model, optimizers, schedulers, steps=3):
    """The batches come from the global generator, as dropout's masks do."""
    model.train()
    for _ in range(steps):
        ids = torch.randint(20, (8, 2))
        for optimizer in optimizers:
            optimizer.zero_grad()
        (model(ids) - ids[:, 0] % 2).square().mean().backward()
        for each in (*optimizers, *schedulers):
            each.step()


@torch.no_grad()
def scores(model):
    return model.eval()(IDS).tolist()
