"""Measures examples/mnist.json: the whole job, its start, and what its checkpoints cost."""

import gzip
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from bench.common.jobs import fresh_daemon, train
from bench.common.report import print_table, spread
from bench.training.turns import Daemon, Setup, peer_environment, start_daemon
from bench.workloads.definitions import Json, peak_bytes

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "mnist.json"

ROUNDS_A_JOB = 4  # whole jobs take long, so they get fewer rounds
SLICE_SECONDS = 0.1  # shorter than a turn: the overhead is far less than a machine's drift
SLICES_A_POLL = 10


def example_spec(suffix: str = ".gz") -> Json:
    """With its files at the top of the data root, and a model directory of the daemon's choice."""
    spec: Json = json.loads(EXAMPLE.read_text())
    del spec["model_dir"]
    for split in "train", "eval":
        files = spec["data"][split].items()
        spec["data"][split] = {key: Path(path).stem + suffix for key, path in files}
    return spec


@dataclass(frozen=True)
class Job:
    seconds: float
    accuracy: float
    peak_bytes: int


def run_in_daemon(setup: Setup) -> Job:
    with fresh_daemon(setup.traind, setup.mnist) as service:
        client, spec = service.connect(), example_spec()
        began = time.perf_counter()
        path = client.finish(client.submit(spec))
        seconds = time.perf_counter() - began
        accuracy = client.call(path)["metrics"]["val"]["accuracy"]
        return Job(seconds, accuracy, peak_bytes(service.pid))


def run_in_jax(setup: Setup, allocator: str) -> Job:
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
        spec, script = Path(folder, "spec.json"), [sys.executable, "-m", "bench.peers.example_jax"]
        spec.write_text(json.dumps(example_spec()))
        command = [*script, f"{spec}", f"{setup.mnist}", folder, allocator]
        began = time.perf_counter()
        output = subprocess.check_output(command, env=peer_environment(), text=True)
        return Job(time.perf_counter() - began, **json.loads(output.splitlines()[-1]))


def example(setup: Setup) -> None:
    lean = run_in_jax(setup, "default")  # first, since it also brings all files into the cache
    own, theirs = [run_in_daemon(setup)], []
    for _ in range(math.ceil(setup.rounds / ROUNDS_A_JOB)):
        theirs.append(run_in_jax(setup, "tuned"))
        own.append(run_in_daemon(setup))

    jobs = {"traind": own, "JAX script": theirs}
    seconds = {who: [job.seconds for job in done] for who, done in jobs.items()}
    peaks = {"traind": max(job.peak_bytes for job in own), "JAX script": lean.peak_bytes}
    print_table(
        ["example", "Seconds", "Peak memory, MB", "Last accuracy"],
        (
            [who, spread(seconds[who], ".3g"), f"{peaks[who] / 1e6:.0f}", f"{last.accuracy:.3f}"]
            for who, (*_, last) in jobs.items()
        ),
    )
    ratio = median(seconds["JAX script"]) / median(seconds["traind"])
    print(f"\nexample: traind is {ratio:.2f} times as fast.")


def first_steps_ms(setup: Setup, data: Path, spec: Json) -> list[float]:
    """Of one job after another in a daemon. The first fills the caches, and is left out."""
    spec = spec | {"trainer": spec["trainer"] | {"train_steps": 1}}
    with fresh_daemon(setup.traind, data) as service:
        client, times = service.connect(), []
        for _ in range(1 + setup.rounds):
            began = time.time()
            times.append(1e3 * (train(client, spec)[0]["time"] - began))
        return times[1:]


def latency(setup: Setup) -> None:
    times = {"gzip files": first_steps_ms(setup, setup.mnist, example_spec())}
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
        sources = example_spec()["data"]
        for name in *sources["train"].values(), *sources["eval"].values():
            contents = gzip.decompress((setup.mnist / name).read_bytes())
            Path(folder, Path(name).stem).write_bytes(contents)
        times["plain files"] = first_steps_ms(setup, Path(folder), example_spec(suffix=""))
    print_table(
        ["latency", "From the request to the first step's end, ms"],
        ([files, spread(ms, ".3g")] for files, ms in times.items()),
    )


def stretch_seconds(daemon: Daemon, steps: int, count: int) -> list[float]:
    """Of `count` stretches of that many steps, after a first one."""
    stamps = {row["step"]: row["time"] for row in daemon.rows((1 + count) * steps)[0]}
    ends = daemon.clock([stamps[(1 + at) * steps] for at in range(1 + count)])
    return [float(seconds) for seconds in np.diff(ends)]


def overhead(setup: Setup) -> None:
    spec: Json = example_spec() | {"mode": "train"}
    del spec["data"]["eval"]
    trainer = spec["trainer"]
    steps, loop = trainer["train_steps"], {"steps_per_loop": trainer["steps_per_loop"]}
    full = spec | {"trainer": loop | {"checkpoint_every_steps": trainer["eval_every_steps"]}}
    bare = spec | {"trainer": {"steps_per_loop": steps}, "metrics": []}
    with (
        start_daemon(setup, setup.mnist, full) as first,
        start_daemon(setup, setup.mnist, bare) as second,
    ):
        daemons, reached = [first, second], [0]
        while min(reached) < (1 + setup.rounds) * steps:
            for daemon in daemons * SLICES_A_POLL:
                daemon.take_turn(SLICE_SECONDS)
            reached = []
            for daemon in daemons:
                with daemon.running():
                    reached.append(daemon.least_step())
        costly, plain = (stretch_seconds(daemon, steps, setup.rounds) for daemon in daemons)

    print_table(
        ["overhead", f"Seconds for {steps:,} steps"],
        [["with checkpoints and metrics", spread(costly)], ["without", spread(plain)]],
    )
    cost = sum(costly) / sum(plain) - 1
    costs = [a / b - 1 for a, b in zip(costly, plain, strict=True)]
    print(f"\noverhead: {cost:.1%} in all, and {min(costs):.1%} to {max(costs):.1%} in a round.")
