"""A table's options, counts and shrinking, from NumPy and from PyTorch."""

import time
from datetime import timedelta

import emberps
import emberps.torch
import numpy as np
import pytest
import torch
from torch import nn

from support import PATIENCE_S

SGD = emberps.SGD(lr=1)


def counts_of(table):
    rows = (zip(each.ids.tolist(), each.shows, each.clicks, strict=True) for each in table.batches())
    return {id: (shows, clicks) for batch in rows for id, shows, clicks in batch}


def test_averaging_bounds_and_half_precision(ps):
    table = ps.sparse_table("t", 1, SGD, emberps.Zeros(), average_occurrences=True, min_weight=-5, max_weight=4)
    table.push([1, 1, 2, 3, 4], [[1], [3], [8], [9], [-9]], occurrences=[1, 1, 8, 1, 1])
    ps.step()
    assert table.lookup([1, 2, 3, 4]).ravel().tolist() == [-2, -1, -5, 4]
    half = ps.sparse_table("half", 1, value_type="fp16")
    half.assign(1, [0.1])
    assert 0 < abs(half.lookup(1)[0] - np.float32(0.1)) < 1e-4


def test_each_admission(ps):
    by_count = ps.sparse_table("count", 1, admission=emberps.AdmitByCount(3))
    by_score = ps.sparse_table("score", 1, admission=emberps.AdmitByScore(2))
    by_chance = ps.sparse_table("chance", 1, admission=emberps.AdmitByProbability(0.25))
    by_count.push([1, 1, 2, 2, 2], np.ones((5, 1)))
    # One click a sample, for both of its ids.
    by_score.push([[1, 2], [2, 3], [3, 1]], np.ones((3, 2, 1)), clicks=[1, 1, 0])
    by_chance.push(range(4000), np.ones((4000, 1)))
    ps.step()
    assert counts_of(by_count) == {2: (3, 0)}
    assert counts_of(by_score) == {2: (2, 2)}
    assert 800 < len(by_chance) < 1200


def test_shrink_decays_then_deletes(ps):
    table = ps.sparse_table("t", 1, keep_counts=True)
    table.assign([1, 2], [[1], [2]], shows=[100, 10], clicks=[4, 0])
    assert table.shrink(decay=0.5, min_score=0.8) == 1
    assert counts_of(table) == {1: (50, 2)}
    assert table.shrink(max_idle=timedelta(days=1)) == 0


def test_an_exception_from_progress_stops_a_shrink(ps):
    table = ps.sparse_table("t", 1, keep_counts=True)
    table.assign(range(100), np.ones((100, 1)), shows=1)

    def stop(stage, done, total):
        raise KeyError(stage)

    with pytest.raises(KeyError, match="shrinking"):
        table.shrink(min_score=1, progress=stop)
    # The first report comes after the first server's rows.
    assert 0 < len(table) < 100


def test_idle_rows_expire(ps):
    table = ps.sparse_table("t", 1, expire_after=timedelta(seconds=2))
    table.assign(1, [1])
    deadline = time.monotonic() + PATIENCE_S
    while len(table) > 0:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with pytest.raises(ValueError, match="expire_after"):
        ps.sparse_table("t", 1, expire_after=3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"value_type": "half"}, "value_type"),
        ({"admission": 3}, "AdmitByCount"),
        ({"expire_after": -1}, "expire_after"),
        ({"keep_count": True}, "keep_count'"),
        ({"dim": None, "keep_counts": True}, "needs dim"),
    ],
)
def test_a_bad_option_is_named(ps, options, cause):
    with pytest.raises(ValueError, match=cause):
        ps.sparse_table("t", **{"dim": 1, **options})


def test_bad_counts_are_refused(ps):
    table = ps.sparse_table("t", 1, keep_counts=True)
    for clicks in ([1, 2, 3], [1, -1], ["a", "b"]):
        with pytest.raises(ValueError, match=r"click|count"):
            table.push([1, 2], [[1], [1]], clicks=clicks)
    ps.step()
    assert len(table) == 0


def test_an_embedding_counts_each_occurrence_once(ps):
    users = emberps.torch.Embedding(
        ps, "t", 1, SGD, emberps.Zeros(), padding_idx=0, average_occurrences=True, keep_counts=True
    )
    optimizer = emberps.torch.Optimizer(ps, users)
    users([9]).sum().backward()
    optimizer.zero_grad()
    users([8])
    output = users(torch.tensor([[5, 5], [5, 0], [-7, 0]]), clicks=torch.tensor([1, 0, 1]))
    output.sum().backward(retain_graph=True)
    output.sum().backward()
    users([5], shows=[10]).sum().backward()
    optimizer.step()
    assert counts_of(users.table) == {5: (13, 2), -7: (1, 1)}
    assert users.table.lookup([5, -7]).ravel().tolist() == [-7 / 4, -2]
    with pytest.raises(ValueError, match="clicks"):
        users([5], clicks=[-1])


@pytest.mark.parametrize("last", [False, True])
def test_a_bag_is_a_sample(ps, last):
    bag = emberps.torch.convert(nn.EmbeddingBag(3, 2, include_last_offset=last), ps, keep_counts=True)
    bag.table.remove(range(3))
    tables = emberps.torch.EmbeddingCollection({"tags": bag})
    optimizer = emberps.torch.Optimizer(ps, tables)
    offsets = torch.tensor([0, 2, 2, 3] if last else [0, 2, 2])
    tables({"tags": (torch.tensor([1, 2, 1]), offsets)}, clicks=[1, 5, 2])["tags"].sum().backward()
    optimizer.step()
    assert counts_of(bag.table) == {1: (2, 3), 2: (1, 1)}
