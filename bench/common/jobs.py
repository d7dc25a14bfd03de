"""Runs a workload as a user would: a job, over HTTP, in a fresh daemon."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from bench.common.service import Connection, Service, serve
from bench.workloads.definitions import Json, Run, Workload, peak_bytes

NEVER = 10**12  # steps


def job_spec(workload: Workload, loops: int) -> Json:
    steps = (1 + loops) * workload.loop_steps
    table = workload.table
    reading = {"target": table.target, "columns": table.columns()} if table else {}
    return {
        "mode": "train",
        "seed": 42,
        "data": {"batch_size": workload.batch_size, "train": workload.source, **reading},
        "model": workload.preset or {"layers": workload.layers},
        "loss": "sigmoid_cross_entropy" if table else "softmax_cross_entropy",
        "metrics": ["accuracy"],
        "optimizer": workload.optimizer,
        # One epoch, so that no loop is cut short and the only checkpoint is the last.
        "trainer": {
            "train_steps": steps,
            "steps_per_epoch": steps,
            "steps_per_loop": workload.loop_steps,
            "precision": workload.precision,
        },
    }


def endless(spec: Json) -> Json:
    return spec | {"trainer": spec["trainer"] | {"train_steps": NEVER, "steps_per_epoch": NEVER}}


def training_rows(client: Connection, path: str) -> list[Json]:
    page = client.call(f"{path}/metrics?split=train")
    rows = list(page["data"])
    while page["has_more"]:
        page = client.call(f"{path}/metrics?split=train&after={page['next']}")
        rows += page["data"]
    return rows


def train(client: Connection, spec: Json) -> list[Json]:
    return training_rows(client, client.finish(client.submit(spec)))


def step_seconds(rows: list[Json]) -> list[float]:
    """Between two time stamps lies all that a loop costs, batching and reporting included."""
    return [(b["time"] - a["time"]) / (b["step"] - a["step"]) for a, b in pairwise(rows)]


@contextmanager
def fresh_daemon(traind: Path, data: Path, *options: str) -> Iterator[Service]:
    with (
        tempfile.TemporaryDirectory(prefix="traind-bench-") as folder,
        serve(traind, Path(folder), "--data-root", f"{data}", *options) as service,
    ):
        yield service


def count_parameters(traind: Path, workload: Workload, data: Path) -> int:
    with fresh_daemon(traind, data) as service:
        plan = service.connect().call("/v1/jobs?dry_run=true", job_spec(workload, 0))["plan"]
        return int(plan["parameters"])


def run_daemon(
    traind: Path, workload: Workload, data: Path, loops: int, threads: int = 0, workers: int = 1
) -> Run:
    """`threads` is the daemon's budget, by default its own. The memory leaves out any workers."""
    with fresh_daemon(traind, data, *(["--threads", f"{threads}"] if threads else [])) as service:
        client = service.connect()
        rows = train(client, job_spec(workload, loops) | {"workers": workers})
        version = client.call("/v1/info")["version"]
        return Run(version, step_seconds(rows), rows[-1]["values"]["loss"], peak_bytes(service.pid))
