"""The speed and the memory of `trees` beside LightGBM's, at equal settings and threads."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from bench.common.jobs import fresh_daemon
from bench.common.report import count, describe_hardware, print_table
from bench.workloads.definitions import Json, peak_bytes

COLUMNS, TEST_ROWS, ROUNDS = 50, 20_000, 100
NAMES = [f"x{i}" for i in range(COLUMNS)]
OURS = {"rounds": ROUNDS, "leaves": 31, "learning_rate": 0.1, "bins": 255, "min_leaf_rows": 20}
OURS |= {"l2": 0, "row_fraction": 1, "column_fraction": 1, "split_noise": 0}
THEIRS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.1, "max_bin": 255}
THEIRS |= {"min_data_in_leaf": 20, "num_threads": len(os.sched_getaffinity(0)), "verbose": -1}


@dataclass(frozen=True)
class Fit:
    seconds: float
    peak_bytes: int
    chances: list[float]


def make_rows(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Half of the columns matter, through sums, products and waves."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, COLUMNS), np.float32)
    logits = x[:, :15] @ np.linspace(0.6, 0.1, 15, dtype=np.float32)
    logits += (x[:, 15:19] * x[:, 19:23]).sum(axis=1) / 2 + np.sin(2 * x[:, 23:25]).sum(axis=1)
    return x, (logits + random.logistic(size=rows) > 0).astype(np.float32)


def write_source(folder: Path, rows: int, as_csv: bool) -> Json:
    x, y = make_rows(rows, seed=0)
    if as_csv:
        frame = pd.DataFrame(x, columns=NAMES).assign(y=y.astype(int))
        frame.round(4).to_csv(folder / "train.csv", index=False)
        return {"path": "train.csv"}
    np.save(folder / "inputs.npy", x)
    np.save(folder / "labels.npy", y)
    return {"inputs": "inputs.npy", "labels": "labels.npy"}


def fit_traind(traind: Path, folder: Path, source: Json) -> Fit:
    """It is timed from the request to the end of the job, in a new daemon with an empty cache."""
    is_table = "path" in source
    data = {"train": source} | ({"target": "y", "evals": {}} if is_table else {})
    spec = {
        "mode": "train",
        "data": data,
        "model": {"preset": "trees", **OURS} if is_table else {"trees": OURS},
        "loss": "sigmoid_cross_entropy",
        "trainer": {"train_steps": ROUNDS, "steps_per_epoch": ROUNDS},
    }
    with fresh_daemon(traind, folder) as service:
        client = service.connect()
        start = time.perf_counter()
        job = client.finish(client.submit(spec))
        seconds, peak = time.perf_counter() - start, peak_bytes(service.pid)
        chances = []
        for part in np.split(np.load(folder / "test.npy"), 20):
            rows = [dict(zip(NAMES, row, strict=True)) for row in part.tolist()]
            body = {"rows": rows} if is_table else {"inputs": part.tolist()}
            answers = client.call(f"{job}/predict", body)["predictions"]
            chances += [answer["probabilities"]["1"] for answer in answers]
    return Fit(seconds, peak, chances)


def fit_lightgbm(folder: Path, source: Json) -> Fit:
    """Its memory leaves out what Python had before the data was read."""
    files = {"inputs": source["path"]} if "path" in source else source
    task = {key: f"{folder / name}" for key, name in (files | {"test": "test.npy"}).items()}
    task_json = json.dumps(task | {"rounds": ROUNDS, "parameters": THEIRS})
    command = [sys.executable, "-P", "-m", "bench.peers.lightgbm_fit", task_json]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return Fit(result["seconds"], result["bytes"], result["chances"])


def compare(traind: Path, rows: int, as_csv: bool, rounds: int) -> list[str]:
    test_inputs, truth = make_rows(TEST_ROWS, seed=1)
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as name:
        folder = Path(name)
        np.save(folder / "test.npy", test_inputs)
        source = write_source(folder, rows, as_csv)
        turns = [
            (fit_traind(traind, folder, source), fit_lightgbm(folder, source))
            for _ in range(rounds)
        ]
    sides = list(zip(*turns, strict=True))
    seconds = [statistics.median(fit.seconds for fit in side) for side in sides]
    memory = [max(fit.peak_bytes for fit in side) / 1e6 for side in sides]
    losses = [metrics.log_loss(truth, side[0].chances) for side in sides]
    return [
        f"{rows:,} rows, {'CSV' if as_csv else '.npy'}",
        *(f"{value:.1f}" for value in seconds),
        f"{seconds[1] / seconds[0]:.2f}",
        *(f"{value:,.0f}" for value in memory),
        *(f"{value:.4f}" for value in losses),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/trees", description=__doc__)
    parser.add_argument("--traind", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--rounds", type=count, default=3)
    options = parser.parse_args()
    print(describe_hardware())
    cases = [(options.rows, False, options.rounds), (options.rows, True, options.rounds)]
    cases.append((10 * options.rows, False, 1))
    heads = ["Data", "Seconds: traind", "LightGBM", "Speed", "MB: traind", "LightGBM"]
    heads += ["Log loss: traind", "LightGBM"]
    print_table(heads, (compare(options.traind, *case) for case in cases))


if __name__ == "__main__":
    main()
