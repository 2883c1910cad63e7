import emberps
import numpy as np
import pytest

from support import MODES

IDS = np.arange(100)


def counts(ps):
    stats = ps.stats()
    return stats.pulls, stats.pull_round_trips


@pytest.mark.parametrize("mode", MODES)
def test_a_call_is_one_round_trip_however_many_tables_and_servers_it_reads(servers, mode):
    with emberps.connect(servers, mode=mode) as ps:
        a, b, dense = ps.sparse_table("a", 2), ps.sparse_table("b", 2), ps.dense_table("w", [1.0])
        assert counts(ps) == (0, 0)
        ps.pull([(a, IDS), (b, IDS), (a, IDS)])
        assert counts(ps) == (3, 1)
        a.pull(IDS)
        trips = 1 if mode == "geo" else 2
        assert counts(ps) == (4, trips)
        ps.lookup([(a, IDS), (b, IDS)])
        assert counts(ps) == (6, trips + 1)

        # GEO fetches these rows for the step, which is no pull.
        a.push([1000], [[1, 1]])
        dense.push(dense.pull())
        ps.step()
        ps.flush()
        a.warm(IDS)
        assert counts(ps) == (6, trips + 1)


def test_a_reader_counts_its_lookups_and_no_trip_for_nothing(servers, ps):
    ps.sparse_table("t", 2)
    with emberps.connect(servers, read_only=True) as reader:
        table = reader.sparse_table("t")
        table.lookup(IDS)
        table.lookup([])
        table.lookup([0, 0], padding_id=0)
        assert counts(reader) == (3, 1)
