"""Trains DeepFM on CSV files that have a header, a 0/1 label in the first column, and categories in the others.

    ps_ctl launch --num_servers 2 --num_workers 2 --data_dir run -- python deepfm.py train.csv test.csv

It evaluates and saves after each epoch. The same command, given again, goes on from the last save.
"""

import argparse
import csv
import json

import emberps
import emberps.torch
import numpy as np
import torch
from torch import Tensor, nn


class DeepFM(nn.Module):
    def __init__(self, ps: emberps.Client, fields: list[str], dim: int = 8, hidden: int = 32) -> None:
        super().__init__()
        self.fields = fields
        self.tables = emberps.torch.EmbeddingCollection()
        for field in fields:
            self.tables[f"{field}_weight"] = emberps.torch.Embedding(
                ps, f"{field}_weight", 1, emberps.Adagrad(lr=0.3, initial_accumulator_value=1e-6), emberps.Zeros()
            )
            self.tables[f"{field}_factors"] = emberps.torch.Embedding(
                ps,
                f"{field}_factors",
                dim,
                emberps.Adagrad(lr=0.02, initial_accumulator_value=1e-4),
                emberps.Normal(0.1),
            )
        self.tower = nn.Sequential(
            nn.Linear(len(fields) * dim, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 1)
        )

    def forward(self, ids: Tensor) -> Tensor:
        """From ids of shape [batch, fields] to logits of shape [batch]."""
        columns = dict(zip(self.fields, ids.T, strict=True))
        rows = self.tables({f"{field}_{part}": columns[field] for field in columns for part in ("weight", "factors")})
        linear = torch.cat([rows[f"{field}_weight"] for field in self.fields], dim=1).sum(1)
        factors = torch.stack([rows[f"{field}_factors"] for field in self.fields], dim=1)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        return linear + pairs + self.tower(factors.flatten(1)).squeeze(1)


def read(path: str) -> tuple[list[str], Tensor, Tensor]:
    """The names of the fields, the ids and the labels."""
    with open(path, newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    ids = emberps.hash_strings([line[1:] for line in lines])
    return header[1:], torch.from_numpy(ids), torch.tensor([float(line[0]) for line in lines])


def evaluate(model: DeepFM, ids: Tensor, labels: Tensor) -> dict[str, float]:
    model.eval()
    with torch.no_grad():
        logits = torch.cat([model(batch) for batch in ids.split(8192)])
    # AUC is the chance that a positive outscores a negative, with a tie counting half.
    positives, negatives = logits[labels == 1].numpy(), np.sort(logits[labels == 0].numpy())
    beaten = (np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")) / 2
    logloss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
    return {"auc": float(beaten.mean() / len(negatives)), "logloss": logloss.item()}


def train(ps: emberps.Client, arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    fields, ids, labels = read(arguments.train)
    _, test_ids, test_labels = read(arguments.test)
    model = DeepFM(ps, fields)
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.Adam(lr=1e-3))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)

    done = 0
    if checkpoint := ps.latest_checkpoint():
        done = emberps.torch.load(ps, checkpoint, model, optimizer, scheduler=scheduler)["epoch"]

    for epoch in range(done + 1, arguments.epochs + 1):
        model.train()
        order = torch.randperm(len(ids), generator=torch.Generator().manual_seed(epoch))
        share = order[ps.rank :: ps.world_size]
        # Nearly equal batches, since BatchNorm cannot train on a last one of a single sample.
        for batch in share.tensor_split(max(1, len(share) // arguments.batch_size)):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(ids[batch]), labels[batch]).backward()
            optimizer.step()
        scheduler.step()

        emberps.torch.save(ps, f"epoch-{epoch}", model, optimizer, scheduler=scheduler, keep=2, epoch=epoch)
        if ps.rank == 0:
            print(json.dumps({"epoch": epoch, **evaluate(model, test_ids, test_labels)}), flush=True)
        # Nobody trains on while rank 0 evaluates.
        ps.barrier()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch_size", type=int, default=512, help="for each worker")
    parser.add_argument("--mode", default="sync", choices=["sync", "half_async", "async", "geo"])
    arguments = parser.parse_args()
    with emberps.connect(mode=arguments.mode) as ps:
        train(ps, arguments)


if __name__ == "__main__":
    main()
