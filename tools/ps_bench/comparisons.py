"""What `./dev bench` measures: a function for each table of docs/performance.md."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

from alternation import Result, alternate, median, ratios, run_once, started
from beyond_memory import disk, disk_shapes, growth, largest
from other_commit import against
from programs import BIN, FLOOR, OURS, PEERS, ROOT, STEP, disk_use, memory, rate
from python_package import python, pytorch
from scaling import cores
from under_etcd import failover, rescale, standby


def step() -> Iterator[Result]:
    peers = {
        "Empty gRPC calls": (BIN / "ps_peers", "grpc", "--seconds", 1),
        "PyTorch RPC": (sys.executable, PEERS / "torch_rpc.py", "--seconds", 1),
        "Redis": (BIN / "ps_peers", "redis", "--seconds", 1),
    }
    with contextlib.ExitStack() as stack:
        contestants = [stack.enter_context(started(*command)) for command in (FLOOR, STEP, *peers.values())]
        floor, ours, *others = alternate(7, *contestants)
    yield Result("The floor", rate(floor))
    yield Result("Ember", rate(ours), "the floor", ratios(ours, floor))
    for name, rounds in zip(peers, others, strict=True):
        yield Result(name, rate(rounds), "the floor", ratios(rounds, floor))
    yield Result("Ember", "", "PyTorch RPC", ratios(ours, others[1]))
    yield Result("Ember's cache, a row", f"{median(ours, 'cached_bytes_per_row'):.0f} bytes")


def variants() -> Iterator[Result]:
    kinds: list[tuple[str, tuple[object, ...], str]] = [
        ("26 tables of 630 ids each", ("--tables", 26), "fp32"),
        ("8 clients", ("--clients", 8), "fp32"),
        ("64 clients", ("--clients", 64), "fp32"),
        ("With a dense tower of 400,000 parameters", ("--dense", 400_000), "fp32"),
        ("No journal (`periodic`)", ("--durability", "periodic"), "fp32"),
        ("bf16 on the wire", (), "bf16"),
        ("bf16 stored", ("--value_type", "bf16"), "fp32"),
    ]
    with started(*STEP) as plain:
        for work, flags, wire_type in kinds:
            with started(*STEP, *flags, FLAGS_communicator_wire_type=wire_type) as variant:
                base, rounds = alternate(3, plain, variant)
            yield Result(work, rate(rounds), "the standard step", ratios(rounds, base))
    rounds = [run_once(*OURS, "insert")]
    shares = ratios(rounds, rounds, "insert_rows_per_s", "update_rows_per_s")
    yield Result("Pushes of new ids", rate(rounds, "insert_rows_per_s"), "those of stored ids", shares)


def shapes() -> Iterator[Result]:
    for dim in (8, 64, 128):
        flags = ("--dim", dim, "--rows", 2_000_000)
        with started(*FLOOR, *flags) as baseline, started(*STEP, *flags) as contestant:
            floor, ours = alternate(3, baseline, contestant)
        yield Result(f"Dimension {dim}, 2 million rows", rate(ours), "the floor", ratios(ours, floor))
    with started(*STEP) as contestant:
        for batch in (64, 1024, 262_144):
            with started(*FLOOR, "--batch", batch) as baseline:
                floor, ours = alternate(9, baseline, (contestant, f"--batch {batch}"))
            yield Result(f"Batches of {batch:,}", rate(ours), "the floor", ratios(ours, floor))


def large() -> Iterator[Result]:
    with started(*STEP, "--rows", 100_000_000) as big, started(*STEP) as standard:
        base, ours = alternate(5, standard, big)
    yield Result("100 million rows, all cached", rate(ours), "10 million", ratios(ours, base))
    yield memory(ours[-1])


def sustained() -> Iterator[Result]:
    with started(*FLOOR, "--seconds", 3) as baseline, started(*STEP, "--seconds", 120, "--settle") as contestant:
        before, ours, after = baseline.measure(), contestant.measure(), baseline.measure()
    yield Result("2 minutes on end", rate([ours]), "the floor before and after", ratios([ours] * 2, [before, after]))
    yield Result("The slowest step", f"{ours['slowest_step_ms']:.0f} ms")
    yield memory(ours)
    yield from disk_use([ours])


def lookups() -> Iterator[Result]:
    with (
        started(BIN / "ps_peers", "grpc_lookup", "--batch", 256, "--seconds", 1) as peer,
        started(*OURS, "lookup", "--seconds", 1) as contestant,
    ):
        empty, idle, busy = alternate(
            5, peer, (contestant, "--batch 256 --lookup_batch 0"), (contestant, "--batch 16384 --lookup_batch 256")
        )
    against = "an empty call's median"
    yield Result("An empty gRPC call, median", f"{median(empty, 'p50_us'):.0f} µs")
    yield Result("256 cached ids, median", f"{median(idle, 'p50_us'):.0f} µs", against, ratios(idle, empty, "p50_us"))
    yield Result(
        "The same under training, p99",
        f"{median(busy, 'p99_us'):.0f} µs",
        against,
        ratios(busy, empty, "p99_us", "p50_us"),
    )
    for dim in (16, 64, 128):
        with started(*OURS, "pooling", "--seconds", 0.6, "--rows", 1_000_000, "--dim", dim) as contestant:
            (rounds,) = alternate(5, contestant)
        gains = ratios(rounds, rounds, "pooled_ids_per_s", "fetched_ids_per_s")
        work = f"327 bags of 50 ids from a million rows of {dim}, pooled"
        yield Result(work, rate(rounds, "pooled_ids_per_s"), "fetching and pooling", gains)


def paddle() -> Iterator[Result]:
    paddle_python = ROOT / "build/paddle-venv/bin/python"
    if not paddle_python.exists():
        subprocess.run([sys.executable, "-m", "venv", paddle_python.parents[1]], check=True)
    subprocess.run(
        [paddle_python, "-m", "pip", "install", "--quiet", "-r", PEERS / "paddle_requirements.txt"], check=True
    )
    with tempfile.TemporaryDirectory() as data:
        subprocess.run([paddle_python, PEERS / "click_log.py", data], check=True)
        launch = (BIN / "ps_ctl", "launch", "--num_servers", 2, "--num_workers", 2, "--", BIN / "ps_train", "--json")
        flags = ("--train", f"{data}/train.txt", "--test", f"{data}/test.txt", "--epochs", 1, "--batch_size", 256)
        rounds = [(run_once(paddle_python, PEERS / "paddle_job.py", data), run_once(*launch, *flags)) for _ in range(3)]
    theirs, ours = zip(*rounds, strict=True)
    for name, each in (("Paddle", theirs), ("`ps_train`", ours)):
        score = f"{name}: AUC {median(each, 'auc'):.4f}, log loss {median(each, 'logloss'):.4f}"
        yield Result(score, f"{median(each, 'samples_per_s'):,.0f} samples/s")
    yield Result("`ps_train`", "", "Paddle", ratios(ours, theirs, "samples_per_s"))


def checkpoints() -> Iterator[Result]:
    with started(*FLOOR) as baseline:
        for where, flags in (("all cached", ()), ("a tenth cached", ("--cache_mb", 170))):
            before, ours, after = baseline.measure(), run_once(*OURS, "checkpoint", *flags), baseline.measure()
            for verb in ("save", "restore"):
                key = f"{verb}_rows_per_s"
                shares = ratios([ours] * 2, [before, after], key, "step_rows_per_s")
                yield Result(f"A {verb}, {where}", rate([ours], key), "the floor before and after", shares)
            yield Result(f"Steps during a save, {where}", "", "those around it", (ours["step_share_during_save"],))
    yield Result("An increment after 1% of the rows changed", f"{ours['increment_share']:.1%} of a full save")
    ours = run_once(*OURS, "recovery", "--seconds", 15)
    share = (ours["replay_rows_per_s"] / ours["push_rows_per_s"],)
    yield Result(
        f"Replay of {ours['replayed_rows'] / 1e6:.0f} million pushed rows",
        rate([ours], "replay_rows_per_s"),
        "pushes alone",
        share,
    )
    share = (ours["replay_rows_per_s"] / ours["step_rows_per_s"],)
    yield Result("The same", "", "the steps that pushed them", share)
    yield Result("A start after a clean stop", f"{ours['clean_start_s']:.2f} s")


def serving() -> Iterator[Result]:
    ours = run_once(*OURS, "follow", "--seconds", 20)
    work = f"An update's way to a follower, at {rate([ours], 'push_rows_per_s')} of pushes: median, p99"
    yield Result(work, f"{ours['delay_p50_ms']:.0f}, {ours['delay_p99_ms']:.0f} ms")
    ours = run_once(*OURS, "switch", "--rows", 300_000, "--batch", 256, "--cache_mb", 64)
    yield Result(
        "50 switches of 300,000 rows: failed lookups", f"{ours['failed_lookups']:.0f} of {ours['lookups']:,.0f}"
    )
    yield Result(
        "Most memory in their first and second half",
        f"{ours['first_half_rss_mb']:.0f}, {ours['second_half_rss_mb']:.0f} MB",
    )


def expiry() -> Iterator[Result]:
    ours = run_once(*OURS, "expiry", "--rows", 3_000_000, "--seconds", 60, "--cache_mb", 32)
    quarters = range(1, 5)
    rows = ", ".join(f"{ours[f'most_rows_in_quarter_{each}'] / 1e6:.2f}" for each in quarters)
    yield Result("50,000 ids a second that expire after 5: most rows in each 15 s", f"{rows} M")
    megabytes = ", ".join(f"{ours[f'most_disk_mb_in_quarter_{each}']:.0f}" for each in quarters)
    yield Result("Most disk in each", f"{megabytes} MB")


COMPARISONS: dict[str, Callable[[], Iterator[Result]]] = {
    each.__name__: each
    for each in (
        *(step, variants, shapes, sustained, large),
        *(disk, disk_shapes, largest, growth),
        *(lookups, paddle, python, pytorch, checkpoints, serving, expiry, against),
        *(failover, standby, rescale, cores),
    )
}
