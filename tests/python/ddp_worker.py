"""A worker that keeps its dense parameters in DistributedDataParallel, and compares itself with one plain process."""

import copy

import emberps
import emberps.torch
import torch
from torch import nn

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
plain = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 1))
with emberps.connect(mode="sync") as ps:
    model = nn.parallel.DistributedDataParallel(emberps.torch.convert(copy.deepcopy(plain), ps, emberps.SGD(lr=0.1)))
    ours = [torch.optim.SGD(model.parameters(), lr=0.1), emberps.torch.Optimizer(ps, model)]
    theirs = [torch.optim.SGD(plain.parameters(), lr=0.1)]
    for ids in torch.randint(10, (5, 8)):
        for each, optimizers, share in [(model, ours, ids[ps.rank :: ps.world_size]), (plain, theirs, ids)]:
            each.zero_grad()
            each(share).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
    torch.testing.assert_close(model.module(torch.arange(10)), plain(torch.arange(10)))
    print(f"matches {ps.world_size}\n", end="")
torch.distributed.destroy_process_group()
