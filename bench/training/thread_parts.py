"""Measurements of how traind uses cores: in one job, in two, and in the plan of a step."""

from dataclasses import replace
from statistics import median

from bench.common.jobs import fresh_daemon, job_spec
from bench.common.report import print_table, spread
from bench.training.turns import THREADS, Setup, start_daemon, take_turns
from bench.workloads.data import data_folder
from bench.workloads.definitions import WORKLOADS, Json

SCALED = ["cnn", "vit"]

MANY_THREADS = 32
LARGE_BATCH = 256
PROFILED_STEPS = 23  # at least: they hold four timed ones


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


def read_profile(setup: Setup, name: str) -> Json:
    workload = replace(WORKLOADS[name], batch_size=LARGE_BATCH)
    workload = replace(workload, loop_steps=max(2 * workload.loop_steps, PROFILED_STEPS))
    with data_folder(workload, setup.mnist) as data, fresh_daemon(setup.traind, data) as service:
        client = service.connect()
        return client.call(f"{client.finish(client.submit(job_spec(workload, 0)))}/profile")


def share(profile: Json, phases: list[Json]) -> str:
    return f"{sum(phase['seconds'] for phase in phases) / profile['step_seconds']:.1%}"


def tiles(setup: Setup) -> None:
    summary = []
    for name in WORKLOADS:
        profile = read_profile(setup, name)
        phases = profile["phases"]
        print_table(
            [f"{name} at batch {LARGE_BATCH}", "Tiles", "Share of a step"],
            ([phase["name"], f"{phase['tiles']}", share(profile, [phase])] for phase in phases),
        )
        coarse = [phase for phase in phases if phase["tiles"] < MANY_THREADS]
        shares = [f"{profile['serial_share']:.1%}", share(profile, coarse)]
        summary.append([name, f"{1e3 * profile['step_seconds']:.4g}", f"{len(phases)}", *shares])
    heads = ["Step, ms", "Phases", "Serial share", f"Share in phases of under {MANY_THREADS} tiles"]
    print_table([f"tiles at batch {LARGE_BATCH}", *heads], summary)
