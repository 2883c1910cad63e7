"""What a restore says of the jobs that it ends, and what their workers say."""

import subprocess

import emberps
import pytest

from support import MODES, PATIENCE_S, PS_CTL

ENDED = "a restore has ended this job"


@pytest.fixture
def saved(servers):
    """Servers with the table "t", and a checkpoint "base" of it."""
    with emberps.connect(servers, job_id="finished") as ps:
        ps.sparse_table("t", 1).assign(range(10), [[1]] * 10)
        ps.save("base", overwrite=True)
    return servers


def train(ps, table):
    table.push(range(10), table.pull(range(10)))
    ps.step()
    ps.flush()


def restore_by_ps_ctl(servers):
    command = [PS_CTL, "--servers", ",".join(servers), "restore", "base"]
    subprocess.run(command, check=True, timeout=PATIENCE_S)


def restore_by_a_job(servers):
    with emberps.connect(servers, job_id="restorer") as ps:
        ps.restore("base")


@pytest.mark.parametrize("restore", [restore_by_ps_ctl, restore_by_a_job])
def test_the_caller_names_the_living_jobs_and_their_workers_name_the_restore(saved, restore, capfd):
    jobs = {f'{mode}\n"{name}': (mode, name) for mode in MODES for name in ("t", "not saved")}
    clients = {job: emberps.connect(saved, job_id=job, mode=mode) for job, (mode, _) in jobs.items()}
    tables = {job: clients[job].sparse_table(name, 1) for job, (_, name) in jobs.items()}
    unnamed = emberps.connect(saved)
    for job, ps in clients.items():
        train(ps, tables[job])
    restore(saved)

    prefix = 'emberps: warning: restoring "base" ends '
    said = [line.removeprefix(prefix) for line in capfd.readouterr().err.splitlines() if line.startswith(prefix)]
    titles = ["the job without a name", *(f'job "{mode}\\n\\"{name}"' for mode, name in jobs.values())]
    assert sorted(said) == sorted(f"{title}, which is running with rank 0" for title in titles)
    for job, ps in clients.items():
        with pytest.raises(emberps.Error, match=ENDED):
            train(ps, tables[job])
        ps.abandon()
    with pytest.raises(emberps.Error, match=ENDED):
        unnamed.barrier()
    unnamed.abandon()


def test_a_job_that_restores_alone_hears_nothing_and_blames_no_later_error_on_it(saved, capfd):
    with emberps.connect(saved, job_id="alone") as ps:
        table = ps.sparse_table("t")
        ps.restore("base")
        train(ps, table)
        with pytest.raises(emberps.NotFoundError) as missing:
            ps.sparse_table("nothing")
    assert ENDED not in str(missing.value)
    # A thread relays the servers' warnings, so those of an earlier test's restore may come late.
    heard = capfd.readouterr().err.splitlines()
    assert [line for line in heard if " ends " in line and (line.startswith("emberps:") or '"alone"' in line)] == []
