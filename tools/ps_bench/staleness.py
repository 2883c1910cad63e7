"""Shows a PyTorch job that swings in async mode, with and without max_staleness.

It is a logistic regression on 40 columns of 4 values, so every row is in every batch.
"""

import statistics
import time
from typing import Any

import emberps
import emberps.torch
import torch

COLUMNS = 40
VALUES = 4
BATCH = 1024
STEPS = 400
ROUNDS = 5
VARIANTS: tuple[dict[str, Any], ...] = (
    {},
    {"max_merge_var_num": 8},
    {"max_merge_var_num": 8, "max_staleness": 1},
    {"max_merge_var_num": 8, "max_staleness": 0},
)


def draw(samples: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    hidden = torch.randn(COLUMNS * VALUES, generator=torch.Generator().manual_seed(0)).mul(0.25)
    ids = torch.randint(VALUES, (samples, COLUMNS), generator=generator).add(torch.arange(COLUMNS).mul(VALUES))
    return ids, torch.bernoulli(hidden[ids].sum(1).sigmoid(), generator=generator)


def train(servers: list[str], seed: int, settings: dict[str, Any]) -> tuple[float, float]:
    """The log loss on fresh samples, and the steps per second."""
    generator = torch.Generator().manual_seed(seed)
    loss_of = torch.nn.functional.binary_cross_entropy_with_logits
    with emberps.connect(servers, mode="async", **settings) as ps:
        model = emberps.torch.Embedding(ps, "weights", 1, optimizer=emberps.SGD(lr=0.4), initializer=emberps.Zeros())
        optimizer = emberps.torch.Optimizer(ps, model)
        start = time.monotonic()
        for _ in range(STEPS):
            ids, labels = draw(BATCH, generator)
            optimizer.zero_grad()
            loss_of(model(ids).sum((1, 2)), labels).backward()
            optimizer.step()
        ps.flush()
        rate = STEPS / (time.monotonic() - start)
        ids, labels = draw(50_000, generator)
        loss = loss_of(model.eval()(ids).sum((1, 2)), labels).item()
        ps.drop("weights")
    return loss, rate


def main() -> None:
    torch.set_num_threads(1)
    with emberps.LocalCluster(num_servers=2) as cluster:
        rounds = [[train(cluster.servers, seed, settings) for settings in VARIANTS] for seed in range(ROUNDS)]
    for index, settings in enumerate(VARIANTS):
        losses = [results[index][0] for results in rounds]
        speed = statistics.median(results[index][1] / results[0][1] for results in rounds)
        print(f"{settings}: log loss {min(losses):.3f} to {max(losses):.3f}, at {speed:.2f} of the defaults' speed")


if __name__ == "__main__":
    main()
