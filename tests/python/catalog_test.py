"""Listing tables, and changing their definitions."""

import dataclasses

import emberps
import numpy as np
import pytest

from support import run_workers

DEFINITIONS = [
    (emberps.SGD(0.5, momentum=0.25, weight_decay=0.125), emberps.Zeros(), {}),
    (
        emberps.Adagrad(0.2, initial_accumulator_value=0.3, eps=0.4, weight_decay=0.5),
        emberps.Uniform(0.7, seed=2**64 - 1),
        {"value_type": "bf16", "average_occurrences": True, "min_weight": -1, "max_weight": 2, "expire_after": 3600},
    ),
    (
        emberps.RowwiseAdagrad(0.2, initial_accumulator_value=0.3, eps=0.4, weight_decay=0.5),
        emberps.Normal(0.7, seed=3),
        {"keep_counts": True, "admission": emberps.AdmitByCount(3)},
    ),
    (
        emberps.Adam(0.1, betas=(0.2, 0.3), eps=0.4, weight_decay=0.5),
        emberps.Uniform(),
        {"value_type": "fp16", "admission": emberps.AdmitByProbability(0.5)},
    ),
    (
        emberps.Ftrl(0.1, beta=0.2, l1=0.3, l2=0.4),
        emberps.Normal(),
        {"keep_counts": True, "admission": emberps.AdmitByScore(2.5)},
    ),
]


@pytest.mark.parametrize(("optimizer", "initializer", "options"), DEFINITIONS, ids=lambda each: type(each).__name__)
def test_a_listed_definition_is_whole_and_opens_the_table(ps, optimizer, initializer, options):
    ps.sparse_table("t", 3, optimizer, initializer, **options)
    (info,) = ps.tables()
    assert info == emberps.TableInfo("t", "sparse", 3, None, optimizer, initializer, options, optimizer.lr, 0)
    assert ps.sparse_table("t")._optimizer == optimizer
    for name in ("t", "twin"):
        ps.sparse_table(name, info.dim, info.optimizer, info.initializer, **info.options)
    assert set(ps.tables()) == {info, dataclasses.replace(info, name="twin")}


def test_a_reader_lists_every_table_by_name_with_its_rows_and_rate(servers, ps):
    with emberps.connect(servers, read_only=True) as reader:
        assert reader.tables() == []
        users = ps.sparse_table("users", 2, emberps.SGD(0.5))
        users.assign(np.arange(100), np.ones((100, 2)))
        users.lr = 0.25
        ps.dense_table("tower", np.ones((3, 1000)), emberps.Adagrad(0.1)).lr = 0.75
        ps.sparse_table("gone", 1)
        ps.drop("gone")
        tower, listed = reader.tables()
        assert tower == emberps.TableInfo("tower", "dense", None, (3, 1000), emberps.Adagrad(0.1), None, {}, 0.75, 0)
        assert (listed.name, listed.rows, listed.lr, listed.optimizer.lr) == ("users", 100, 0.25, 0.5)
        assert reader.dense_table("tower")._optimizer == emberps.Adagrad(0.1)
    with pytest.raises(emberps.FailedPreconditionError, match="closed"):
        reader.tables()


def test_each_copy_of_a_dense_table_is_listed(servers):
    def work(ps):
        ps.dense_table("w", [1.0], sharing="consecutive", group_size=1)
        ps.barrier()
        return [info.name for info in ps.tables()]

    assert run_workers(servers, work) == [["w/group-0", "w/group-1"]] * 2
