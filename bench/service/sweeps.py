"""A sweep beside Optuna with PyTorch, and the daemon's answers during one of many trials."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.common.report import describe_hardware, make_parser, print_table, spread
from bench.common.service import serve
from bench.peers.optuna_torch import open_study
from bench.workloads.definitions import Json
from bench.workloads.sweep import BATCH_SIZE, EVALUATIONS, PARAMETERS, STEPS, TRIALS, VAL_EXAMPLES

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mnist.json"
THREADS = len(os.sched_getaffinity(0))
TINY_TRIALS, POLL_SECONDS = 1000, 0.005


@dataclass(frozen=True)
class Outcome:
    seconds: float  # from starting the program
    steps: int
    results: list[tuple[float, float]]  # when each trial ended, on that clock, and its loss

    @property
    def loss(self) -> float:
        return min(loss for _, loss in self.results)

    def seconds_to(self, wanted: float) -> float:
        return min((at for at, loss in self.results if loss <= wanted), default=math.inf)


def mnist_sweep(seed: int, prune: bool) -> Json:
    spec: Json = json.loads(EXAMPLE.read_text().replace('"mnist/', '"'))
    spec["data"]["batch_size"] = BATCH_SIZE
    spec["optimizer"]["schedule"] = "cosine"
    spec["trainer"] = {
        "train_steps": STEPS,
        "eval_every_steps": STEPS // EVALUATIONS,
        "eval_batches": VAL_EXAMPLES // BATCH_SIZE,
    }
    return spec | {
        "seed": seed,
        "sweep": {"parameters": PARAMETERS, "trials": TRIALS, "prune": prune},
    }


def run_traind(traind: Path, prune: bool, data: Path, folder: Path, seed: int) -> Outcome:
    start = time.time()
    with serve(traind, folder, "--data-root", f"{data}") as service:
        client = service.connect()
        sweep = client.finish(client.submit(mnist_sweep(seed, prune))).rpartition("/")[2]
        seconds, trials = time.time() - start, client.call(f"/v1/jobs?parent={sweep}")["data"]
    results = [
        (job["finished_at"] - start, job["best"]["value"])
        for job in trials
        if job["state"] == "succeeded"
    ]
    return Outcome(seconds, sum(job["step"] for job in trials), results)


def run_optuna(tuned: bool, data: Path, folder: Path, seed: int) -> Outcome:
    """Tuned, it has a process for each core, which is faster than one with all the threads."""
    study, start = open_study(folder / "journal", seed), time.time()
    command = [sys.executable, "-m", "bench.peers.optuna_torch", f"{data}", f"{folder}/journal"]
    options = [[f"{seed}", "1", f"{rank}", "--tuned"] for rank in range(THREADS)]
    running = [
        subprocess.Popen([*command, *each])
        for each in (options if tuned else [[f"{seed}", f"{THREADS}", "0"]])
    ]
    if {process.wait() for process in running} != {0}:
        raise SystemExit("the peer failed")
    evaluations = sum(len(trial.intermediate_values) for trial in study.trials)
    results = [
        (trial.datetime_complete.timestamp() - start, trial.value)
        for trial in study.trials
        if trial.value is not None and trial.datetime_complete
    ]
    return Outcome(time.time() - start, evaluations * STEPS // EVALUATIONS, results)


def describe(runs: list[Outcome], ours: list[Outcome]) -> list[str]:
    pairs = list(zip(runs, ours, strict=True))
    return [
        spread([run.seconds for run in runs], ".0f"),
        spread([our.seconds / run.seconds for run, our in pairs], ".2f"),
        spread([run.loss for run in runs], ".4f"),
        spread([our.seconds_to(run.loss) / run.seconds for run, our in pairs], ".2f"),
        spread([1 - run.steps / (TRIALS * STEPS) for run in runs], ".0%"),
    ]


def compare(traind: Path, data: Path, rounds: int) -> None:
    contenders: dict[str, Callable[[Path, Path, int], Outcome]] = {
        "traind": partial(run_traind, traind, True),
        "traind, without pruning": partial(run_traind, traind, False),
        "Optuna with plain PyTorch": partial(run_optuna, False),
        "Optuna with tuned PyTorch": partial(run_optuna, True),
    }
    outcomes: dict[str, list[Outcome]] = {name: [] for name in contenders}
    for seed in range(rounds):
        for name, run in contenders.items():
            with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
                outcome = run(data, Path(folder), seed)
            outcomes[name].append(outcome)
            print(f"seed {seed}, {name}: {outcome.loss:.4f} in {outcome.seconds:.1f} s", flush=True)
    heads = ["Seconds", "traind's share", "Best loss", "Share to reach it", "Steps saved"]
    rows = ([name, *describe(runs, outcomes["traind"])] for name, runs in outcomes.items())
    print_table(["", *heads], rows)


def tiny_sweep() -> Json:
    source = {"format": "synthetic", "examples": 64, "shape": [16], "classes": 3}
    parameters = {
        "optimizer.learning_rate": {"min": 1e-4, "max": 1, "scale": "log"},
        "model.layers[0].units": {"min": 2, "max": 64},
    }
    return {
        "data": {"batch_size": 8, "train": source, "eval": source},
        "model": {"layers": [{"type": "dense", "units": 8}, {"type": "dense", "units": 3}]},
        "trainer": {"train_steps": 270, "eval_every_steps": 10},
        "sweep": {"parameters": parameters, "trials": TINY_TRIALS, "prune": True},
    }


def poll_many(traind: Path, data: Path, rounds: int) -> None:
    """One client asks for the sweep, and now and then for its leaderboard."""
    rows = []
    for _ in range(rounds):
        with (
            tempfile.TemporaryDirectory(prefix="traind-bench-") as folder,
            serve(traind, Path(folder)) as service,
        ):
            client, times, boards, start = service.connect(), [], [], time.monotonic()
            path, is_done = client.submit(tiny_sweep()), False
            while not is_done:
                time.sleep(POLL_SECONDS)
                answer, milliseconds = client.fetch(path)
                times.append(milliseconds)
                is_done = json.loads(answer)["done"]
                if len(times) % 200 == 0 or is_done:
                    boards.append(client.fetch(f"{path}/trials?limit={TINY_TRIALS}")[1])
            client.finish(path)
            figures = statistics.median(times), statistics.quantiles(times, n=100)[-1], max(times)
            seconds = time.monotonic() - start
            rows.append([f"{each:.1f}" for each in (seconds, *figures, boards[-1])])
    print_table(["Seconds", "Status: median ms", "p99", "Most", "Whole leaderboard, ms"], rows)


def main() -> None:
    parts = {"mnist": compare, "many": poll_many}
    options = make_parser("bench/sweeps", __doc__, list(parts), rounds=3).parse_args()
    print(describe_hardware())
    for name in options.names or parts:
        parts[name](options.traind, options.data.resolve(), options.rounds)


if __name__ == "__main__":
    main()
