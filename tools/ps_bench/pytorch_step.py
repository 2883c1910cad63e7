"""A DeepFM in plain PyTorch beside the same model after `convert`, in alternating rounds, on one thread each.

Prints PyTorch's version and, for each side, the samples per second of every round, as JSON.
"""

import argparse
import contextlib
import cProfile
import itertools
import json
import pstats
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import emberps
import emberps.torch
import torch
from torch import nn

FIELDS = [f"c{index}" for index in range(26)]
ROWS = 100_000
DIM = 16
WARM_UP_STEPS = 5

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]
Step = Callable[[Batch], torch.Tensor]


class DeepFM(nn.Module):
    """It is written as model libraries write it: each part looks its fields up for itself, one at a time."""

    def __init__(self, sparse: bool) -> None:
        super().__init__()
        self.tables = nn.ModuleDict({field: nn.Embedding(ROWS, DIM, sparse=sparse) for field in FIELDS})
        for weight in self.tables.parameters():
            nn.init.normal_(weight, std=0.01)
        width = len(FIELDS) * DIM
        self.linear = nn.Linear(width, 1)
        self.mlp = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1))

    def embed(self, ids: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat([self.tables[field](ids[field]).unsqueeze(1) for field in FIELDS], dim=1)

    def forward(self, ids: dict[str, torch.Tensor]) -> torch.Tensor:
        deep, factors = self.embed(ids), self.embed(ids)
        pairs = 0.5 * (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True)
        return (self.linear(factors.flatten(1)) + pairs + self.mlp(deep.flatten(1))).squeeze(1)


def draw_batches(count: int, size: int, device: str, seed: int) -> list[Batch]:
    """The ids follow Zipf's law: id k is drawn with a probability close to 1 / ((k + 1) ln ROWS)."""
    random = torch.Generator().manual_seed(seed)
    ids = (ROWS ** torch.rand(count, len(FIELDS), size, generator=random)).long().sub(1).to(device)
    labels = torch.rand(count, size, generator=random).lt(0.25).float().to(device)
    return [(dict(zip(FIELDS, ids[index], strict=True)), labels[index]) for index in range(count)]


def make_step(side: str, infer: bool, device: str, resources: contextlib.ExitStack) -> Step:
    """Every side begins with the same weights. Each of Ember's has two servers of its own."""
    torch.manual_seed(0)
    model = DeepFM(sparse=side == "plain").to(device).train(not infer)
    optimizer: torch.optim.Optimizer
    if side == "plain":
        optimizer = torch.optim.Adagrad(model.parameters())
    else:
        # The caches hold every row.
        cluster = resources.enter_context(emberps.LocalCluster(num_servers=2, cache_mb=512))
        ps = resources.enter_context(emberps.connect(cluster.servers, mode="sync"))
        emberps.torch.convert(model, ps, emberps.Adagrad())
        optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.Adagrad())
    # PyTorch 1.13 has no compiler, and neither have its annotations.
    forward = vars(torch)["compile"](model) if side == "compiled" else model

    def train(batch: Batch) -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(forward(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        return loss.detach()

    def predict(batch: Batch) -> torch.Tensor:
        with torch.no_grad():
            return forward(batch[0]).sigmoid().cpu()

    return predict if infer else train


def warm_up(steps: dict[str, Step], batches: Sequence[Batch]) -> None:
    """Also makes sure that the sides compute the same, since a speed means nothing otherwise."""
    results = {side: torch.stack([step(batch) for batch in batches]) for side, step in steps.items()}
    for one, other in itertools.pairwise(results):
        if not torch.allclose(results[one], results[other], rtol=0.01):
            sys.exit(f"{one} gives {results[one]}, but {other} gives {results[other]}")


def samples_per_s(step: Step, batches: Sequence[Batch], seconds: float) -> float:
    samples, start = 0, time.perf_counter()
    for batch in itertools.cycle(batches):
        result = step(batch)
        samples += len(batch[1])
        if time.perf_counter() - start >= seconds:
            break
    # A GPU may still be at work.
    result.cpu()
    return samples / (time.perf_counter() - start)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", choices=["plain", "ember", "compiled"], default=["plain", "ember"])
    parser.add_argument("--batch", type=int, default=256, help="samples per step")
    parser.add_argument("--infer", action="store_true", help="predict in eval() instead of training")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2, help="per side and round")
    parser.add_argument("--profile", action="store_true", help="profile the rounds, which slows them")
    arguments = parser.parse_args()
    if min(arguments.batch, arguments.rounds) < 1:
        parser.error("--batch and --rounds must be positive")
    if "compiled" in arguments.sides and not hasattr(torch, "compile"):
        parser.error(f"PyTorch {torch.__version__} has no torch.compile")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    size, device = arguments.batch, arguments.device
    torch.set_num_threads(1)
    profile = cProfile.Profile()
    profiling: contextlib.AbstractContextManager[Any] = profile if arguments.profile else contextlib.nullcontext()
    with contextlib.ExitStack() as resources:
        steps = {side: make_step(side, arguments.infer, device, resources) for side in arguments.sides}
        warm_up(steps, draw_batches(WARM_UP_STEPS, size, device, seed=0))
        rates: dict[str, list[float]] = {side: [] for side in steps}
        for seed in range(1, arguments.rounds + 1):
            # New samples for each round keep the model from learning them by heart.
            batches = draw_batches(min(1000, 1 + 200_000 // size), size, device, seed)
            with profiling:
                for side, step in steps.items():
                    rates[side].append(samples_per_s(step, batches, arguments.seconds))
    if arguments.profile:
        pstats.Stats(profile, stream=sys.stderr).sort_stats("tottime").print_stats(40)
    for side, each in rates.items():
        rate = statistics.median(each)
        print(f"{side}: {rate:,.0f} samples/s, {size / rate * 1000:.3f} ms per step", file=sys.stderr)
    print(json.dumps({"pytorch": torch.__version__, "samples_per_s": rates}))


if __name__ == "__main__":
    main()
