"""Scoring a file beside pandas with LightGBM, with models of one size, and reading each format."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn import metrics

from bench.common.report import count, describe_hardware, print_table
from bench.common.service import serve
from bench.csv.reading import Run, anonymous_bytes, measure
from bench.training.trees import OURS, THEIRS

TREES, TRAIN_ROWS, BLOCK_ROWS = 300, 100_000, 250_000
CATEGORIES = {"plan": 3, "channel": 5, "country": 30, "device": 8, "product": 100}


def customers(first: int, rows: int) -> pd.DataFrame:
    """An id, 10 columns of amounts, 5 of counts, 5 of categories, and the target."""
    random = np.random.default_rng(first)
    x = random.standard_normal((rows, 15))
    codes = {name: random.integers(0, size, rows) for name, size in CATEGORIES.items()}
    logits = x @ np.linspace(0.6, 0.1, 15) + x[:, 0] * x[:, 1] + np.sin(sum(codes.values()))
    x[random.random(x.shape) < 0.02] = np.nan
    return pd.DataFrame(
        {"id": [f"C-{row:09}" for row in range(first, first + rows)]}
        | {f"amount_{i}": np.exp(5 + x[:, i]).round(2) for i in range(10)}
        | {f"count_{i}": np.nan_to_num(20 + 4 * x[:, i]).astype(int) for i in range(10, 15)}
        | {name: np.char.add(f"{name}-", values.astype(str)) for name, values in codes.items()}
        | {"churned": np.where(logits + random.logistic(size=rows) > 0, "yes", "no")}
    )


def write_table(path: Path, rows: int) -> None:
    """pyarrow writes it with its defaults, a block at a time."""
    writer = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
    with writer(path, pa.table(customers(0, 1)).schema) as file:
        for first in range(0, rows, BLOCK_ROWS):
            file.write_table(pa.table(customers(TRAIN_ROWS + first, min(BLOCK_ROWS, rows - first))))
    os.sync()


def train_both(traind: Path, folder: Path) -> None:
    frame = customers(0, TRAIN_ROWS).drop(columns="id")
    frame.to_parquet(folder / "train.parquet")
    inputs = frame.drop(columns="churned").astype(dict.fromkeys(CATEGORIES, "category"))
    model = lightgbm.train(THEIRS, lightgbm.Dataset(inputs, frame.churned == "yes"), TREES)
    model.save_model(folder / "lightgbm.txt")
    spec = {
        "mode": "train",
        "data": {"train": {"path": "train.parquet"}, "target": "churned", "evals": {}},
        "model": {"preset": "trees", **OURS, "rounds": TREES},
        "publish": {"model": "churn"},
    }
    with serve(traind, folder, "--data-root", f"{folder}") as service:
        client = service.connect()
        client.finish(client.submit(spec))


@contextmanager
def watching_heap(pid: int) -> Iterator[list[int]]:
    samples, is_over = [0], threading.Event()

    def sample() -> None:
        while not is_over.wait(0.02) and Path(f"/proc/{pid}").exists():
            samples.append(anonymous_bytes(pid))

    thread = threading.Thread(target=sample)
    thread.start()
    yield samples
    is_over.set()
    thread.join()


def score_by_traind(traind: Path, table: Path, output: Path) -> Run:
    """It is timed from the request to the end of the job, in a new daemon with an empty cache."""
    data = {"predict": {"path": table.name}, "keep_columns": ["id"]}
    shutil.rmtree(table.parent / "state" / "cache")
    with serve(traind, table.parent, "--data-root", f"{table.parent}") as service:
        client = service.connect()
        start = time.perf_counter()
        with watching_heap(service.pid) as heap:
            spec = {"mode": "predict", "from": {"model": "churn"}, "data": data}
            job = client.finish(client.submit(spec))
            seconds = time.perf_counter() - start
        output.write_bytes(client.fetch(f"{job}/predictions")[0])
        client.fetch(f"{job}?purge=true", method="DELETE")
    return Run(seconds, max(heap))


def score_by_lightgbm(table: Path, output: Path) -> Run:
    """Its time leaves out starting Python and the imports."""
    files = [table.parent / "lightgbm.txt", table, output]
    command = [sys.executable, "-P", "-m", "bench.peers.lightgbm_score", *map(str, files)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        watching_heap(process.pid) as heap,
    ):
        seconds = float(next(iter(process.stdout or ())))
    return Run(seconds, max(heap))


def loss_of(output: Path, rows: int) -> float:
    """Over the first block, once it is known that every row is there in order."""
    scores = pd.read_csv(output, usecols=["id", "p(yes)"], engine="pyarrow")
    if len(scores) != rows or not scores.id.is_monotonic_increasing:
        raise SystemExit(f"{output.name} does not have the table's rows")
    truth = customers(TRAIN_ROWS, min(rows, BLOCK_ROWS)).churned == "yes"
    return float(metrics.log_loss(truth, scores["p(yes)"][: len(truth)]))


def compare(traind: Path, table: Path, rows: int, rounds: int) -> list[str]:
    write_table(table, rows)
    ours, theirs = table.with_name("ours.csv"), table.with_name("theirs.csv")
    turns = [
        (score_by_traind(traind, table, ours), score_by_lightgbm(table, theirs))
        for _ in range(rounds)
    ]
    sides = list(zip(*turns, strict=True))
    seconds = [statistics.median(run.seconds for run in side) for side in sides]
    return [
        f"{rows:,} rows, `{table.suffix}`",
        *(f"{value:.1f}" for value in seconds),
        f"{seconds[1] / seconds[0]:.2f}",
        *(f"{max(run.heap_bytes for run in side) / 1e6:,.0f}" for side in sides),
        *(f"{loss_of(output, rows):.4f}" for output in (ours, theirs)),
    ]


def convert(traind: Path, table: Path, rows: int, rounds: int) -> Run:
    cache = table.with_name("converted")
    runs = []
    for _ in range(rounds):
        runs.append(measure([f"{traind.with_name('time-table')}", f"{table}", f"{cache}"], rows))
        shutil.rmtree(cache)
    return min(runs)


def compare_formats(traind: Path, folder: Path, rows: int, rounds: int) -> Iterator[list[str]]:
    tables = [folder / f"table.{suffix}" for suffix in ("csv", "parquet", "jsonl")]
    for table in tables[:2]:
        write_table(table, rows)
    pd.read_parquet(tables[1]).to_json(tables[2], orient="records", lines=True)
    runs = [convert(traind, table, rows, rounds) for table in tables]
    for table, run in zip(tables, runs, strict=True):
        size, speed = table.stat().st_size / 1e6, runs[0].seconds / run.seconds
        yield [f"`{table.suffix}`", f"{size:.0f}", f"{run.seconds:.2f}", f"{speed:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/scoring", description=__doc__)
    parser.add_argument("--traind", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--rounds", type=count, default=3)
    options = parser.parse_args()
    traind, rows, rounds = options.traind, options.rows, options.rounds
    print(describe_hardware())
    with tempfile.TemporaryDirectory(prefix="traind-bench-", dir="/var/tmp") as name:
        folder = Path(name)
        heads = ["Format", "MB", "Seconds to convert", "Speed against CSV"]
        print_table(heads, compare_formats(traind, folder, rows, rounds))
        train_both(traind, folder)
        cases = [("csv", rows, rounds), ("parquet", rows, rounds), ("parquet", 10 * rows, 1)]
        heads = ["Data", "Seconds: traind", "LightGBM", "Speed", "Heap, MB: traind", "LightGBM"]
        heads += ["Log loss: traind", "LightGBM"]
        print_table(
            heads, (compare(traind, folder / f"table.{suffix}", *case) for suffix, *case in cases)
        )


if __name__ == "__main__":
    main()
