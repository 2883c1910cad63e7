"""A click model on PaddlePaddle's slot data, which one command starts in both of Paddle's roles.

    python paddle_clicks.py train.txt test.txt [--paddle_table model/000]

TRAINING_ROLE chooses the role. A PSERVER needs POD_IP, PADDLE_PORT and PADDLE_PSERVERS_IP_PORT_LIST. A TRAINER needs
that list, PADDLE_TRAINER_ID and PADDLE_TRAINERS_NUM. A line of data is like `click:0 dense_feature:0.05 1:737395 1:12`.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass

if __name__ == "__main__" and os.environ.get("TRAINING_ROLE") == "PSERVER":
    # In place of fleet.run_server(), and before PyTorch is loaded. The server reads Paddle's variables itself.
    os.execvp("ps_server", ["ps_server", "--data_dir", f"ember-{os.environ['POD_IP']}-{os.environ['PADDLE_PORT']}"])

import emberps
import emberps.torch
import numpy as np
import torch
from torch import Tensor, nn

# Paddle's padding_idx. It fills each slot up to its longest list, and is never sent.
PADDING = 0


@dataclass
class Samples:
    clicks: Tensor
    dense: Tensor
    # Of shape [samples, slots, the longest list].
    ids: Tensor

    def __getitem__(self, index: Tensor) -> "Samples":
        return Samples(self.clicks[index], self.dense[index], self.ids[index])


def read(path: str, num_slots: int) -> Samples:
    """Slots are named 1 to `num_slots`, and may be missing or repeated."""
    clicks, dense, slots = [], [], []
    with open(path, encoding="utf-8") as file:
        for line in filter(str.strip, file):
            values: dict[str, list[str]] = {}
            for pair in line.split():
                name, value = pair.split(":")
                values.setdefault(name, []).append(value)
            clicks.append(float(values["click"][0]))
            dense.append([float(value) for value in values.get("dense_feature", [])])
            slots.append([values.get(str(slot), []) for slot in range(1, num_slots + 1)])
    ids = np.full((len(slots), num_slots, max(len(slot) for sample in slots for slot in sample)), PADDING, np.uint64)
    for row, sample in zip(ids, slots, strict=True):
        for padded, slot in zip(row, sample, strict=True):
            padded[: len(slot)] = np.array([int(sign) for sign in slot], np.uint64)
    return Samples(torch.tensor(clicks), torch.tensor(dense), torch.from_numpy(ids.view(np.int64)))


class ClickModel(nn.Module):
    """Sums each slot's embeddings, and feeds them with the dense features to a small network."""

    def __init__(self, ps: emberps.Client, num_slots: int, num_dense: int, embedx_dim: int) -> None:
        super().__init__()

        def part(
            name: str, dim: int, initializer: emberps.Zeros | emberps.Uniform, admission: emberps.AdmitByScore | None
        ) -> emberps.torch.EmbeddingBag:
            # Paddle's AdaGrad rule, at 0.05 with an initial_g2sum of 3. An import makes the same tables.
            return emberps.torch.EmbeddingBag(
                ps,
                name,
                dim,
                emberps.RowwiseAdagrad(lr=0.05 * 3**0.5, initial_accumulator_value=3),
                initializer,
                mode="sum",
                padding_idx=PADDING,
                average_occurrences=True,
                min_weight=-10,
                max_weight=10,
                keep_counts=True,
                admission=admission,
            )

        self.embedding = emberps.torch.EmbeddingCollection(
            {
                "w": part("embedding.embed_w", 1, emberps.Zeros(), None),
                "x": part("embedding.embedx_w", embedx_dim, emberps.Uniform(1e-4), emberps.AdmitByScore(10)),
            }
        )
        self.tower = nn.Sequential(nn.Linear(num_slots * (1 + embedx_dim) + num_dense, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch: Samples) -> Tensor:
        # As in Paddle, all slots share one table. Each slot of each sample is a bag.
        samples, slots, _ = batch.ids.shape
        bags = batch.ids.flatten(0, 1)
        pooled = self.embedding({"w": bags, "x": bags}, clicks=batch.clicks.repeat_interleave(slots))
        embeddings = torch.cat([pooled["w"], pooled["x"]], dim=1).view(samples, -1)
        return self.tower(torch.cat([embeddings, batch.dense], dim=1)).squeeze(1)


def train(ps: emberps.Client, arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    samples = read(arguments.train, arguments.slots)
    model = ClickModel(ps, arguments.slots, samples.dense.shape[1], arguments.embedx_dim)
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.Adam(lr=3e-3))
    if arguments.paddle_table and ps.rank == 0:
        ps.import_paddle("embedding", arguments.paddle_table, arguments.embedx_dim)
    ps.barrier()

    for epoch in range(arguments.epochs):
        order = torch.randperm(len(samples.clicks), generator=torch.Generator().manual_seed(epoch))
        for index in order[ps.rank :: ps.world_size].split(arguments.batch_size):
            batch = samples[index]
            optimizer.zero_grad()
            # Paddle's sparse learning rates assume the gradient of the summed loss.
            nn.functional.binary_cross_entropy_with_logits(model(batch), batch.clicks, reduction="sum").backward()
            optimizer.step()
        ps.barrier()

    if ps.rank == 0:
        test = read(arguments.test, arguments.slots)
        with torch.no_grad():
            logits = torch.cat([model.eval()(test[index]) for index in torch.arange(len(test.clicks)).split(4096)])
        print(json.dumps({"logloss": nn.functional.binary_cross_entropy_with_logits(logits, test.clicks).item()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--slots", type=int, default=26)
    parser.add_argument("--embedx_dim", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--paddle_table", help="start from this table that Paddle saved")
    arguments = parser.parse_args()
    if (role := os.environ.get("TRAINING_ROLE", "TRAINER")) != "TRAINER":
        sys.exit(f"TRAINING_ROLE must be PSERVER or TRAINER, not {role!r}")
    # In place of fleet.init() and fleet.init_worker().
    with emberps.connect() as ps:
        train(ps, arguments)


if __name__ == "__main__":
    main()
