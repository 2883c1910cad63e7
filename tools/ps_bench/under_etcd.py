"""The tables of docs/performance.md that are about standbys and rescaling."""

from collections.abc import Iterator

from alternation import Figures, Result, run_once
from programs import OURS, rate


def spread(figures: Figures, key: str) -> tuple[float, ...]:
    """ps_bench takes these turns itself, and reports their median and range."""
    return figures[f"{key}_least"], figures[key], figures[f"{key}_most"]


def failover() -> Iterator[Result]:
    for work, fault in (
        ("The primary is killed", "killed"),
        ("The primary is frozen", "frozen"),
        ("The primary gets SIGTERM", "stopped"),
        ("`ps_ctl handover`", "handover"),
        ("The standby is killed", "standby_killed"),
    ):
        ours = run_once(*OURS, "failover", "--rows", 1_000_000, "--fault", fault)
        yield Result(work, f"{ours['slowest_step_median_s']:.2f} s, and {ours['slowest_step_worst_s']:.2f} s at worst")


def standby() -> Iterator[Result]:
    for work, flags in (
        ("Pushes", ("--pull=false",)),
        ("Pushes between rounds of write-back", ("--pull=false", "--steps", 500, "--turns", 9)),
        ("Standard steps between rounds of write-back", ("--steps", 500, "--turns", 9)),
    ):
        ours = run_once(*OURS, "standby", "--rows", 4_000_000, *flags)
        lone_cpu = f"a lone server's, {ours['lone_cpu_ns_per_row']:.0f} ns"
        yield Result(f"**{work}:** the primary's CPU per row", "", lone_cpu, spread(ours, "primary_cpu_over_lone"))
        yield Result("The standby's CPU per row", "", "the primary's", spread(ours, "standby_cpu_over_primary"))
        lone_rate = f"a lone server's, {rate([ours], 'lone_step_rows_per_s')}"
        yield Result("The pair's rate", "", lone_rate, spread(ours, "step_rate_over_lone"))


def rescale() -> Iterator[Result]:
    for work, flags in (
        ("1 million rows", ("--rows", 1_000_000, "--seconds", 15, "--turns", 3)),
        ("10 million rows", ("--rows", 10_000_000, "--seconds", 30, "--turns", 3)),
        ("10 million rows, `--cache_mb 100`", ("--rows", 10_000_000, "--seconds", 30, "--cache_mb", 100, "--turns", 1)),
    ):
        ours = run_once(*OURS, "rescale", *flags)
        idle = spread(ours, "idle_speed_over_save_and_restore")
        yield Result(f"**{work}:** idle", f"{ours['idle_rescale_s']:.1f} s", "the speed of a save and a restore", idle)
        before = f"the steps' rate before, {rate([ours])}"
        yield Result("Under steps", f"{ours['busy_rescale_s']:.0f} s", before, spread(ours, "step_rate_during_rescale"))
        yield Result(
            "The slowest step", f"{ours['slowest_step_s']:.2f} s, and {ours['slowest_step_s_most']:.2f} s at worst"
        )
        yield Result("The largest server's peak memory", f"{ours['server_peak_rss_mb']:,.0f} MB")
