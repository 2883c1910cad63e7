import dataclasses
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import emberps
import numpy as np
import pytest
from emberps._arrays import as_floats, as_ids
from numpy.testing import assert_array_equal

from support import MODES, run_workers


def counters(ps, name="counters", dim=2):
    """A table in which a row is minus the sum of its gradients."""
    return ps.sparse_table(name, dim=dim, optimizer=emberps.SGD(lr=1), initializer=emberps.Zeros())


@pytest.mark.parametrize("mode", MODES)
def test_random_steps_match_an_array(servers, mode):
    random = np.random.default_rng(0)
    expected = np.zeros((50, 2))
    with emberps.connect(servers, mode=mode) as ps:
        table = counters(ps)
        for _ in range(20):
            ids, gradients = random.integers(50, size=(3, 4)), random.integers(-9, 9, size=(3, 4, 2))
            table.push(ids, gradients)
            np.subtract.at(expected, ids, gradients)
            ps.step()
        ps.flush()
        assert_array_equal(table.pull(range(50)), expected)
        assert_array_equal(table.lookup(np.arange(50).reshape(5, 10)), expected.reshape(5, 10, 2))


def test_a_pull_stores_nothing_and_a_lookup_gives_zeros(ps):
    table = ps.sparse_table("t", dim=4, initializer=emberps.Uniform(0.5, seed=1))
    rows = table.pull([1, 2])
    assert rows.dtype == np.float32
    assert 0 < np.abs(rows).min() < np.abs(rows).max() <= 0.5
    assert not table.lookup([1, 2]).any()
    assert len(table) == 0
    assert table


@pytest.mark.parametrize(
    "ids",
    [
        [3, 5],
        (3, 5),
        range(3, 6, 2),
        np.array([3, 5], np.int32),
        np.array([3, 5], np.uint8),
        np.array([3, 5], np.uint64),
        np.array([3, 5], ">i8"),
        np.array([3, 5], object),
        np.arange(3, 7)[::2],
        np.array([5, 3])[::-1],
        np.frombuffer(b"\0" + np.array([3, 5]).tobytes(), np.int64, offset=1),
    ],
    ids=repr,
)
def test_ids_may_be_any_integers(ps, ids):
    table = counters(ps)
    table.assign([3, 5], np.array([[1.0, 3.0], [2.0, 4.0]]).T)
    assert_array_equal(table.pull(ids), [[1, 2], [3, 4]])


def test_every_64_bit_value_is_an_id(ps):
    table = counters(ps, dim=1)
    ids = [0, -1, -2, 2**63 - 1, 2**63, 7, 7 + 2**32]
    table.assign(ids, np.arange(1, 8).reshape(7, 1))
    assert_array_equal(table.lookup(ids).ravel(), range(1, 8))
    assert table.lookup(2**64 - 1) == table.lookup(np.int32(-1)) == [2]
    assert table.lookup(-(2**63)) == [5]
    table.remove([-1, 99])
    assert len(table) == 6


@pytest.mark.parametrize(
    "ids",
    [[1.0], np.ones(2), np.float32(1), [True], np.ones(2, bool), [2**64], [1, "a"], ["a", 1], None, [1j]],
    ids=repr,
)
def test_other_ids_are_refused(ps, ids):
    with pytest.raises(emberps.InvalidArgumentError, match="id"):
        counters(ps).pull(ids)


def test_fitting_arrays_are_not_copied():
    for ids in (np.arange(4), np.arange(4, dtype=np.uint64)):
        assert np.shares_memory(as_ids(ids), ids)
    rows = np.ones((4, 2), np.float32)
    assert np.shares_memory(as_floats(rows, "rows", (4, 2)), rows)


def test_strings_are_hashed_with_xxh3(ps):
    # The first is xxHash's published value for empty input.
    assert emberps.hash_strings(["", "abc"]).view(np.uint64).tolist() == [0x2D06800538D394C2, 0x78AF5F94892F3950]
    assert emberps.hash_strings("é") == emberps.hash_strings("é".encode())
    assert emberps.hash_strings("a\0") != emberps.hash_strings("a")
    table = counters(ps, dim=1)
    table.assign([["ann", "bob"]], [[[1], [2]]])
    assert_array_equal(table.lookup(emberps.hash_strings(["bob", "ann"])), [[2], [1]])
    assert_array_equal(table.lookup(np.array(["bob"])), [[2]])


def test_empty_batches_work(ps):
    table = counters(ps)
    assert table.pull([]).shape == (0, 2)
    table.push([], [])
    ps.step()
    assert len(table) == 0


@pytest.mark.parametrize("gradients", [np.ones((2, 3)), np.ones(6), [[1, np.nan]] * 3, [["a", "b"]] * 3], ids=repr)
def test_bad_gradients_are_refused_and_training_goes_on(ps, gradients):
    table = counters(ps)
    table.push([1], [[1, 1]])
    with pytest.raises(ValueError, match="counters"):
        table.push([1, 2, 3], gradients)
    ps.step()
    assert_array_equal(table.lookup([1, 2]), [[-1, -1], [0, 0]])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"dim": -1}, "dim"),
        ({"dim": 0}, "dim"),
        ({"dim": 2.5}, "dim"),
        ({"optimizer": emberps.SGD()}, "dim"),
        ({"dim": 2, "optimizer": "adam"}, "optimizer"),
        ({"dim": 2, "optimizer": emberps.Adam(lr="fast")}, "lr"),
        ({"dim": 2, "initializer": emberps.Uniform(seed=-1)}, "seed"),
        ({"dim": 2, "if_exists": "keep"}, "if_exists"),
    ],
)
def test_a_bad_definition_is_named(ps, arguments, named):
    with pytest.raises(emberps.InvalidArgumentError, match=named):
        ps.sparse_table("t", **arguments)


@pytest.mark.parametrize(
    "spec",
    [
        *(emberps.SGD(), emberps.Adagrad(), emberps.RowwiseAdagrad(), emberps.Adam(), emberps.Ftrl()),
        *(emberps.AdamW(), emberps.Uniform(), emberps.Normal()),
    ],
    ids=repr,
)
def test_each_field_of_a_definition_reaches_the_servers(ps, spec):
    role = "optimizer" if hasattr(spec, "lr") else "initializer"
    ps.sparse_table("t", 2, **{role: spec})
    for field in {field.name for field in dataclasses.fields(spec)} - {"lr"}:
        changed = dataclasses.replace(spec, **{field: {"betas": (0.5, 0.5), "seed": 1}.get(field, 0.5)})
        with pytest.raises(ValueError, match=field.removesuffix("s")):
            ps.sparse_table("t", 2, **{role: changed})


def test_a_later_job_resumes_resets_or_refuses(servers):
    with emberps.connect(servers) as ps:
        counters(ps).assign([1], [[1, 2]])
        counters(ps).lr = 0.25
    with emberps.connect(servers) as ps:
        assert (len(counters(ps)), ps.sparse_table("counters").lr) == (1, 0.25)
        with pytest.raises(emberps.AlreadyExistsError):
            ps.sparse_table("counters", dim=2, if_exists="error")
        assert len(ps.sparse_table("counters", dim=3, if_exists="reset")) == 0
        ps.drop("counters")
        with pytest.raises(emberps.NotFoundError, match="counters"):
            ps.sparse_table("counters")


def test_a_reader_looks_up_and_changes_nothing(ps, servers):
    counters(ps).assign([1], [[1, 2]])
    with emberps.connect(",".join(servers), read_only=True) as reader:
        table = reader.sparse_table("counters")
        assert_array_equal(table.lookup([1], timeout=60), [[1, 2]])
        with pytest.raises(emberps.FailedPreconditionError, match="read-only"):
            table.push([1], [[1, 1]])
        with pytest.raises(ValueError, match="timeout"):
            table.lookup([1], timeout=float("nan"))


def test_settings_are_keywords(servers):
    with emberps.connect(servers, mode="async", send_queue_size=np.int64(17), is_sgd_optimizer=False) as ps:
        assert (ps.mode, ps.rank, ps.world_size) == ("async", 0, 1)
        assert "17" in ps.describe_settings()
    for settings in ({"send_queue_sise": 1}, {"send_queue_size": [1]}, {"mode": "fast"}, {"rank": "0"}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            emberps.connect(servers, **settings)


def test_a_table_keeps_its_client_open(servers):
    table = emberps.connect(servers).sparse_table("t", 2)
    gc.collect()
    assert table.pull([1]).shape == (1, 2)


def test_a_closed_client_raises(ps):
    table = counters(ps)
    with pytest.raises(TypeError, match="connect in each process"):
        pickle.dumps(table)
    ps.close()
    with pytest.raises(emberps.Error, match="closed"):
        table.pull([1])


def test_workers_share_dense_tables_and_sums(servers):
    def work(ps):
        tower = ps.dense_table("tower", np.full((2, 3), 10 + ps.rank), optimizer=emberps.SGD(lr=1), root_rank=1)
        own = ps.dense_table("own", [ps.rank], sharing="consecutive", group_size=1)
        tower.push(np.full((2, 3), 2 + 2 * ps.rank))
        ps.step()
        assert_array_equal(tower.pull(), np.full((2, 3), 8))
        assert_array_equal(own.lookup_workers(), [[0], [1]])
        assert_array_equal(own.lookup_groups(), [[0], [1]])
        assert_array_equal(tower.broadcast(np.full((2, 3), ps.rank)), np.ones((2, 3)))
        return ps.sum([1, ps.rank]).tolist()

    assert run_workers(servers, work) == [[2, 1], [2, 1]]


def test_threads_step_together_after_implicit_use(ps):
    table = counters(ps, dim=1)
    table.push([0], [[1]])
    with pytest.raises(emberps.FailedPreconditionError, match="step"):
        ps.trainers(2)
    ps.step()
    table.pull([0])

    def train(trainer):
        with trainer:
            trainer.push(table, [0], [[2 + 2 * trainer.index]])
            trainer.step()
            if trainer.index == 1:
                table.push([0], [[10]])
                ps.step()

    trainers = ps.trainers(2)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(train, trainers))
    assert table.lookup(0) == [-1 - 3 - 10]
    with pytest.raises(emberps.FailedPreconditionError, match="closed"):
        trainers[0].step()


def test_a_checkpoint_outlives_its_cluster(tmp_path):
    with emberps.LocalCluster(2, tmp_path) as cluster, emberps.connect(cluster.servers) as ps:
        assert ps.latest_checkpoint() is None
        counters(ps).assign([1], [[1, 2]])
        ps.save("first", extra=b"\xff\0")
        with pytest.raises(emberps.AlreadyExistsError):
            ps.save("first")
        counters(ps).remove([1])
    with emberps.LocalCluster(2, tmp_path) as cluster, emberps.connect(cluster.servers) as ps:
        table = counters(ps)
        assert [(each.name, each.rows) for each in ps.checkpoints()] == [("first", 1)]
        assert ps.restore(ps.latest_checkpoint()) == b"\xff\0"
        assert_array_equal(table.lookup(1), [1, 2])


def test_reads_of_several_tables_take_only_sparse_ones(ps):
    sparse, dense = counters(ps), ps.dense_table("dense", [1.0])
    for read in ps.pull, ps.lookup:
        for wrong in dense, "counters", None:
            with pytest.raises(emberps.InvalidArgumentError, match=f"sparse table.*not {type(wrong).__name__}"):
                read([(sparse, [1]), (wrong, [1])])
        with pytest.raises(emberps.InvalidArgumentError, match="pair"):
            read((sparse, [1]))
    with pytest.raises(emberps.InvalidArgumentError, match="not DenseTable"):
        ps.lookup([emberps.Slot(dense, [1])])
