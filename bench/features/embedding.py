"""Measures how a step's time grows with a sparse embedding table, through the daemon.

usage: build-peers/bin/python -m bench.features.embedding build/bin/traind
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.common.jobs import job_spec, step_seconds, train
from bench.common.service import serve
from bench.workloads.click_table import write_csv
from bench.workloads.definitions import CLICKS, WORKLOADS, Json, Workload

SIZES = [100_000, 10_000_000]
ROUNDS = 3
LOOPS = 4
DLRM = WORKLOADS["dlrm"]
# Enough categories to reach most rows of the larger tables.
TABLE = replace(CLICKS, rows=400_000, values=2_000_000)


def dlrm(rows: int) -> Workload:
    return replace(DLRM, table=replace(TABLE, ids=rows // TABLE.categories))


def clipped(rows: int) -> Workload:
    return replace(dlrm(rows), optimizer={"type": "adam", "clip_norm": 1})


def lookups(rows: int) -> Workload:
    """Next to no arithmetic, so the time is that of reaching the rows."""
    layers: list[Json] = [
        {"type": "embedding", "vocabulary": rows, "width": 16, "sparse": True},
        {"type": "flatten"},
        {"type": "dense", "units": 2},
    ]
    source = {"inputs": f"ids-{rows}.npy", "labels": "labels.npy"}
    return Workload(DLRM.batch_size, source, layers, DLRM.optimizer, DLRM.loop_steps)


MODELS: dict[str, Callable[[int], Workload]] = {
    "`dlrm`": dlrm,
    "`dlrm` with Adam and `clip_norm`": clipped,
    "26 ids into one dense layer": lookups,
}


def write_data(folder: Path) -> None:
    write_csv(TABLE, folder / DLRM.source["path"])
    random = np.random.default_rng(0)
    np.save(folder / "labels.npy", random.integers(2, size=TABLE.rows))
    for rows in SIZES:
        ids = random.integers(rows, size=(TABLE.rows, TABLE.categories), dtype=np.int32)
        np.save(folder / f"ids-{rows}.npy", ids)


def main(traind: Path, folder: Path) -> None:
    data = folder / "data"
    data.mkdir()
    write_data(data)
    print(f"| Model | {SIZES[0]:,} rows, ms | {SIZES[1]:,} rows, ms | Ratio |\n|---|---|---|---|")
    with serve(traind, folder, "--data-root", f"{data}") as service:
        client = service.connect()
        for name, model in MODELS.items():
            times: dict[int, list[float]] = {rows: [] for rows in SIZES}
            for rows in SIZES * ROUNDS:
                spec = job_spec(model(rows), LOOPS) | {"model_dir": "run", "if_exists": "replace"}
                times[rows] += step_seconds(train(client, spec))
            small, large = (1e3 * statistics.median(times[rows]) for rows in SIZES)
            print(f"| {name} | {small:.3g} | {large:.3g} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
