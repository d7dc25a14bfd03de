"""Measurements of how traind uses cores: in one job, in two, and in the plan of a step."""

import re
from collections import defaultdict
from dataclasses import replace
from statistics import median

from bench.common.jobs import fresh_daemon, job_spec
from bench.common.report import print_table, spread
from bench.training.turns import THREADS, Setup, start_daemon, take_turns
from bench.workloads.data import data_folder
from bench.workloads.definitions import WORKLOADS, Json, Workload

SCALED = ["cnn", "vit"]

MANY_THREADS = 32
LARGE_BATCH = 256  # for the small models
SMALL_BATCH = 2  # for the large ones
PROFILED_STEPS = 23  # at least: they hold four timed ones
PROFILED_LONG_STEPS = 9  # they hold two
NAMED_PHASES = 3


def against_one_thread(setup: Setup, name: str, jobs: list[int]) -> list[str]:
    """`jobs` has the threads of each job that runs in the other daemon."""
    workload = WORKLOADS[name]
    alone, *others = (job_spec(workload, 0) | {"threads": count} for count in [1, *jobs])
    with (
        data_folder(workload, setup.mnist) as data,
        start_daemon(setup, data, alone) as first,
        start_daemon(setup, data, *others) as second,
    ):
        for daemon in first, second:
            daemon.warm_up(workload)
        take_turns(setup, [first, second] * 2)  # only two contenders, so there is time for more
        before, after = first.step_ms(), second.step_ms()
    speed = median(before) / median(after)
    return [name, spread(before), spread(after), f"{speed:.2f}"]


def print_speeds(setup: Setup, part: str, head: str, jobs: list[int]) -> None:
    if sum(jobs) > THREADS:
        print(f"\n{part}: left out, since it needs {sum(jobs)} cores.")
        return
    print_table(
        [part, "One thread alone, ms", head, "Speed"],
        (against_one_thread(setup, name, jobs) for name in SCALED),
    )


def threads(setup: Setup) -> None:
    print_speeds(setup, "threads", "Two threads, ms", [2])


def neighbours(setup: Setup) -> None:
    print_speeds(setup, "neighbours", "The slower of two jobs, ms", [1, 1])


def profiled(workload: Workload) -> list[Workload]:
    """The workload at each batch size that is profiled, with one loop for a whole job."""
    if workload.large:
        sizes, steps = {workload.batch_size, SMALL_BATCH}, PROFILED_LONG_STEPS
    else:
        sizes, steps = {LARGE_BATCH}, max(2 * workload.loop_steps, PROFILED_STEPS)
    return [replace(workload, batch_size=size, loop_steps=steps) for size in sorted(sizes)]


def read_profile(setup: Setup, workload: Workload) -> Json:
    with data_folder(workload, setup.mnist) as data, fresh_daemon(setup.traind, data) as service:
        client = service.connect()
        return client.call(f"{client.finish(client.submit(job_spec(workload, 0)))}/profile")


def seconds(phases: list[Json]) -> float:
    return float(sum(phase["seconds"] for phase in phases))


def describe_longest(phases: list[Json], step_seconds: float) -> str:
    """Phases whose names differ only in their numbers, as those of repeated blocks do, are one."""
    groups = defaultdict(list)
    for phase in phases:
        groups[re.sub(r"\d+", "N", phase["name"])].append(phase)
    longest = sorted(groups, key=lambda name: -seconds(groups[name]))[:NAMED_PHASES]
    return "; ".join(
        f"{name} ({max(phase['tiles'] for phase in groups[name])}): "
        f"{seconds(groups[name]) / step_seconds:.1%}"
        for name in longest
    )


def summarise_tiles(profile: Json) -> list[str]:
    phases, step_seconds = profile["phases"], profile["step_seconds"]
    coarse = [phase for phase in phases if phase["tiles"] < MANY_THREADS]
    return [
        f"{1e3 * step_seconds:.4g}",
        f"{len(phases)}",
        f"{profile['serial_share']:.1%}",
        f"{1 - seconds(coarse) / seconds(phases):.1%}",
        describe_longest(coarse, step_seconds),
    ]


def tiles(setup: Setup) -> None:
    shares = ["Serial share", f"Share in phases of {MANY_THREADS} tiles or more"]
    print_table(
        ["tiles", "Batch", "Step, ms", "Phases", *shares, "The longest others (most tiles)"],
        (
            [name, f"{workload.batch_size}", *summarise_tiles(read_profile(setup, workload))]
            for name in WORKLOADS
            for workload in profiled(WORKLOADS[name])
        ),
    )
