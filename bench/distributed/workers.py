"""Runs two traind workers and PyTorch's DistributedDataParallel in turn on the same two cores."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.common.jobs import count_parameters, run_daemon
from bench.common.report import count, describe_hardware, make_parser
from bench.distributed.scaling import Costs, print_model
from bench.workloads.data import data_folder
from bench.workloads.definitions import WORKLOADS, Run

RANKS = 2

WORKERS = "traind, two workers"
DDP = "PyTorch DDP, two processes"
THREADS = "traind, one process, two threads"
SHARD = "one thread on a shard"
EXAMPLE = "one thread on one example"


def run_rank(name: str, data: Path, loops: int, settings: dict[str, str]) -> Run:
    command = [sys.executable, "-m", "bench.peers.ddp", name, f"{data}", f"{loops}"]
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    return Run(**json.loads(output.splitlines()[-1]))


def run_ddp(name: str, data: Path, loops: int) -> Run:
    with (
        tempfile.TemporaryDirectory(prefix="traind-bench-") as folder,
        ThreadPoolExecutor(RANKS) as pool,
    ):
        shared = {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": f"{RANKS}",
            "RENDEZVOUS": f"file://{folder}/store",
        }
        settings = [shared | {"RANK": f"{rank}"} for rank in range(RANKS)]
        first, *_ = pool.map(partial(run_rank, name, data, loops), settings)
        return first


def take_turns(
    name: str, rounds: int, contenders: dict[str, Callable[[], Run]]
) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {who: [] for who in contenders}
    for round_number in range(1, rounds + 1):
        for who, own in runs.items():
            own.append(contenders[who]())
            step_ms = 1e3 * statistics.median(own[-1].step_seconds)
            print(f"{name}, round {round_number}, {who}: {step_ms:.4g} ms", file=sys.stderr)
    return runs


def step_times_ms(runs: list[Run]) -> list[float]:
    return [1e3 * seconds for run in runs for seconds in run.step_seconds]


def compare(name: str, traind: Path, data: Path, rounds: int, loops: int) -> None:
    workload = WORKLOADS[name]
    shard = replace(workload, batch_size=workload.batch_size // RANKS)
    # At the workload's own rate, training on single examples may diverge.
    example = replace(shard, batch_size=1, optimizer=shard.optimizer | {"learning_rate": 1e-4})
    daemon = partial(run_daemon, traind, data=data, loops=loops)
    runs = take_turns(
        name,
        rounds,
        {
            WORKERS: partial(daemon, workload, threads=RANKS, workers=RANKS),
            DDP: partial(run_ddp, name, data, loops),
            THREADS: partial(daemon, workload, threads=RANKS),
            SHARD: partial(daemon, shard, threads=1),
            EXAMPLE: partial(daemon, example, threads=1),
        },
    )
    times = {who: step_times_ms(own) for who, own in runs.items()}
    medians = {who: statistics.median(values) for who, values in times.items()}

    print(f"\n| {name} | Version | Median step, ms | Range | Against two workers | Last loss |")
    print("|---|---|---|---|---|---|")
    for who in WORKERS, DDP, THREADS:
        last, values = runs[who][-1], times[who]
        print(
            f"| {who} | {last.version} | {medians[who]:.4g} "
            f"| {min(values):.4g} to {max(values):.4g} "
            f"| {medians[who] / medians[WORKERS]:.2f} | {last.loss:.2f} |"
        )
    print(f"\n{name}: two workers run at {medians[DDP] / medians[WORKERS]:.2f} times DDP's speed.")

    costs = Costs(
        host_batch=shard.batch_size,
        gradient_bytes=4 * count_parameters(traind, workload, data),
        compute_ms=medians[SHARD],
        floor_ms=medians[EXAMPLE],
        pair_ms=medians[WORKERS],
    )
    print_model(name, costs)


def main() -> None:
    dense = [name for name, workload in WORKLOADS.items() if not (workload.table or workload.large)]
    parser = make_parser("bench/workers", __doc__, dense, rounds=3)
    parser.add_argument("--loops", type=count, default=4)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    if len(cores) < RANKS:
        raise SystemExit(f"bench/workers needs {RANKS} cores")
    os.sched_setaffinity(0, cores)

    print(f"\n{describe_hardware()}", flush=True)
    for name in options.names or ["cnn"]:
        with data_folder(WORKLOADS[name], options.data) as data:
            compare(name, options.traind, data, options.rounds, options.loops)


if __name__ == "__main__":
    main()
