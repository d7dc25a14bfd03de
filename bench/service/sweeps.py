"""A sweep beside Optuna with PyTorch, and the daemon's answers during one of many trials."""

import json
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
    loss: float
    steps: int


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
    start = time.monotonic()
    with serve(traind, folder, "--data-root", f"{data}") as service:
        client = service.connect()
        path = client.finish(client.submit(mnist_sweep(seed, prune)))
        seconds, trials = time.monotonic() - start, client.call(f"{path}/trials")["data"]
    return Outcome(seconds, trials[0]["value"], sum(trial["step"] for trial in trials))


def run_optuna(processes: int, data: Path, folder: Path, seed: int) -> Outcome:
    study, start = open_study(folder / "journal", seed), time.monotonic()
    command = [sys.executable, "-m", "bench.peers.optuna_torch", f"{data}", f"{folder}/journal"]
    options = [f"{seed}", f"{THREADS // processes}"]
    running = [subprocess.Popen([*command, *options, f"{rank}"]) for rank in range(processes)]
    if any([process.wait() for process in running]):  # noqa: C419 - it waits for them all
        raise SystemExit("the peer failed")
    evaluations = sum(len(trial.intermediate_values) for trial in study.trials)
    return Outcome(time.monotonic() - start, study.best_value, evaluations * STEPS // EVALUATIONS)


def compare(traind: Path, data: Path, rounds: int) -> None:
    contenders: dict[str, Callable[[Path, Path, int], Outcome]] = {
        "traind": partial(run_traind, traind, True),
        "traind, without pruning": partial(run_traind, traind, False),
        "Optuna, one process": partial(run_optuna, 1),
        "Optuna, a process for each core": partial(run_optuna, THREADS),
    }
    outcomes: dict[str, list[Outcome]] = {name: [] for name in contenders}
    for seed in range(rounds):
        for name, run in contenders.items():
            with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
                outcomes[name].append(run(data, Path(folder), seed))
            print(f"seed {seed}, {name}: {outcomes[name][-1]}", flush=True)

    ours = statistics.median(outcome.seconds for outcome in outcomes["traind"])
    print_table(
        ["", "Seconds", "Times traind's", "Best validation loss", "Steps saved"],
        (
            [
                name,
                spread([outcome.seconds for outcome in runs], ".1f"),
                f"{statistics.median(outcome.seconds for outcome in runs) / ours:.2f}",
                spread([outcome.loss for outcome in runs], ".4f"),
                spread([1 - outcome.steps / (TRIALS * STEPS) for outcome in runs], ".0%"),
            ]
            for name, runs in outcomes.items()
        ),
    )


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
    """One client asks for the sweep, and now and then for its leaderboard, as the dashboard does."""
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
