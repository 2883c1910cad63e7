"""Trains a two-tower retrieval model on Parquet files with a row for each time that a user chose an item.

    ps_ctl launch --num_servers 2 --data_dir run -- python two_tower.py train.parquet test.parquet items.parquet

The other items of a batch are a row's negatives, so the training file must be shuffled. Rows with a null are skipped.
It reports recall@k after each epoch, and at the end writes the item tower's vectors for a nearest-neighbour index.
The same command, given again, goes on from the last save.
"""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator

import emberps
import emberps.torch
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn


class Tower(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        # On the meta device it takes no memory. After convert it has a row for each id that it meets.
        self.embedding = nn.Embedding(1, dim, device="meta")
        self.layers = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim))

    def forward(self, ids: Tensor) -> Tensor:
        rows = self.embedding(ids)
        return rows + self.layers(rows)


class TwoTowers(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.users, self.items = Tower(dim), Tower(dim)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """The score of each item for each user."""
        return self.users(users) @ self.items(items).T


def read(path: str, arguments: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    """Streams batches of users and their items."""
    file, columns = pq.ParquetFile(path), [arguments.user_column, arguments.item_column]
    if missing := [name for name in columns if name not in file.schema_arrow.names]:
        raise SystemExit(f"{path} has no column {missing[0]!r}, only {file.schema_arrow.names}")
    for batch in file.iter_batches(arguments.batch_size, columns=columns):
        if whole := batch.drop_null():
            users, items = (whole[name].cast(pa.string()).to_pylist() for name in columns)
            yield users, items


def hashed(names: list[str]) -> Tensor:
    return torch.from_numpy(emberps.hash_strings(names))


def recall(best_items: Callable[[Tensor], Tensor], arguments: argparse.Namespace) -> float:
    """The share of the test rows whose item is among the user's best."""
    hits = [
        (best_items(hashed(users)) == hashed(items)[:, None]).any(1) for users, items in read(arguments.test, arguments)
    ]
    return torch.cat(hits).double().mean().item()


@torch.no_grad()
def evaluate(model: TwoTowers, catalogue: Tensor, arguments: argparse.Namespace) -> dict[str, float]:
    """`catalogue` has the items' ids, the most popular first."""
    vectors, k = model.eval().items(catalogue), min(arguments.k, len(catalogue))
    return {
        "recall": recall(lambda users: catalogue[(model.users(users) @ vectors.T).topk(k).indices], arguments),
        "popularity_recall": recall(lambda users: catalogue[:k], arguments),
    }


@torch.no_grad()
def export(model: TwoTowers, items: list[str], arguments: argparse.Namespace) -> None:
    schema = pa.schema({"item": pa.string(), "id": pa.int64(), "vector": pa.list_(pa.float32(), arguments.dim)})
    with pq.ParquetWriter(arguments.output, schema) as writer:
        for start in range(0, len(items), 65536):
            ids = hashed(names := items[start : start + 65536])
            vectors = pa.FixedSizeListArray.from_arrays(model.eval().items(ids).flatten().numpy(), arguments.dim)
            writer.write_table(pa.table([names, ids.numpy(), vectors], schema=schema))


def train(ps: emberps.Client, arguments: argparse.Namespace) -> None:
    counts = Counter(item for _, items in read(arguments.train, arguments) for item in items)
    catalogue = [item for item, _ in counts.most_common()]
    if not catalogue or not any(read(arguments.test, arguments)):
        raise SystemExit("the training file or the test file has no row with both a user and an item")
    if ps.rank == 0:
        skipped = pq.ParquetFile(arguments.train).metadata.num_rows - counts.total()
        print(json.dumps({"rows": counts.total(), "skipped_for_nulls": skipped, "items": len(catalogue)}), flush=True)

    torch.manual_seed(0)
    rule = emberps.Adagrad(lr=arguments.lr, initial_accumulator_value=1e-5)
    model = emberps.torch.convert(TwoTowers(arguments.dim), ps, rule, emberps.Normal(0.01))
    for tower in (model.users, model.items):
        tower.embedding.num_embeddings = None  # type: ignore[assignment]  # Any 64-bit hash is an id.
    optimizer = emberps.torch.Optimizer(ps, model, dense=emberps.Adam(lr=3e-3))
    done = emberps.torch.load(ps, last, model, optimizer)["epoch"] if (last := ps.latest_checkpoint()) else 0

    for epoch in range(done + 1, arguments.epochs + 1):
        model.train()
        for users, items in itertools.islice(read(arguments.train, arguments), ps.rank, None, ps.world_size):
            # A popular item is a negative more often. Without this correction the model would learn to avoid it.
            logits = model(hashed(users), hashed(items)) - torch.tensor([counts[item] for item in items]).log()
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, torch.arange(len(users))).backward()
            optimizer.step()
        emberps.torch.save(ps, f"epoch-{epoch}", model, optimizer, keep=2, epoch=epoch)
        if ps.rank == 0:
            print(json.dumps({"epoch": epoch, **evaluate(model, hashed(catalogue), arguments)}), flush=True)
        # Nobody trains on while rank 0 evaluates.
        ps.barrier()
    if ps.rank == 0:
        export(model, catalogue, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("output")
    parser.add_argument("--user_column", default="user")
    parser.add_argument("--item_column", default="item")
    parser.add_argument("--k", type=int, default=20)
    parser.add_argument("--dim", type=int, default=32)
    parser.add_argument("--lr", type=float, default=0.05, help="of the embeddings")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch_size", type=int, default=512, help="for each worker")
    arguments = parser.parse_args()
    with emberps.connect(mode="sync") as ps:
        train(ps, arguments)


if __name__ == "__main__":
    main()
