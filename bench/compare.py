"""Runs traind and its peers in turn on the same cores, and prints a table for each workload."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from click_table import write_csv
from daemon_run import run_daemon
from workloads import WORKLOADS, Run

PEERS = ["torch-eager", "torch-compiled", "jax"]
THREADS = len(os.sched_getaffinity(0))

# By default glibc returns freed tensors to the kernel, and a peer then spends much of each step on
# page faults. These settings stop that. They cost memory, so that is measured without them.
TUNED_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": str(4 * 10**9),
    "MALLOC_MMAP_THRESHOLD_": str(4 * 10**9),
    "MALLOC_TOP_PAD_": str(256 << 20),
}


def run_peer(peer: str, name: str, data: Path, loops: int, tuning: dict[str, str]) -> Run:
    script = Path(__file__).with_name("peer_run.py")
    environment = {"OMP_NUM_THREADS": str(THREADS), "JAX_PLATFORMS": "cpu", **os.environ, **tuning}
    command = [sys.executable, str(script), peer, name, str(data), str(loops)]
    output = subprocess.check_output(command, env=environment, text=True)
    return Run(**json.loads(output.splitlines()[-1]))


def describe_hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = facts.get("flags", facts.get("Features", "")).split()
    vectors = ", ".join(flag for flag in ("avx2", "avx512f", "asimd", "sve") if flag in flags)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    processor = facts.get("model name", platform.machine())
    threads = len(os.sched_getaffinity(0))
    return f"{processor} ({vectors}), {threads} threads, {memory / 2**30:.0f} GiB"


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


def print_table(name: str, runs: dict[str, list[Run]], peaks: dict[str, int]) -> None:
    times = {who: step_times_ms(own) for who, own in runs.items()}
    medians = {who: statistics.median(values) for who, values in times.items()}
    print(f"\n| {name} | Median step, ms | Range | Against traind | Peak memory, MB | Last loss |")
    print("|---|---|---|---|---|---|")
    for who, values in times.items():
        last = runs[who][-1]
        print(
            f"| {who} {last.version} | {medians[who]:.4g} | {min(values):.4g} to {max(values):.4g} "
            f"| {medians[who] / medians['traind']:.2f} | {peaks[who] / 1e6:.0f} | {last.loss:.2f} |"
        )
    fastest = min(PEERS, key=medians.__getitem__)
    ratio = medians[fastest] / medians["traind"]
    print(f"\n{name}: traind runs at {ratio:.2f} times the speed of the fastest peer, {fastest}.")


def compare(name: str, traind: Path, data: Path, rounds: int, loops: int) -> None:
    peers = {peer: partial(run_peer, peer, name, data, loops, TUNED_ALLOCATOR) for peer in PEERS}
    own = partial(run_daemon, traind, WORKLOADS[name], data, loops)
    runs = take_turns(name, rounds, {"traind": own, **peers})

    peaks = {peer: run_peer(peer, name, data, 0, {}).peak_bytes for peer in PEERS}
    peaks["traind"] = max(run.peak_bytes for run in runs["traind"])
    print_table(name, runs, peaks)


def parse_options(
    program: str, description: str, workloads: list[str], default: list[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("workloads", nargs="*", default=default)
    parser.add_argument("--traind", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loops", type=int, default=4)
    options = parser.parse_args()
    if not set(options.workloads) <= set(workloads):
        parser.error(f"the workloads are {', '.join(workloads)}")
    if min(options.rounds, options.loops) < 1:
        parser.error("--rounds and --loops must be at least 1")
    return options


def main() -> None:
    options = parse_options("bench/run", __doc__, list(WORKLOADS), default=list(WORKLOADS))
    print(f"\n{describe_hardware()}", flush=True)
    for name in options.workloads:
        with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
            workload, data = WORKLOADS[name], options.data.resolve()
            if workload.table:
                data = Path(folder)
                write_csv(workload.table, data / workload.source["path"])
            compare(name, options.traind, data, options.rounds, options.loops)


if __name__ == "__main__":
    main()
